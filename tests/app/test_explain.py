import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.explain.fitted.highlights import Example, boosts
from hiconcept_jax.explain.queries import pooled_vectors
from hiconcept_jax.text.words import split_words
from tests.support.models import write_tiny_classifier
from tests.support.runs import Project, command, random_texts, read_csv, write_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run that has moved, and whose data and store are gone."""
    project = Project.create(tmp_path_factory.mktemp("explain"))
    assert project.train() == 0
    (project.folder / "texts.csv").unlink()
    shutil.rmtree(project.folder / "cache" / "stores")
    return (project.folder / "run").rename(project.folder / "moved")


def test_json_agrees_with_the_run(folder, tmp_path, capsys):
    rows = read_csv(folder / "predictions.csv")[:5]
    texts = [*(row["text"] for row in rows), "good", "", "good " * 80]
    path = write_csv(tmp_path / "new.csv", ["id", "body"], list(enumerate(texts)))
    assert command("explain", f"--workdir={folder}", f"--input={path}", "--json") == 0
    found = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [one["words"] for one in found] == [text.split() for text in texts]
    assert [one["truncated"] for one in found] == [False] * 7 + [True]
    for one, row in zip(found, rows, strict=False):
        assert one["predicted"] == row["predicted"]
        assert one["probabilities"]["positive"] == pytest.approx(float(row["p_positive"]), abs=1e-4)
    for one in found:
        assert {len(part["scores"]) for part in [one, *one["concepts"]]} == {len(one["words"])}
        effects = [concept["effect"] for concept in one["concepts"]]
        assert effects == sorted(effects, reverse=True)


def test_effects_are_those_of_removal_by_hand(folder):
    run, texts = hc.load_run(folder), random_texts(8, seed=1)
    explanation = max(run.explain_all(texts), key=lambda one: len(one.concepts))
    text, head = explanation.text, run.classifier.psi(-1)
    column = run.classifier.class_names.index(explanation.predicted)
    codes = run.concepts.encode(pooled_vectors(run.classifier, [text]))

    def probability(codes):
        odds = np.exp(run.concepts.decode(codes) @ head.weight + head.bias)[0]
        return odds[column] / odds.sum()

    assert explanation.concepts
    assert explanation.recovered == (probability(codes) > 0.5)
    for concept in explanation.concepts:
        expected = probability(codes) - probability(codes.at[0, concept.id].set(0))
        assert concept.effect == pytest.approx(expected, abs=1e-4)


def test_texts_stay_text(folder, tmp_path, capsys):
    text, page = "good <script>x</script> <!-- \x1b[2J [bold]film \udcff", tmp_path / "page.html"
    assert command("explain", f"--workdir={folder}", f"--text={text}", f"--html={page}") == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "[bold]film" in printed
    for html in (page.read_text("utf-8"), hc.load_run(folder).explain(text)._repr_html_()):
        assert "&lt;script&gt;" in html and "<script" not in html and "<!--" not in html


def test_only_the_runs_own_classifier_is_accepted(folder, tmp_path, capsys):
    flags, model = ("explain", f"--workdir={folder}", "--text="), folder.parent / "model"
    other = write_tiny_classifier(tmp_path / "other", seed=1)
    assert command(*flags, f"--config.model.name={other}") == 2
    assert "is not the classifier" in capsys.readouterr().err
    assert command(*flags, "--config.model.layer=1") == 2
    moved = model.rename(folder.parent / "elsewhere")
    try:
        assert command(*flags) == 2
        assert "--model=FOLDER" in capsys.readouterr().err
        assert command(*flags, f"--config.model.name={moved}") == 0
    finally:
        moved.rename(model)


def test_a_word_that_only_keeps_company_sinks():
    example = Example(0, "hot mess", 1.0, split_words("hot mess"), np.array([0.05, 1.0]))
    nothing, boost = boosts({1: [example] * 3}, 2)
    assert nothing == {} and boost["hot"] < 0.4 and boost["mess"] > 1.5


def test_the_library_changes_no_setting_of_jax(folder):
    program = (
        "import sys, jax; before = dict(jax.config.values); import hiconcept_jax as hc;"
        "hc.load_run(sys.argv[1]).explain('good'); hc.fit;"
        "print({name for name, value in before.items() if jax.config.values[name] != value})"
    )
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    call = [sys.executable, "-c", program, folder]
    assert subprocess.check_output(call, text=True, env=environment).strip() == "set()"
