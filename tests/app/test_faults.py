"""Nothing finished is lost, and nothing half-written is trusted."""

import concurrent.futures
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.app import training
from hiconcept_jax.app.directory import saved_settings
from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.workload import open_workload
from hiconcept_jax.base import files
from tests.support.runs import Project, approx_json, command, random_texts, read_json

# Runs a command, and dies just before the first file or folder with the given ending gets its name.
KILLED = """
import os, signal, sys
from hiconcept_jax import cli

def dying(rename):
    def checked(source, target, **options):
        if os.fspath(target).endswith(ending):
            os.kill(os.getpid(), signal.SIGKILL)
        return rename(source, target, **options)
    return checked

os.replace, os.rename = dying(os.replace), dying(os.rename)
ending = sys.argv.pop(1)
cli.main()
"""
RESULTS = ("metrics.json", "concepts.json", "losses.json")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("faults"))
    assert project.train() == 0
    return project


def kill_before(ending, *arguments):
    assert subprocess.call([sys.executable, "-c", KILLED, ending, *arguments]) == -signal.SIGKILL


def assert_finishes_as_if_undisturbed(project, name, **overrides):
    assert project.train(name, **overrides) == 0
    for result in RESULTS:
        assert read_json(project.folder / name / result) == approx_json(
            read_json(project.folder / "run" / result)
        )


def test_kill_9_while_storing_checkpointing_and_reporting(project):
    cache = project.folder / "killed_cache"
    flags = [f"--workdir={project.folder / 'killed'}", *project.flags(cache_dir=cache)]
    for ending in (".index.npz", "impact/200", "predictions.csv"):
        kill_before(ending, "train", *flags)
    # The account's pass and extraction round differently, and a fit's thresholds magnify that.
    assert project.train("killed", cache_dir=cache) == project.train("calm", cache_dir=cache) == 0
    for result in RESULTS:
        killed, calm = (read_json(project.folder / run / result) for run in ("killed", "calm"))
        assert killed == approx_json(calm)
    first, second = (
        extract(open_workload(saved_settings(project.folder / "run")), folder).reading.probabilities
        for folder in (project.folder / "cache", cache)
    )
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert len(list(cache.glob("stores/*/shard-*"))) == 3, "the first attempt's files are gone"


@pytest.mark.parametrize("missing", ["predictions.csv", "report.html", "metrics.json"])
def test_a_run_that_stopped_before_its_last_file_is_unfinished(
    project, monkeypatch, capsys, missing
):
    write, name = files.atomic_write, f"without_{missing}"

    def stopping(path):
        if path.name == missing:
            raise KeyboardInterrupt
        return write(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "atomic_write", stopping)
        assert project.train(name, concepts__method="pca") == 130
    run = project.folder / name
    for arguments in (
        ("verify", f"--workdir={run}"),
        ("explain", f"--workdir={run}", "--text=good"),
        ("study", f"--workdir={run}_study", f"--conditions={run}"),
    ):
        assert command(*arguments) == 2
        assert "is unfinished" in capsys.readouterr().err


def test_a_run_is_unfinished_while_it_is_written_again_and_keeps_its_fit(project, monkeypatch):
    run = shutil.copytree(project.folder / "run", project.folder / "again")
    flags = project.flags(account__count=3)
    kill_before("again/account.json", "train", f"--workdir={run}", *flags)
    with pytest.raises(hc.UserError, match="is unfinished"):
        hc.load_run(run)
    monkeypatch.delattr(training, "fit")
    assert project.train("again", account__count=3) == 0
    assert len(hc.load_run(run).account.concepts) == 3


def test_kill_9_while_saving_a_classifier(project, capsys):
    flags = project.flags(finetune__epochs=2)
    killed, whole = project.folder / "tuned_killed", project.folder / "tuned"
    kill_before("killed/model.safetensors", "finetune", f"--workdir={killed}", *flags)
    assert project.train("on_half_a_model", model__name=killed) == 2
    assert [command("finetune", f"--workdir={f}", *flags) for f in (killed, whole)] == [0, 0]
    assert (killed / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert not list(killed.rglob("*.partial"))


def test_kill_9_in_a_comparison_keeps_its_cells(project, monkeypatch):
    flags = project.flags(compare__methods="hiconcept", compare__seeds="0")
    flags.append(f"--workdir={project.folder / 'table'}")
    kill_before("comparison.json", "compare", *flags)
    monkeypatch.delattr(training, "fit")
    assert command("compare", *flags) == 0
    [cell] = read_json(project.folder / "table/comparison.json")["cells"]
    assert cell["metrics"]["cace"] == read_json(project.folder / "run/metrics.json")["cace"]


def test_kill_9_in_verify_keeps_the_run_and_the_earlier_verdicts(project):
    run = shutil.copytree(project.folder / "run", project.folder / "verified")
    flags = [f"--workdir={run}", "--config.verify.seeds=0", "--config.verify.candidates=0"]
    assert command("verify", *flags) == 0
    before = {path: path.read_bytes() for path in run.glob("[!.]*.*")}
    kill_before("verify.json", "verify", *flags, "--words=good")
    assert {path: path.read_bytes() for path in before} == before
    assert command("verify", *flags, "--words=good") == 0


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), 2, "Free some space"),
        (KeyboardInterrupt, 130, "resume"),
    ],
)
def test_a_full_disk_or_ctrl_c(project, monkeypatch, capsys, fault, status, message):
    writes = iter(range(4))

    def failing_sync(_):
        if next(writes, None) is None:
            raise fault

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing_sync)
        assert project.train(f"stopped{status}") == status
    assert message in capsys.readouterr().err
    assert not list((project.folder / f"stopped{status}").rglob("*.partial"))
    assert_finishes_as_if_undisturbed(project, f"stopped{status}")


def test_jaxs_64_bit_mode_changes_no_result(project):
    model, texts = project.folder / "model", random_texts(150)
    small = {"account.count": 2, "account.tokens": 600, "audit.budget": 2000}
    small |= {"concepts.count": 4, "concepts.steps": 400, "concepts.causal_weight": 4}

    def results():
        run = hc.run_concepts(model, texts, overrides=small)
        audit = hc.run_audit(model, texts, overrides=small)
        checks = hc.run_checks(model, texts, [hc.edits.insert("good")])
        found = run.explain(texts[0]), audit.explain(texts[0]), checks
        return [json.loads(one.to_json()) for one in found]

    expected = results()
    jax.config.update("jax_enable_x64", True)
    try:
        assert results() == approx_json(expected)
        assert_finishes_as_if_undisturbed(project, "wide")
    finally:
        jax.config.update("jax_enable_x64", False)


def test_a_second_job_is_kept_out_of_a_workdir(project, capsys):
    with files.locked(project.folder / "run", wait=False):
        assert project.train() == 2
    assert "Another job" in capsys.readouterr().err


def test_two_jobs_on_one_cache_extract_once(project, monkeypatch):
    both_found_it_empty, locked = threading.Barrier(2, timeout=60), files.locked

    def together(folder, wait):
        both_found_it_empty.wait()
        return locked(folder, wait=wait)

    monkeypatch.setattr(files, "locked", together)
    settings = saved_settings(project.folder / "run")
    workload, cache = open_workload(settings), project.folder / "shared_cache"
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert all(one.store.complete for one in pool.map(extract, [workload] * 2, [cache] * 2))
    assert len(list(project.folder.glob("shared_cache/stores/*/*.index.npz"))) == 1


def test_a_truncated_final_checkpoint_is_refused_and_then_rebuilt(project, capsys):
    assert project.train("damaged") == 0
    for path in (project.folder / "damaged/checkpoints/concepts").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:5])
    assert command("explain", f"--workdir={project.folder / 'damaged'}", "--text=good") == 2
    assert "Run train again" in capsys.readouterr().err
    assert_finishes_as_if_undisturbed(project, "damaged")
    assert command("explain", f"--workdir={project.folder / 'damaged'}", "--text=good") == 0


@pytest.mark.parametrize(
    "pattern",
    [
        "run/settings.json",
        "run/checkpoints/concepts/_CHECKPOINT_METADATA",
        "cache/*/*/manifest.json",
    ],
)
def test_a_file_from_a_newer_version_is_refused(project, tmp_path, capsys, pattern):
    copy = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    [path] = copy.folder.glob(pattern)
    path.write_text(path.read_text().replace('"format_version": 2', '"format_version": 99'))
    assert copy.train() == 2
    assert "Upgrade hiconcept_jax" in capsys.readouterr().err


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_never_unpickles_or_builds_a_named_class(project, tmp_path, capsys):
    copy = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    run, pickled = copy.folder / "run", np.array([Marker(tmp_path / "unpickled")])
    [values] = copy.folder.glob("cache/stores/*/*.values.npy")
    np.save(values, pickled)
    np.savez(run / "removals.npz", intact=pickled, removed=pickled)
    assert command("verify", f"--workdir={run}", f"--config.cache_dir={copy.folder}/cache") == 2
    assert "removals.npz cannot be read" in capsys.readouterr().err
    assert not values.exists(), "the shard counted as damaged, and was extracted again"
    assert not (tmp_path / "unpickled").exists()

    metadata = run / "checkpoints/concepts/_CHECKPOINT_METADATA"
    metadata.write_text(metadata.read_text().replace("ContextBottleneck", "pathlib.Path"))
    assert command("explain", f"--workdir={run}", "--text=good") == 2
    assert "unknown pathlib.Path" in capsys.readouterr().err
