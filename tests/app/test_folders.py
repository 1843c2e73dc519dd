"""No command loses what its folder holds."""

import errno
import os
import shutil

import pytest

import hiconcept_jax as hc
from hiconcept_jax.app import folders
from hiconcept_jax.networks.network import Network
from tests.support.runs import Project, command, contents, named_flags, read_json, write_csv

SMALL = {"audit__budget": 3000, "account__count": 2, "account__tokens": 600}
GRID = {"compare__methods": "pca", "compare__seeds": "0"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("folders"))
    assert run(project, "audit") == run(project, "train") == run(project, "compare") == 0
    return project


@pytest.fixture
def project(original, tmp_path):
    return Project(shutil.copytree(original.folder, tmp_path / "copy"))


def run(project, name, **changes):
    return command(
        name, f"--workdir={project.folder / name}", *project.flags(**SMALL | GRID | changes)
    )


def fill_disk(monkeypatch, after):
    writes = iter(range(after))

    def sync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", sync)


@pytest.mark.parametrize("name", ["audit", "train", "compare"])
def test_a_repeated_command_keeps_edited_files(project, name):
    folder = project.folder / name
    mine = [
        p for p in folder.iterdir() if p.suffix in (".csv", ".html", ".md") or p.stem == "tests"
    ]
    for path in mine:
        path.write_text("mine")
    before = contents(folder)
    assert len(mine) >= 3 and run(project, name) == 0
    assert contents(folder).keys() == before.keys()
    assert {path.read_text() for path in mine} == {"mine"}


@pytest.mark.parametrize(
    ("name", "change"),
    [("train", {"account__count": 3}), ("compare", {"compare__methods": "kmeans"})],
)
def test_a_full_disk_loses_nothing_of_a_finished_folder(project, monkeypatch, capsys, name, change):
    before = contents(project.folder / name)
    fill_disk(monkeypatch, after=4)
    assert run(project, name, **change) == 2
    assert "Free some space" in capsys.readouterr().err
    assert before.items() <= contents(project.folder / name).items()


def test_a_finished_audit_needs_no_room_and_no_edit(project, monkeypatch):
    before = contents(project.folder / "audit")
    fill_disk(monkeypatch, after=0)
    monkeypatch.setattr(Network, "predict_edits", None)
    assert run(project, "audit") == 0
    hc.load_audit(project.folder / "audit").save(project.folder / "audit")
    assert contents(project.folder / "audit") == before


def test_a_deleted_file_of_an_audit_comes_back(project):
    before = contents(project.folder / "audit")
    (project.folder / "audit/tests.json").unlink()
    assert run(project, "audit") == 0
    assert contents(project.folder / "audit").keys() == before.keys()


@pytest.mark.parametrize("key", ["audit__budget", "audit__rows", "account__tokens"])
def test_other_settings_are_refused_until_the_audit_is_unfinished(project, capsys, key):
    folder, setting = project.folder / "audit", key.replace("__", ".")
    (folder / "tests.json").write_text("mine")
    before = contents(folder)
    assert run(project, "audit", **{key: 4000}) == 2
    refusal = capsys.readouterr().err
    assert [flag.partition("=")[0] for flag in named_flags(refusal)] == [f"--config.{setting}"]
    assert f"delete {folder / 'audit.json'}" in refusal and contents(folder) == before
    (folder / "audit.json").unlink()
    assert run(project, "audit", **{key: 4000}) == 0
    assert hc.load_audit(folder).settings.flat()[setting] == 4000
    assert (folder / "tests.json").read_text() == "mine"


def test_another_budget_or_word_list_is_another_audit(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    for budget, words in [(300, "good bad"), (301, "good bad"), (301, "good dull")]:
        write_csv("lists.csv", ["mine"], [[word] for word in words.split()])
        flags = project.flags(**SMALL | {"audit__budget": budget}, audit__word_lists="lists.csv")
        assert command("audit", *flags) == 0
    made = list(project.folder.glob("runs/audit-*"))
    assert sorted(command("audit", f"--workdir={folder}", *flags) for folder in made) == [0, 2, 2]
    assert "the file of audit.word_lists has changed" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "file"), [("train", "errors.csv"), ("compare", "results.md")])
def test_a_file_of_the_users_own_is_not_written_over(project, capsys, name, file):
    shutil.rmtree(folder := project.folder / name)
    folder.mkdir()
    (folder / file).write_text("mine")
    assert run(project, name) == 2
    assert f"already holds {file}" in capsys.readouterr().err
    assert contents(folder) == {folder / file: b"mine"}


def test_a_new_version_goes_beside_an_edited_file(tmp_path):
    folders.publish(tmp_path, {"a.csv": b"first", "b.csv": b"first", "c.csv": b"first"})
    for name in ("a.csv", "c.csv"):
        (tmp_path / name).write_text("mine")
    assert folders.edited(tmp_path) == ["a.csv", "c.csv"]
    folders.publish(tmp_path, {"a.csv": b"second", "b.csv": None, "c.csv": None})
    [beside] = tmp_path.glob("a.*.csv")
    found = {path.name: path.read_text() for path in tmp_path.glob("*.csv")}
    assert found == {"a.csv": "mine", beside.name: "second", "c.csv": "mine"}


def test_a_file_from_before_the_ledger_is_kept(tmp_path):
    (tmp_path / "a.json").write_text("1")
    folders.publish(tmp_path, {"a.json": b"2"})
    assert read_json(tmp_path / "a.json") == 2
    assert [read_json(path) for path in tmp_path.glob("earlier/a.*.json")] == [1]
