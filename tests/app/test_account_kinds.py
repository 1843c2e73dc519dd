"""The account for each kind of model and text, and its cache."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import hiconcept_jax as hc
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from tests.support.models import write_tiny_classifier
from tests.support.prompted import write_prompted_model
from tests.support.runs import Project, command, random_texts, read_json, write_csv

TEXT = "a good film but a dull plot"
TEXTS = random_texts(60)
ODD_TEXTS = ["", "!!!", "😀 好电影 <script>good</script>", "good " * 100]
QUICK = {"concepts.count": 4, "concepts.steps": 20, "concepts.causal_weight": 4}


def unlabelled(folder, **model):
    write_tiny_classifier(folder / "model", **model)
    write_csv(folder / "texts.csv", ["text"], zip(TEXTS))
    return Project(folder)


def change_weights(folder, name, change):
    weights = load_file(folder / "model.safetensors")
    weights[name] = change(weights[name])
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def assert_odd_texts_work(run):
    for explanation in run.explain_all([TEXT, *ODD_TEXTS[1:]]):
        account = explanation.account
        parts = sum(part.contribution for part in account.concepts)
        assert parts + account.baseline + account.remainder == pytest.approx(account.margin)
        assert "<script>good" not in explanation._repr_html_()
    assert run.explain(ODD_TEXTS[0]).account.concepts == []


def test_a_regression_in_small_units_shows_its_numbers_and_what_a_flip_is(tmp_path, capsys):
    project = unlabelled(tmp_path, class_names=["rate"], problem_type="regression")
    change_weights(tmp_path / "model", "classifier.weight", lambda weight: weight / 1000)
    assert project.train(concepts__steps=20) == 0
    run = hc.load_run(tmp_path / "run")
    assert_odd_texts_work(run)
    median = f"the median prediction, {run.account.middle:.4g}"
    assert median in (tmp_path / "run/report.html").read_text()

    found = [one for one in run.explain_all(TEXTS[:20]) if one.account.concepts]
    for one in found:
        assert one.account.margin == pytest.approx(one.probabilities["value"], rel=1e-3)
        flips = any(part.flips for part in one.account.concepts)
        assert flips == any(median in note for note in one.account.notes)
    one = next(one for one in found if any(part.flips for part in one.account.concepts))
    capsys.readouterr()
    flags = f"--workdir={run.folder}", f"--text={one.text}", f"--html={tmp_path / 'page.html'}"
    assert command("explain", *flags) == 0
    largest = max(abs(part.contribution) for part in one.account.concepts)
    for shown in (capsys.readouterr().out, (tmp_path / "page.html").read_text()):
        assert any(f"{largest:.{places}f}" in shown for places in (4, 5, 6))


def test_a_multi_label_margin_is_one_labels_log_odds(tmp_path):
    write_tiny_classifier(tmp_path, class_names="abc", problem_type="multi_label_classification")
    run = hc.run_concepts(tmp_path, TEXTS, overrides=QUICK)
    assert_odd_texts_work(run)
    assert "likeliest label alone" in run._repr_html_()
    for label in "abc":
        one = run.explain(TEXT, [label])
        chance = one.probabilities[label]
        assert one.account.margin == pytest.approx(np.log(chance / (1 - chance)), abs=1e-3)
        assert (one.account.toward, one.account.against) == (label, f"not {label}")


def test_a_margin_between_two_other_classes_is_not_called_the_prediction(tmp_path):
    write_tiny_classifier(tmp_path, class_names="abc")
    change_weights(tmp_path, "classifier.bias", lambda _: np.float32([0.2, 0.1, 0]))
    run = hc.run_concepts(tmp_path, TEXTS, overrides=QUICK)
    assert "this prediction" in run.explain("").account.notes[0]
    assert "this margin" in run.explain("", ["b", "c"]).account.notes[0]


def test_each_sentence_of_a_pair_has_its_own_concepts(tmp_path):
    write_tiny_classifier(tmp_path)
    rows = {"text": TEXTS, "second": random_texts(60, seed=1)}
    run = hc.run_concepts(tmp_path, rows, overrides=QUICK | {"data.pair_column": "second"})
    fields = {concept.id: concept.field for concept in run.account.concepts}
    assert run.account.paired and set(fields.values()) == {0, 1}
    for first, second in [(TEXT, TEXT), (TEXT, "!"), ("good " * 100, TEXT)]:
        account = next(run.explain_all([(first, second)])).account
        assert account.concepts
        for part in account.concepts:
            assert {account.offsets[i][0] > len(first) for i in part.words} == {fields[part.id]}


def test_a_prompted_model_has_an_account_for_each_prompt(tmp_path):
    pytest.importorskip("torch")
    project, folder = unlabelled(tmp_path), tmp_path / "llama"
    words = {
        "model__name": write_prompted_model(folder, "llama"),
        "model__label_words": "bad,great",
    }
    settings = ModelSettings(str(folder), prompt="movie {text}:", label_words=("bad", "great"))
    bad, great = load_classifier(settings, tmp_path / "cache").label_tokens

    def answer_with_label_words(head):
        answers = np.zeros_like(head)
        answers[bad], answers[great] = 10 * head[bad], -10 * head[bad]
        return answers

    change_weights(folder, "lm_head.weight", answer_with_label_words)
    for name, prompt in [("run", "movie {text}"), ("other", "the plot {text}")]:
        assert project.train(name, model__prompt=prompt, concepts__steps=20, **words) == 0
    assert len(list((tmp_path / "cache/accounts").iterdir())) == 2
    run = hc.load_run(tmp_path / "run")
    assert_odd_texts_work(run)
    one = run.explain(TEXT, ["great", "bad"])
    assert one.account.words == TEXT.split()
    odds = one.probabilities["great"] / one.probabilities["bad"]
    assert one.account.margin == pytest.approx(np.log(odds), rel=1e-2)


def test_a_damaged_account_is_computed_again_and_another_length_gets_its_own(tmp_path):
    project = unlabelled(tmp_path)
    assert project.train(concepts__steps=20) == 0
    (path,), first = (tmp_path / "cache/accounts").iterdir(), tmp_path / "run/account.json"
    whole, account = read_json(path), read_json(first)
    for damaged in (path.read_text()[:100], "[]", json.dumps(whole | {"rows": None})):
        path.write_text(damaged)
        first.unlink()
        assert project.train(concepts__steps=20) == 0
        assert read_json(path) == whole and read_json(first) == account
    assert project.train("short", concepts__steps=20, model__max_length=6) == 0
    assert read_json(tmp_path / "short/account.json") != account
