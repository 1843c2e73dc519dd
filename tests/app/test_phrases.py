import json

import pytest

import hiconcept_jax as hc
from hiconcept_jax.app.studying import read_highlights
from tests.support.runs import Project, command, read_csv


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("phrases"))


def test_a_config_alone_gives_json_that_a_study_reads(project, capsys, tmp_path):
    text = "not a bad film . " * 20
    flags = [*project.flags(model__max_length=8), f"--text={text}", "--json"]
    assert command("explain", *flags, "--method=lime,hedge") == 0
    lines = capsys.readouterr().out.splitlines()
    words, tree = map(json.loads, lines)
    assert "spans" not in words and len(words["scores"]) == len(words["words"]) == 100
    assert tree["truncated"] and not any(tree["scores"][6:])
    assert len(tree["spans"]) == 11 and tree["spans"][0].items() >= {"start": 0, "end": 6}.items()
    (tmp_path / "hedge.jsonl").write_text(lines[1])
    assert read_highlights(tmp_path / "hedge.jsonl")[text].predicted == tree["predicted"]


@pytest.mark.parametrize("text", ["", "good", "< script > \x1b[2J [red]" + " wonderful" * 9])
def test_pictures_take_any_text(project, capsys, tmp_path, text):
    flags = [*project.flags(), f"--text={text}", f"--html={tmp_path / 'page.html'}"]
    assert command("explain", *flags, "--method=hedge,leave_one_out") == 0
    shown, page = capsys.readouterr().out, (tmp_path / "page.html").read_text("utf-8")
    assert "Predicted" in shown and "\x1b" not in shown
    assert "< script" not in page and page.count("<th ") == 2


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--method=cd", "Choose from: relevance, hedge, leave"),
        ("--method=hege", "'hedge'?"),
        ("--concept=1", "--workdir"),
    ],
)
def test_mistakes_name_their_fix(project, capsys, flag, message):
    assert command("explain", *project.flags(), "--text=good", flag) == 2
    assert message in capsys.readouterr().err


def test_hedge_explains_a_concepts_score(project):
    assert project.train() == 0
    folder, text = project.folder / "run", "a great film but slow"
    concept = hc.load_run(folder).explain(text).concepts[0]
    explainer = hc.load_explainer(workdir=folder, overrides={"phrases.max_calls": 500})
    empty = explainer.masked("", concept.id).code
    root = explainer.explain(text, concept=concept.id).spans[0]
    assert root.score == pytest.approx(concept.score - empty, abs=1e-4)
    with pytest.raises(hc.UserError, match="cannot explain a concept"):
        explainer.explain(text, "gradient", concept.id)


def test_compare_scores_word_methods_and_leaves_out_those_that_do_not_apply(project, tmp_path):
    grid = {"compare__methods": "hedge,cd,leave_one_out", "compare__seeds": 0, "phrases__texts": 4}
    flags = project.flags(phrases__max_words=4, **grid)
    assert command("compare", f"--workdir={tmp_path}", *flags) == 0
    tree, single = read_csv(tmp_path / "cells.csv")
    assert tree["cohesion"] and not single["cohesion"] and float(single["model_calls"]) == 6
    assert (tmp_path / "aopc_curve.png").is_file() and (tmp_path / "log_odds_curve.png").is_file()
