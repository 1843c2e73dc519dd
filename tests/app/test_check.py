"""`check` as a command, against a plain transformers loop."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import hiconcept_jax as hc
from hiconcept_jax.check import _listed
from hiconcept_jax.trials.trial import run
from tests.support.models import write_tiny_classifier
from tests.support.runs import Project, approx_json, command, random_texts, write_csv

TEXTS = random_texts(60)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("check"), rows=len(TEXTS))


def check(project, *flags):
    folder = project.folder
    return command("check", f"--model={folder}/model", f"--data={folder}/texts.csv", *flags)


def test_flips_equal_those_of_transformers(project, capsys, monkeypatch):
    pytest.importorskip("torch")
    import transformers

    folder, seen = project.folder / "model", []
    monkeypatch.setattr(
        "hiconcept_jax.trials.edit_tests.run",
        lambda *given: seen.append(run(*given)) or seen[-1],
    )
    own = list(zip(TEXTS[:20], TEXTS[20:40], strict=True))
    path = write_csv(project.folder / "pairs.csv", ["original", "edited"], own)
    flags = ["--swap=good,bad:dull", "--insert=not very", "--delete=the,a", f"--pairs={path}"]
    assert check(project, *flags, "--json") == 1
    printed = json.loads(capsys.readouterr().out)
    inserted = [one.after for one in seen[1].versions]
    assert [text.replace("not very ", "", 1) for text in inserted] == TEXTS
    versions = [
        [(text, re.sub(r"\b(good|bad)\b", "dull", text)) for text in TEXTS],
        list(zip(TEXTS, inserted, strict=True)),
        [(text, " ".join(re.sub(r"\b(the|a)\b", "", text).split())) for text in TEXTS],
        own,
    ]
    pipeline = transformers.pipeline("text-classification", str(folder))
    for test, pairs in zip(printed["tests"], versions, strict=True):
        said = [
            [pipeline(text)[0]["label"] for text in pair] for pair in pairs if len(set(pair)) > 1
        ]
        assert (test["texts"], test["flips"]) == (len(said), sum(a != b for a, b in said))
        assert test["flips"] > 0
        assert all(
            said.count([move["from"], move["to"]]) == move["count"] for move in test["moves"]
        )
    assert (printed["format_version"], printed["diff"]) == (2, None)


def test_a_comparison_needs_no_test_and_writes_its_files(project, capsys, tmp_path):
    old = write_tiny_classifier(tmp_path / "old", class_names=("positive", "negative"))
    files = f"--junit={tmp_path}/out/j.xml", f"--html={tmp_path}/p.html"
    assert check(project, f"--against={old}", "--json", *files) == 0
    # The same weights under exchanged names: every prediction is the other one.
    assert json.loads(capsys.readouterr().out)["diff"]["changed"] == list(range(len(TEXTS)))
    assert "<testsuite" in (tmp_path / "out/j.xml").read_text()
    assert "Changed predictions" in (tmp_path / "p.html").read_text("utf-8")
    assert check(project, "--swap=good:bad", "--swap=a:the", "--max_rate=1") == 0
    assert "2 of 2 tests passed" in capsys.readouterr().out


def test_junit_names_are_unique(project, tmp_path):
    flags = ["--swap=good:bad", "--insert=a", "--swap=good:bad", "--max_rate=1"]
    assert check(project, *flags, f"--junit={tmp_path}/j.xml") == 0
    names = [case.get("name") for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")]
    assert names == ["swap good → bad", "swap good → bad (test 2)", "insert a"]


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("error,404", ["error", "404"]),
        ("404,error,2024,100,mp3,128,1,2", ["404", "error", "2024", "100", "mp3", "128", "1", "2"]),
        ("1,000", ["1,000"]),
        ("$1,000,000 fee,free", ["$1,000,000 fee", "free"]),
        ("404, 500", ["404", " 500"]),
        (",", [","]),
    ],
)
def test_commas_separate_phrases_except_in_a_number(words, phrases):
    assert _listed(words) == phrases


def test_four_devices_find_the_same(project, capsys, tmp_path):
    flags = ["--swap=good,bad:dull", "--insert=not very", "--json"]
    flags += [f"--against={write_tiny_classifier(tmp_path, seed=1)}"]
    assert check(project, *flags) == 1
    single = json.loads(capsys.readouterr().out)
    assert single["diff"]["changed"] and all(test["flips"] for test in single["tests"])
    sources = [f"--model={project.folder}/model", f"--data={project.folder}/texts.csv"]
    spread = subprocess.run(
        [sys.executable, "-m", "hiconcept_jax.check", *sources, *flags],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
    )
    assert spread.returncode == 1 and "Computing on 4 × cpu" in spread.stderr.decode()
    assert json.loads(spread.stdout) == approx_json(single)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "nothing to check"),
        (["--swap=he:she"], "applies to none"),
        (["--swap=good"], "OLD:NEW"),
        (["--insert=a", "--max_rate=5%"], "a share such as"),
        (["--tests=none.json"], "No such file"),
        (["--tests=none.json", "--max_rate=0.1"], "has its own"),
    ],
)
def test_a_mistake_has_status_2(project, capsys, flags, message):
    assert check(project, *flags) == 2
    assert message in capsys.readouterr().err


def test_other_classes_cannot_be_compared(project, tmp_path):
    old = write_tiny_classifier(tmp_path, class_names=("a", "b"))
    with pytest.raises(hc.UserError, match="same classes"):
        hc.run_checks(project.folder / "model", TEXTS, against=old)


def test_an_edit_is_not_counted_where_the_model_does_not_read(project):
    texts = ["good " + "the " * 100, "the " * 100 + "good"]
    [test] = hc.run_checks(project.folder / "model", texts, [hc.edits.swap("good", "bad")]).tests
    assert test.texts == 1
