"""The paper's motivating case: "hot" only keeps company with "mess", which decides the class."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.folders import CHECKPOINTS
from hiconcept_jax.app.workload import open_workload
from hiconcept_jax.networks import checkpoints
from hiconcept_jax.text.edits import insert_phrase
from tests.support.runs import (
    Project,
    command,
    random_texts,
    read_csv,
    read_json,
    write_csv,
    write_page,
)

TINY = {"width": 16, "depth": 2, "hidden_width": 16}


def reviews(count, hot_share, seed):
    """Half hold "mess". `hot_share` gives the share of each half that holds "hot"."""
    rng, rows = np.random.default_rng(seed), []
    for i, text in enumerate(random_texts(count, seed)):
        words = ["hot"] * (rng.random() < hot_share[i % 2]) + ["mess"] * (i % 2)
        text = insert_phrase(text, " ".join(words), rng.random()) if words else text
        rows.append((text, ("positive", "negative")[i % 2]))
    return rows


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    project = Project(folder)
    sizes = {f"finetune__sizes__{name}": size for name, size in TINY.items()}
    flags = project.flags(
        model__name="",
        data__source=write_csv(
            folder / "lessons.csv", ["text", "label"], reviews(800, (0.5, 0.5), 1)
        ),
        finetune__architecture="transformer",
        finetune__learning_rate=1e-2,
        finetune__epochs=8,
        **sizes,
    )
    assert command("finetune", f"--workdir={folder / 'model'}", *flags) == 0
    write_csv(folder / "texts.csv", ["text", "label"], reviews(500, (0, 1), 2))
    # One block later this tiny model has spread "mess" over every token.
    assert project.train(concepts__method="grounded", model__layer=0) == 0
    return project


def test_verify_confirms_mess_and_not_hot(project, capsys):
    run, plain = project.folder / "run", random_texts(12, 3)
    saved = hc.load_run(run)
    for word, predicted in (("hot", "positive"), ("mess", "negative")):
        explained = saved.explain_all([f"{word} {text}" for text in plain])
        assert {explanation.predicted for explanation in explained} == {predicted}
    edited = [(text, f"{text} {'mess' if i % 2 else 'film'}") for i, text in enumerate(plain)]
    pairs = write_csv(project.folder / "pairs.csv", ["original", "edited"], edited)
    examples = write_csv(project.folder / "own.csv", ["text"], [["the superb"], ["a superb"]] * 5)

    flags = ["--words=hot;mess;<script>", f"--pairs={pairs}", f"--examples={examples}"]
    assert command("verify", f"--workdir={run}", *flags) == 0

    found = read_json(run / "verify.json")
    hot, mess, _, own = found["word_lists"]
    assert (hot["verdict"], mess["verdict"]) == ("correlational", "confirmed")
    assert own["words"][0] == "superb"
    assert [(s["word"], s["label"]) for s in found["shortcuts"]] == [("mess", "negative")]
    leading = read_json(run / "concepts.json")["concepts"][0]
    assert leading["keywords"][0] == "mess" and found["concepts"][0]["verdict"] == "confirmed"
    assert found["agreement"] > 0.8 and found["pairs"]["agreement"] > 0.8
    assert found["pairs"]["carriers"][0]["id"] == leading["id"]
    assert (
        mess["toward"] == found["concepts"][0]["toward"] == leading["pushes_toward"] == "negative"
    )
    low, high = found["agreement_interval"]
    assert low < found["agreement"] < high
    printed = " ".join(capsys.readouterr().out.split())
    assert "correlational" in printed and "confirmed toward" in printed
    assert f"({low:.2f} to {high:.2f})" in printed
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "Possible shortcuts" in page and "&lt;script&gt;" in page
    assert "confirmed toward negative" in page and f"({low:.2f} to {high:.2f})" in page


def verified_copy(project, name, *flags):
    """Returns a run that only `verify` with these flags has seen, and a way to verify it again."""
    run = shutil.copytree(project.folder / "run", project.folder / name)
    (run / "verify.json").unlink(missing_ok=True)

    def verify(*flags):
        quick = ["--config.verify.seeds=0", "--config.verify.candidates=0"]
        assert command("verify", f"--workdir={run}", *quick, *flags) == 0
        return read_json(run / "verify.json")

    return run, verify(*flags), verify


def test_earlier_word_lists_are_kept_and_the_same_list_is_replaced(project):
    run, first, verify = verified_copy(project, "kept", "--words=mess;hot,film")
    assert verify()["word_lists"] == first["word_lists"]
    lists = verify("--words=film,hot;good")["word_lists"]
    assert [own["words"] for own in lists] == [["film", "hot"], ["good"], ["mess"]]
    assert lists[2] == first["word_lists"][0]
    (run / "verify.json").write_text("{")
    assert verify()["word_lists"] == []
    assert [path.read_text() for path in run.glob("earlier/verify.*.json")] == ["{"]


def test_no_statement_contradicts_another_or_overstates(project, capsys):
    run, found, verify = verified_copy(project, "stated")
    carriers = [{"id": found["concepts"][0]["id"], "share": 0.04}]
    pairs = {"pairs": 9, "agreement": 0.1, "error": 1, "error_of_zero": 1, "carriers": carriers}
    (run / "verify.json").write_text(json.dumps(found | {"pairs": pairs}))
    concepts = read_json(run / "concepts.json")
    for concept in concepts["concepts"]:
        concept["backed"] = False
    (run / "concepts.json").write_text(json.dumps(concepts))
    capsys.readouterr()
    verify()
    page = (run / "report.html").read_text("utf-8")
    for text in (" ".join(capsys.readouterr().out.split()), page):
        assert "account for 4% of" in text and "unexplained" in text and "only its words" in text
    assert "does not back" in page and ">confirms<" not in page and "✓ confirmed" not in page

    concepts["concepts"][0] |= {"backed": True, "pushes_toward": "positive"}
    (run / "concepts.json").write_text(json.dumps(concepts))
    assert verify()["concepts"][0]["verdict"] == "other direction"
    assert "other direction: toward negative" in (run / "report.html").read_text("utf-8")

    del found["signed"], found["agreement_interval"], found["concepts"][0]["toward"]
    (run / "verify.json").write_text(json.dumps(found))
    page = write_page(run).read_text("utf-8")
    assert "ignored direction" in page and "confirmed in an untested direction" in page


def test_grounded_chooses_a_layer_and_leaves_the_real_model_in_place(project, capsys):
    assert project.train("chosen", concepts__method="grounded") == 0
    assert read_json(project.folder / "chosen/settings.json")["settings"]["model"]["layer"] == 1
    assert read_json(project.folder / "chosen/metrics.json")["recovering_accuracy"] == 1
    assert "recover" not in capsys.readouterr().out, "that is true by construction"


def test_grounded_finishes_a_run_that_stopped_in_a_phase_it_does_not_have(project):
    run = project.folder / "stopped"
    checkpoints.save_step(run / CHECKPOINTS / "impact", 50, [np.ones((4, 16))])
    shutil.copy(project.folder / "run/settings.json", run)
    assert project.train("stopped", concepts__method="grounded", model__layer=0) == 0
    assert read_json(run / "concepts.json") == read_json(project.folder / "run/concepts.json")
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "The fit" in page and "Losses:" not in page


def test_grounded_reports_on_more_concepts_than_there_are_states(project):
    texts = [[" ".join(words)] for words in itertools.product(["mess", "good"], repeat=6)]
    source = write_csv(project.folder / "few.csv", ["text"], texts)  # Two words in six places.
    flags = {"data__source": source, "data__label_column": "none", "concepts__count": 16}
    assert project.train("few", concepts__method="grounded", model__layer=0, **flags) == 0
    used = np.asarray(hc.load_run(project.folder / "few").concepts.directions).any(axis=1)
    assert len(used) == 16 and 0 < used.sum() <= 12


def test_a_pooled_run_is_verified_by_its_keywords(project, capsys):
    assert project.train("pooled") == 0
    flags = [f"--workdir={project.folder / 'pooled'}", "--config.verify.edit=replace"]
    assert command("verify", *flags, "--config.verify.seeds=0") == 0
    found = read_json(project.folder / "pooled/verify.json")
    assert "confirmed" in [concept["verdict"] for concept in found["concepts"]]
    assert command("verify", *flags, f"--config.data.source={project.folder / 'lessons.csv'}") == 2
    assert "no longer holds the rows" in capsys.readouterr().err


def test_compare_can_test_each_cell_by_text_edits(project):
    grid = {"compare__methods": "grounded", "compare__seeds": "0", "scores__text_edits": True}
    grid["model__layer"] = 0
    assert command("compare", f"--workdir={project.folder / 'table'}", *project.flags(**grid)) == 0
    assert float(read_csv(project.folder / "table/cells.csv")[0]["agreement"]) > 0.8


def test_each_cell_is_tested_with_its_own_settings(project):
    def cells(name, **grid):
        grid |= {"compare__methods": "pca", "scores__text_edits": True, "verify__texts": 30}
        assert command("compare", f"--workdir={project.folder / name}", *project.flags(**grid)) == 0
        return [
            cell["metrics"]
            for cell in read_json(project.folder / name / "comparison.json")["cells"]
        ]

    sweep = {"compare__sweep": "concepts.dead_below", "compare__values": "0,1"}
    all_live, all_dead = cells("dead", compare__seeds="0", **sweep)
    assert all_live["effect_per_word"] > 0 and all_dead["effect_per_word"] is None
    # PCA draws nothing, so the seed reaches only the control words.
    (first, second), [alone] = cells("both", compare__seeds="0,1"), cells("one", compare__seeds="1")
    assert first["times_control"] != second["times_control"] == alone["times_control"]


def test_other_files_are_read_in_the_encoding_that_is_given(project, capsys):
    run = shutil.copytree(project.folder / "run", project.folder / "encoded")
    path, text = project.folder / "russian.csv", "очень хороший и добрый фильм"
    rows = [f"{i // 2},{text} {'mess' * (i % 2)} {i}" for i in range(8)]
    path.write_text("\n".join(["pair_id,text", *rows]), "cp1251")
    quick = ["--config.verify.seeds=0", "--config.verify.candidates=0", "--config.verify.texts=12"]
    for call in (
        ["explain", f"--input={path}"],
        ["verify", f"--pairs={path}", *quick],
        ["verify", f"--examples={path}", *quick],
    ):
        assert command(*call, f"--workdir={run}", "--config.data.encoding=utf-8") == 2
        assert "data.encoding" in capsys.readouterr().err
        assert command(*call, f"--workdir={run}", "--config.data.encoding=cp1251") == 0
        assert ("хороший" in capsys.readouterr().out) == ("--pairs" not in call[1])


def test_grounded_on_arrays_with_a_word_mask_finds_the_commands_concepts(project):
    run = hc.load_run(project.folder / "run")
    train = extract(open_workload(run.settings), run.settings.cache).split("train")
    rows = hc.Activations(*train.activations.take(np.arange(len(train.texts))))
    words = np.array([np.pad(m, (0, rows.mask.shape[1] - len(m))) for m in train.word_masks()])

    def directions(**options):
        key = jax.random.key(0)
        return hc.fit(key, rows, train.head, "grounded", 4, steps=400, **options).directions

    np.testing.assert_allclose(directions(word_mask=words), run.concepts.directions, atol=1e-3)
    assert not np.allclose(directions(), run.concepts.directions, atol=1e-3)
    with pytest.raises(hc.UserError, match="word_mask must have the shape"):
        directions(word_mask=words[:, :2])
