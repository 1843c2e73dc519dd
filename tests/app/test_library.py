"""From a model and a table in memory to a run."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest

import hiconcept_jax as hc
from hiconcept_jax.explain.queries import pooled_vectors
from tests.support.browser import open_page
from tests.support.live import logits_of, save_tiny, state_of, tokenizer_of
from tests.support.models import write_tiny_classifier
from tests.support.runs import Project, command, random_texts, read_csv, read_json, write_csv

QUICK = {"concepts.count": 4, "concepts.steps": 400, "concepts.causal_weight": 4}
TEXTS = random_texts(150)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("library"))
    assert project.train() == 0
    return project


@pytest.fixture(scope="module")
def live(project):
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        project.folder / "model"
    )
    return {"model": model, "tokenizer": tokenizer_of(project.folder / "model")}


@pytest.mark.parametrize("form", ["live", "folder"])
def test_a_run_in_memory_equals_the_commands_and_writes_nothing(
    project, live, tmp_path, monkeypatch, form
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HICONCEPT_CACHE_DIR", str(tmp_path / "cache"))
    given = live if form == "live" else {"model": project.folder / "model"}
    run = hc.run_concepts(data=pd.read_csv(project.folder / "texts.csv"), overrides=QUICK, **given)
    saved = hc.load_run(project.folder / "run")
    np.testing.assert_allclose(run.concepts.directions, saved.concepts.directions, atol=1e-3)
    assert [c.keywords for c in run.live] == [c.keywords for c in saved.live]
    assert run.explain(TEXTS[0]).scores == pytest.approx(saved.explain(TEXTS[0]).scores, abs=1e-2)
    assert not list(tmp_path.iterdir())


def test_the_report_shows_in_a_notebook_and_its_script_runs(project, tmp_path):
    (tmp_path / "notebook.html").write_text(
        hc.load_run(project.folder / "run")._repr_html_(), "utf-8"
    )
    with open_page(tmp_path / "notebook.html") as page:
        report = page.frame_locator("iframe")
        report.get_by_role("link", name="Rows", exact=True).click()
        assert report.locator("#matches").inner_text() == "Showing 15 of 30"


def test_a_run_of_a_live_model_is_saved_and_opens_with_that_model_or_its_folder(
    project, live, tmp_path, capsys
):
    run = hc.run_concepts(data=TEXTS, overrides=QUICK, workdir=tmp_path / "run", **live)
    expected = run.explain(TEXTS[0]).scores
    with pytest.raises(hc.UserError, match="a model in memory"):
        hc.load_run(tmp_path / "run")
    for given in (live, {"model": project.folder / "model"}):
        assert hc.load_run(tmp_path / "run", **given).explain(TEXTS[0]).scores == pytest.approx(
            expected, abs=1e-3
        )
    assert hc.load_run(project.folder / "run", **live).live
    with pytest.raises(hc.UserError, match="is not the classifier"):
        hc.load_run(tmp_path / "run", model=write_tiny_classifier(tmp_path / "other", seed=1))

    flags = [
        f"--workdir={tmp_path / 'run'}",
        f"--model={project.folder / 'model'}",
        "--config.verify.seeds=0",
        "--config.verify.candidates=0",
    ]
    assert command("verify", *flags) == 2 and "--data" in capsys.readouterr().err
    data = write_csv(tmp_path / "texts.csv", ["text"], [[text] for text in TEXTS])
    assert command("verify", *flags, f"--data={data}") == 0


def test_explain_all_reads_the_rows_of_a_table(project):
    run, texts = hc.load_run(project.folder / "run"), ["good film", None, "so bad"]
    for table in (pd.DataFrame({"id": [1, 2, 3], "text": texts}), pd.Series(texts), texts):
        assert [one.text for one in run.explain_all(table)] == ["good film", "", "so bad"]


def test_word_level_concepts_of_a_model_that_has_no_port(tmp_path):
    model = save_tiny(tmp_path, "deberta-v2").train()
    before, settings = state_of(model), QUICK | {"concepts.method": "grounded"}
    run = hc.run_concepts(model, TEXTS[:60], tokenizer=tokenizer_of(tmp_path), overrides=settings)
    assert run.settings.model.layer == 1 and run.live[0].keywords
    assert run.report().metrics.recovering_accuracy == 1
    assert state_of(model) == before


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_regression_is_explained_by_its_value(tmp_path, family, capsys):
    model = save_tiny(tmp_path / "model", family, labels=1, problem_type="regression")
    rows = [(text, 0.37 * i) for i, text in enumerate(TEXTS)]
    write_csv(tmp_path / "texts.csv", ["text", "label"], rows)
    assert Project(tmp_path).train() == 0
    values = logits_of(model, tmp_path / "model", TEXTS)[:, 0].numpy()
    saved = read_csv(tmp_path / "run/predictions.csv")
    np.testing.assert_allclose([float(row["value"]) for row in saved], values, atol=1e-4)
    assert 0.4 < np.mean([row["predicted"] == "higher" for row in saved]) < 0.6
    assert read_json(tmp_path / "run/metrics.json")["recovering_accuracy"] > 0.7
    assert "crosses the median" in (tmp_path / "run/report.html").read_text("utf-8")

    run = hc.load_run(tmp_path / "run")
    found = max(run.explain_all(TEXTS[:8]), key=lambda one: len(one.concepts))
    assert found.probabilities["value"] == pytest.approx(values[TEXTS.index(found.text)], abs=1e-4)
    head, codes = (
        run.classifier.psi(-1),
        run.concepts.encode(pooled_vectors(run.classifier, [found.text])),
    )
    fall = run.concepts.decode(codes) - run.concepts.decode(
        codes.at[0, found.concepts[0].id].set(0)
    )
    assert found.concepts[0].effect == pytest.approx(float((fall @ head.weight)[0, 0]), abs=1e-4)
    quick = ["--config.verify.seeds=0", "--config.verify.candidates=20"]
    capsys.readouterr()
    assert command("verify", f"--workdir={tmp_path / 'run'}", *quick) == 0
    page = (tmp_path / "run/report.html").read_text("utf-8")
    for said in (capsys.readouterr().out, page.split('id="edits"')[1].split("</section>")[0]):
        assert "in the value" in said and "log-odds" not in said and "probability" not in said


def test_short_flags_name_the_model_and_the_data(project, tmp_path, capsys):
    flags = [f"--model={project.folder / 'model'}", f"--data={project.folder / 'texts.csv'}"]
    assert command("extract", *flags, f"--config.cache_dir={project.folder / 'cache'}") == 0
    assert capsys.readouterr().out.strip() == str(project.stores()[0])
    data = write_csv(tmp_path / "new.csv", ["text"], [["good film"], ["bad"]])
    assert command("explain", flags[0], f"--data={data}", "--json") == 0
    assert len(capsys.readouterr().out.splitlines()) == 2
    assert command("extract", *flags, "--config.model.name=other") == 2
    assert "differ" in capsys.readouterr().err


def test_a_run_keeps_to_its_commit_when_the_hub_moves_on(project, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, first, second = tmp_path / "models--someone--tiny", "a" * 40, "b" * 40
    for seed, commit in enumerate((first, second)):
        write_tiny_classifier(repository / "snapshots" / commit, seed=seed)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(first)
    assert project.train("hub", model__name="someone/tiny") == 0
    assert read_json(project.folder / "hub/settings.json")["model_commit"] == first
    (repository / "refs/main").write_text(second)
    assert hc.load_run(project.folder / "hub").classifier.commit == first
    assert project.train("hub", model__name="someone/tiny") == 2
    assert project.train("hub", model__name="someone/tiny", model__revision=first) == 0


def test_the_example_notebook_runs(project, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    # A folder with a Hub id's name stands in for that model.
    shutil.copytree(
        project.folder / "model",
        tmp_path / "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    )
    shutil.copy(project.folder / "texts.csv", tmp_path / "reviews.csv")
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/quickstart.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        o["data"].get("text/html", "")
        for c in notebook.cells
        for o in c.get("outputs", [])
        if "data" in o
    ]
    assert "What is wrong" in shown[0] and "Predicted" in shown[1] and "vegan" in shown[2]
