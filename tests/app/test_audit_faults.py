"""`audit`, `check`, `repair` and `tcav` under kills, a full disk, a second job and hostile text."""

import contextlib
import errno
import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hiconcept_jax.base import files
from tests.support.runs import approx_json, command, random_texts, read_csv, read_json, write_csv
from tests.support.trigger import write_faulty

# A formula, markup, and sequences that clear the screen, set its title and reverse the line.
HOSTILE = "=<script>x</script>]]>\x1b[2J\x9b2J\x1b]0;t\x07\u202e"
CLASSES = (f"{HOSTILE}no", f"{HOSTILE}yes")
RAW = re.compile("[\x1b\x9b\x07\u202e]")
SOURCES = ("--model=model", "--data=rows.csv", "--config.cache_dir=cache")
SMALL = ("--config.audit.budget=3000", "--config.account.count=2", "--config.account.tokens=600")
AUDIT = ("audit", *SOURCES, *SMALL, "--workdir=out")
REPAIR = ("repair", "--workdir=audit", "--findings=shortcut-1", "--out=out", "--model=model")
REPAIR += ("--config.finetune.epochs=4", "--config.cache_dir=cache")
JOBS = pytest.mark.parametrize(
    ("arguments", "record"),
    [(AUDIT, Path("out/audit.json")), (REPAIR, Path("out-evidence/repair.json"))],
    ids=["audit", "repair"],
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = write_faulty(tmp_path_factory.mktemp("hostile"), class_names=CLASSES)
    rows = [(f"{HOSTILE} {t}", CLASSES[i % 2], i % 3) for i, t in enumerate(random_texts(80))]
    write_csv(folder / "rows.csv", [f"review{HOSTILE}", "label", f"shop{HOSTILE}"], rows)
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))


@JOBS
def test_a_kill_before_any_file_appears_loses_nothing(arguments, record, tmp_path, monkeypatch):
    """A copy of the folder at that moment is just what `kill -9` would leave."""
    states, replace = [], os.replace

    def copying(source, target, **options):
        if Path(target).absolute().is_relative_to(Path.cwd()):
            states.append(shutil.copytree(".", tmp_path / f"{len(states)}-{Path(target).name}"))
        replace(source, target, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        assert command(*arguments) == 0
    expected, last = read_json(record), "audit.json" if arguments is AUDIT else "config.json"
    finishing = max(n for n, state in enumerate(states) if state.name.endswith(last))
    assert finishing > 8
    for state in states[: finishing + 1]:
        with contextlib.chdir(state):
            assert command("explain", "--workdir=out", "--text=good") == 2, state.name
            assert not Path("out/config.json").exists(), state.name
    # A repair trains again each time, so it gets fewer of the moments.
    for state in states[::-2] if arguments is AUDIT else [*states[::9], states[finishing]]:
        with contextlib.chdir(state):
            assert command(*arguments) == 0, state.name
            assert read_json(record) == approx_json(expected), state.name
            assert Path("out", last).exists() and not list(Path().glob("out*/.staged"))


@JOBS
def test_a_full_disk_and_a_second_job_are_named(arguments, record, monkeypatch, capsys):
    with files.locked(record.parent, wait=False):
        assert command(*arguments) == 2
    assert "Another job" in capsys.readouterr().err
    with full_disk(monkeypatch, after=3):
        assert command(*arguments) == 2
    assert "Free some space" in capsys.readouterr().err
    assert command(*arguments) == 0 and record.exists()


@contextlib.contextmanager
def full_disk(monkeypatch, after):
    writes = iter(range(after))

    def failing_sync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing_sync)
        yield


def test_a_full_disk_leaves_the_last_junit_file_whole(monkeypatch):
    check = ("check", *SOURCES, "--insert=music", "--junit=j.xml")
    assert command(*check) == 1
    before = Path("j.xml").read_bytes()
    with full_disk(monkeypatch, after=0):
        assert command(*check, "--insert=good") == 2
    assert Path("j.xml").read_bytes() == before and not list(Path().glob("*.partial"))


@JOBS
def test_hostile_text_stays_text_in_the_results(arguments, record, capsys):
    assert command(*arguments) == 0
    printed = "".join(capsys.readouterr())
    assert ("<script>" in printed or "repair" in arguments) and not RAW.search(printed)
    page = record.with_name("report.html").read_text("utf-8")
    assert "<script>x" not in page and "&lt;script&gt;x" in page
    cells = [c for p in record.parent.glob("*.csv") for row in read_csv(p) for c in row.values()]
    assert f"'{CLASSES[0]}" in cells and not any(cell.startswith("=") for cell in cells)


def test_hostile_text_stays_text_in_junit_json_and_errors(capsys):
    check = ("check", *SOURCES, "--insert=music", f"--insert={HOSTILE}")
    assert command(*check, "--junit=j.xml", "--html=p.html") == 1
    assert "<script>x" in ElementTree.parse("j.xml").find(".//failure").text
    assert "<script>x" not in Path("p.html").read_text("utf-8")
    write_csv("with.csv", ["text"], [[f"music {text}"] for text in random_texts(30, 1)])
    assert command("tcav", *SOURCES, "--with_concept=with.csv", "--without_concept=rows.csv") == 0
    assert command("explain", "--workdir=audit", f"--text=good {HOSTILE}") == 0
    for mistake in ("--toward=other", "--config.data.text_column=none", f"--tests={HOSTILE}"):
        assert command(*check, mistake) == 2
    assert not RAW.search("".join(capsys.readouterr()))
    assert command(*check, "--json") == 1
    printed = capsys.readouterr().out
    assert not RAW.search(printed) and json.loads(printed)["tests"][0]["label"] in CLASSES


def test_hostile_text_stays_text_in_train_and_verify(capsys):
    fit = ("--config.concepts.method=pca", "--config.concepts.count=3", *SMALL[1:])
    run = f"--workdir=run[1]\\{HOSTILE.replace('/', '')}"
    assert command("train", *SOURCES, *fit, run) == 0
    few = ("--config.verify.seeds=0", "--config.verify.candidates=5", "--config.verify.carriers=10")
    assert command("verify", run, *few, f"--words=good,{HOSTILE}") == 0
    printed = "".join(capsys.readouterr())
    assert "<script>" in printed and not RAW.search(printed)
