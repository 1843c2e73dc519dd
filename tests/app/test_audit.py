"""The `audit` command and `run_audit`, from their input to their files."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hiconcept_jax as hc
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.network import Network
from tests.support.models import write_tiny_classifier
from tests.support.planted import audit_of, classifier, of_kind, opinion, plant, reviews
from tests.support.runs import (
    Project,
    approx_json,
    command,
    random_texts,
    read_csv,
    read_json,
    write_csv,
)

FORMULAS = ["=SUM(1) good film", "+1 great plot", "-bad acting", "@you poor story"]
TEXTS = FORMULAS + random_texts(196)
BUDGET = 20_000


def flags(project, workdir="audit", **overrides):
    settings = {"cache_dir": project.folder / "cache", "audit__budget": BUDGET, "account__count": 4}
    return [
        f"--model={project.folder / 'model'}",
        f"--data={project.folder / 'texts.csv'}",
        f"--workdir={project.folder / workdir}",
        *(f"--config.{k.replace('__', '.')}={v}" for k, v in (settings | overrides).items()),
    ]


def record_of(project, workdir="audit"):
    return read_json(project.folder / workdir / "audit.json")


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The labels are the model's own answers, but for every fourth."""
    project = Project(tmp_path_factory.mktemp("project"))
    model = load_classifier(
        ModelSettings(name=str(write_tiny_classifier(project.folder / "model"))), None
    )
    own = activations_of(model, LAST_LAYER, TEXTS).probabilities.argmax(axis=1)
    rows = [(text, model.class_names[own[i] ^ (i % 4 == 0)]) for i, text in enumerate(TEXTS)]
    write_csv(project.folder / "texts.csv", ["text", "label"], rows)
    assert command("audit", *flags(project)) == 0
    return project


@pytest.fixture
def project(audited, tmp_path):
    return Project(shutil.copytree(audited.folder, tmp_path / "copy"))


def test_the_files_hold_the_promised_fields(audited):
    folder, record = audited.folder / "audit", record_of(audited)
    assert all("format_version" in read_json(path) for path in folder.glob("*.json"))
    assert (folder / "report.html").stat().st_size < 5e6
    assert record["account"].keys() >= {"covered", "flip_rate", "control_flip_rate"}
    ranks = [concept["shift"] * concept["reach"] for concept in record["concepts"]]
    assert ranks and ranks == sorted(ranks, reverse=True)
    for concept in record["concepts"]:
        assert concept.keys() >= {"id", "keywords", "share", "pushes_toward", "verdict"}
    ids = [finding["id"] for finding in record["findings"]]
    assert ids and len(set(ids)) == len(ids)
    for finding in record["findings"]:
        assert finding.keys() >= {"kind", "title", "words", "labels", "rate", "interval"}
        assert finding.keys() >= {"control_rate", "rows", "examples", "advice"}
        assert finding["interval"][0] <= finding["rate"] <= finding["interval"][1]
        assert finding["examples"][0].keys() >= {"text", "predicted", "edited", "predicted_edited"}
    edits = [finding["id"] for finding in record["findings"] if finding["edit"]]
    assert [test["finding"] for test in read_json(folder / "tests.json")["tests"]] == edits
    assert 0 < record["spent"] <= record["budget"] == BUDGET


def test_rows_count_as_in_the_predictions(audited):
    record, table = record_of(audited), read_csv(audited.folder / "audit/predictions.csv")
    assert record["wrong"] == sum(row["label"] != row["predicted"] for row in table) == 50
    [found] = [finding for finding in record["findings"] if finding["kind"] == "label_error"]
    listed = read_csv(audited.folder / "audit/label_errors.csv")
    assert listed == [table[row] for row in found["rows"]]
    assert all(row["label"] != row["predicted"] for row in listed)
    assert all(example["text"] == TEXTS[example["row"]] for example in found["examples"])


def test_a_text_like_a_formula_stays_a_text(audited):
    texts = [row["text"] for row in read_csv(audited.folder / "audit/predictions.csv")]
    assert texts == [f"'{text}" for text in FORMULAS] + TEXTS[len(FORMULAS) :]


def test_an_interrupted_audit_resumes_and_repeats_no_edit(project, monkeypatch):
    before, after, predict = [], [], Network.predict_edits

    def interrupted(reading, texts):
        if len(before) > 500:
            raise KeyboardInterrupt
        before.extend(texts)
        return predict(reading, texts)

    monkeypatch.setattr(Network, "predict_edits", interrupted)
    assert command("audit", *flags(project, "again")) == 130
    with pytest.raises(hc.UserError, match="unfinished"):
        hc.load_audit(project.folder / "again")
    monkeypatch.setattr(
        Network, "predict_edits", lambda r, texts: after.extend(texts) or predict(r, texts)
    )
    assert command("audit", *flags(project, "again")) == 0
    assert after and set(after).isdisjoint(before)
    assert record_of(project, "again") == approx_json(record_of(project))


def test_four_devices_find_the_same(project):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    arguments = flags(project, "spread", cache_dir=project.folder / "other")
    subprocess.run(
        [sys.executable, "-m", "hiconcept_jax.audit", *arguments], env=environment, check=True
    )
    spread, single = record_of(project, "spread"), record_of(project)
    assert spread["findings"] == approx_json(single["findings"])
    assert [c["keywords"] for c in spread["concepts"]] == [
        c["keywords"] for c in single["concepts"]
    ]


def test_a_tiny_budget_is_kept_and_the_terminal_says_what_was_not_tested(project, capsys):
    assert command("audit", *flags(project, "tiny", audit__budget=300)) == 0
    record, printed = record_of(project, "tiny"), " ".join(capsys.readouterr().out.split())
    assert record["spent"] <= record["budget"] == 300
    unpaid = {check["kind"] for check in record["checks"] if "audit.budget" in check["outcome"]}
    assert unpaid == {"shortcut", "sensitivity"}
    assert "shortcuts" in printed and "audit.calls was spent" in " ".join(printed.split())
    assert any(concept["status"] == "found" for concept in record["concepts"])


def test_rows_past_the_sample_are_predicted_and_their_labels_doubted(project):
    assert command("audit", *flags(project, "few", audit__rows=60, audit__budget=300)) == 0
    record = record_of(project, "few")
    assert (record["rows"], record["sampled_rows"], record["labelled"]) == (200, 60, 200)
    assert len(read_csv(project.folder / "few/predictions.csv")) == 200
    [found] = [finding for finding in record["findings"] if finding["kind"] == "label_error"]
    assert (found["texts"], record["wrong"]) == (200, 50)


def test_explain_adds_up_and_agrees_with_the_predictions(audited, capsys):
    folder, text = audited.folder / "audit", TEXTS[10]
    assert command("explain", f"--workdir={folder}", f"--text={text}", "--json") == 0
    found, row = json.loads(capsys.readouterr().out), read_csv(folder / "predictions.csv")[10]
    assert (found["text"], found["predicted"]) == (text, row["predicted"])
    assert found["words"] == [text[start:end] for start, end in found["offsets"]] == text.split()
    margin = abs(np.log(float(row["p_positive"]) / float(row["p_negative"])))
    assert found["margin"] == pytest.approx(margin, abs=1e-3)
    parts = [concept["contribution"] for concept in found["concepts"]]
    assert parts == sorted(parts, reverse=True)
    assert sum(parts) + found["baseline"] + found["remainder"] == pytest.approx(margin, abs=1e-3)
    for concept in found["concepts"]:
        own = sum(found["scores"][word] for word in concept["words"])
        assert concept["contribution"] == pytest.approx(own, abs=1e-3)
    assert json.loads(hc.load_audit(folder).explain(text).to_json()) == approx_json(found)


def test_a_loaded_audit_saves_a_copy(audited, tmp_path):
    loaded = hc.load_audit(audited.folder / "audit")
    loaded.save(tmp_path / "copy")
    assert hc.load_audit(tmp_path / "copy").record == loaded.record
    assert (tmp_path / "copy/label_errors.csv").exists()
    assert loaded.findings[0].id in repr(loaded) and "iframe" in loaded._repr_html_()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"audit__budget": -1}, "audit.budget"),
        ({"audit__rows": 5}, "audit.rows"),
        ({"audit__word_lists": "missing.csv"}, "missing.csv"),
        ({"account__tokens": 0}, "account.tokens"),
        ({"data__text_column": "body"}, "body"),
        ({"data__max_rows": 100}, "different run"),
    ],
)
def test_a_bad_setting_is_named_and_harms_nothing(project, capsys, change, message):
    before = record_of(project)
    assert command("audit", *flags(project, **change)) == 2
    assert message in capsys.readouterr().err
    assert record_of(project) == before


@pytest.mark.parametrize("rows", [1, 29])
def test_too_few_rows_are_refused(project, capsys, rows):
    write_csv(project.folder / "texts.csv", ["text"], [[text] for text in random_texts(rows)])
    assert command("audit", *flags(project, "few")) == 2
    assert "at least 30" in capsys.readouterr().err
    assert not (project.folder / "few").exists()


@pytest.mark.parametrize(("given", "missing"), [(0, "--data"), (1, "--model")])
def test_a_missing_flag_is_named(audited, capsys, given, missing):
    assert command("audit", flags(audited)[given]) == 2
    assert missing in capsys.readouterr().err


def untested(audit, cause):
    return {c.kind for c in audit.record.checks if c.outcome.startswith(f"Not tested: {cause}")}


def test_run_audit_writes_nothing_until_it_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HICONCEPT_CACHE_DIR", str(tmp_path / "cache"))
    predict, texts = classifier(opinion), reviews(30)
    audit = audit_of(predict, texts)
    assert list(tmp_path.iterdir()) == [] and audit.findings == []
    assert untested(audit, "the data has no labels") == {"confusion", "slice", "label_error"}
    assert untested(audit, "too few texts have another class") == {"shortcut"}
    audit.save("saved")
    loaded = hc.load_audit("saved", model=predict)
    assert loaded.record == audit.record
    assert loaded.explain("a good barn") == audit.explain("a good barn")
    assert audit.explain("a good barn").scores == pytest.approx([0, 1.5, 0], abs=1e-3)
    with pytest.raises(hc.UserError, match="model="):
        hc.load_audit("saved").explain("a good barn")
    with pytest.raises(hc.UserError, match="is not the classifier"):
        hc.load_audit("saved", model=classifier(lambda text: 2 * opinion(text))).explain("good")
    with pytest.raises(hc.UserError, match="different run"):
        audit_of(classifier(lambda text: -opinion(text)), texts).save("saved")


def test_a_shortcut_to_one_of_several_labels():
    def predict(texts):
        return expit([[opinion(text), 8 * ("1987" in text) - 4] for text in texts])

    texts = reviews(200)
    plant(texts, "1987", range(20))
    on = predict(texts) > [0.5, 1]  # No text is truly old.
    labels = ["|".join(np.array(["happy", "old"])[row > 0]) for row in on]
    data = pd.DataFrame({"text": texts, "label": labels})
    audit = audit_of(predict, data, ["happy", "old"], "multi_label")
    [found] = of_kind(audit, "shortcut")
    assert (found.words, found.labels, found.rate, audit.record.wrong) == (["1987"], ["old"], 1, 20)
    assert all("old" in example.predicted_edited.split("|") for example in found.examples)


def test_a_regression_is_audited_around_its_median_and_in_its_own_units(tmp_path):
    def value(texts):
        return np.array([50 + opinion(t) + len(t) / 50 + 20 * ("1987" in t) for t in texts])

    texts = reviews(200)
    plant(texts, "1987", range(10))
    audit = audit_of(value, texts, None, "regression", audit__budget=BUDGET)
    assert untested(audit, "a regression's labels") == {"confusion", "slice", "label_error"}
    [found] = of_kind(audit, "shortcut")
    assert (found.words, found.shift) == (["1987"], pytest.approx(20.1, abs=0.01))
    for example in found.examples:
        before, after = value([example.text, example.edited])
        assert before <= np.median(value(texts)) < after
    audit.save(tmp_path)
    saved = [float(row["value"]) for row in read_csv(tmp_path / "predictions.csv")]
    assert saved == pytest.approx(value(texts))
    explained = hc.load_audit(tmp_path, model=value).explain("good 1987")
    assert explained.margin == pytest.approx(value(["good 1987"])[0])


def test_another_language_gets_no_english_swaps_and_keeps_its_shortcuts():
    greek = str.maketrans("abcdefghiklmnoprstuvwy", "αβψδεφγηικλμνοπρστθωχυ")
    latin = {after: before for before, after in greek.items()}
    texts = [text.translate(greek) for text in reviews(200)]
    plant(texts, "§", range(10))
    predict = classifier(lambda text: opinion(text.lower().translate(latin)) + 9 * ("§" in text))
    audit = audit_of(predict, texts, audit__budget=BUDGET)
    assert untested(audit, "the built-in lists are English") == {"sensitivity"}
    assert [finding.words for finding in of_kind(audit, "shortcut")] == [["§"]]
