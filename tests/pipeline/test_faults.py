"""Nothing finished is lost, and nothing half-written is trusted."""

import concurrent.futures
import errno
import os
import signal
import subprocess
import sys

import pytest

from hiconcept_jax.storage import files
from tests.support.runs import Project, command, read_json

# Runs train, and dies just before the first file or folder with the given ending gets its name.
KILLED = """
import os, signal, sys
from hiconcept_jax import train

def dying(rename):
    def checked(source, target, **options):
        if os.fspath(target).endswith(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return rename(source, target, **options)
    return checked

os.replace, os.rename = dying(os.replace), dying(os.rename)
train.main(sys.argv[2:])
"""
RESULTS = ("metrics.json", "concepts.json", "losses.json")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("faults"))
    assert project.train() == 0
    return project


def assert_finishes_as_if_undisturbed(project, name, **overrides):
    assert project.train(name, **overrides) == 0
    for result in RESULTS:
        assert read_json(project.folder / name / result) == read_json(
            project.folder / "run" / result
        )


def test_kill_9_while_storing_checkpointing_and_reporting(project):
    cache = project.folder / "killed_cache"
    flags = [f"--workdir={project.folder / 'killed'}", *project.flags(cache_dir=cache)]
    for ending in (".index.npz", "impact/200", "predictions.csv"):
        assert subprocess.call([sys.executable, "-c", KILLED, ending, *flags]) == -signal.SIGKILL
    assert_finishes_as_if_undisturbed(project, "killed", cache_dir=cache)
    assert len(list(cache.glob("stores/*/shard-*"))) == 3, "the first attempt's files are gone"


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), 2, "Free some space"),
        (KeyboardInterrupt, 130, "resume"),
    ],
)
def test_a_full_disk_or_ctrl_c(project, monkeypatch, capsys, fault, status, message):
    writes = iter(range(3))

    def failing_sync(_):
        if next(writes, None) is None:
            raise fault

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing_sync)
        assert project.train(f"stopped{status}") == status
    assert message in capsys.readouterr().err
    assert not list((project.folder / f"stopped{status}").glob("*.partial"))
    assert_finishes_as_if_undisturbed(project, f"stopped{status}")


def test_a_second_job_is_kept_out_of_a_workdir(project, capsys):
    with files.locked(project.folder / "run", wait=False):
        assert project.train() == 2
    assert "Another job" in capsys.readouterr().err


def test_two_jobs_on_one_cache_extract_once(project):
    flags = project.flags(cache_dir=project.folder / "shared_cache")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: command("extract", *flags), range(2))) == [0, 0]
    assert len(list(project.folder.glob("shared_cache/stores/*/*.index.npz"))) == 1


def test_a_truncated_final_checkpoint_is_refused_and_then_rebuilt(project, capsys):
    assert project.train("damaged") == 0
    for path in (project.folder / "damaged/checkpoints/concepts").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:5])
    assert command("explain", f"--workdir={project.folder / 'damaged'}", "--text=good") == 2
    assert "Run train again" in capsys.readouterr().err
    assert_finishes_as_if_undisturbed(project, "damaged")
    assert command("explain", f"--workdir={project.folder / 'damaged'}", "--text=good") == 0


def test_a_run_from_a_newer_version_is_refused(project, tmp_path, capsys):
    (tmp_path / "settings.json").write_text('{"format_version": 99}')
    assert command("train", f"--workdir={tmp_path}", *project.flags()) == 2
    assert "Upgrade hiconcept_jax" in capsys.readouterr().err
