"""Several devices and several hosts give one device's results, and SIGTERM loses nothing."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from hiconcept_jax.app import extraction, monitors
from hiconcept_jax.core import memory
from hiconcept_jax.networks import forward
from tests.support.runs import Project, command, read_csv, read_json

# A preset of this kind fine-tunes first, so one command covers every stage.
JOB = {
    "model__name": "",
    "concepts__steps": 40,
    "concepts__batch_size": 32,
    "concepts__causal_weight": -1,
    "concepts__head_share": 0.95,
    "scores__shapley_masks": 0,
}
JOB |= {"finetune__epochs": 1, "finetune__learning_rate": 1e-3, "finetune__dropout": 0}


def job(project, name):
    return JOB | {
        "finetune__base": project.folder / "model",
        "cache_dir": project.folder / f"{name}_cache",
    }


def start(project, name, devices, stderr=None, **overrides):
    flags = [f"--workdir={project.folder / name}", *project.flags(**job(project, name) | overrides)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, "-m", "hiconcept_jax.train", *flags], env=environment, stderr=stderr
    )


def finish(*processes, status=0):
    try:
        assert [process.wait(240) for process in processes] == [status] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("scale"), rows=300)
    assert project.train("one", **job(project, "one")) == 0
    return project


def assert_as_on_one_device(project, name):
    def results(run):
        [weights] = (project.folder / f"{run}_cache").glob("classifiers/*/model.safetensors")
        rows = read_csv(project.folder / run / "predictions.csv")
        metrics = read_json(project.folder / run / "metrics.json")
        return (
            load_file(weights)["classifier.weight"],
            [float(row["p_positive"]) for row in rows],
            [*metrics["concept_cace"], metrics["erasure"], metrics["explained_variance"]],
        )

    for got, expected in zip(results(name), results("one"), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-2, atol=5e-5)


def test_four_devices(project):
    finish(start(project, "four", devices=4))
    assert_as_on_one_device(project, "four")


def two_hosts():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = {"hosts__join": True, "hosts__coordinator": address, "hosts__count": 2}
    return [hosts | {"hosts__index": index} for index in (0, 1)]


@pytest.mark.parametrize("unshared", ["cache", "run"])
def test_hosts_that_share_no_folder_are_refused_before_any_work(project, tmp_path, unshared):
    def host(index, settings, log):
        cache, run = (tmp_path / f"{n}{index if n == unshared else ''}" for n in ("cache", "run"))
        given = {"model__name": project.folder / "model", "finetune__base": "", "cache_dir": cache}
        return start(project, run, 1, log, **given, **settings)

    with (tmp_path / "log").open("ab") as log:
        finish(*(host(*numbered, log) for numbered in enumerate(two_hosts())), status=2)
    said = (tmp_path / "log").read_text("utf-8")
    assert said.count(f"Host 1 does not see what host 0 writes in {tmp_path / unshared}") == 2
    assert "Extracting" not in said and not list(tmp_path.rglob(".shared-*"))


def test_two_hosts_on_loopback(project):
    finish(*(start(project, "two", 1, **host) for host in two_hosts()))
    assert_as_on_one_device(project, "two")

    # It resumes on another number of devices, here from its first phase alone.
    shutil.rmtree(project.folder / "two/checkpoints/impact")
    (project.folder / "two/metrics.json").unlink()
    assert project.train("two", **job(project, "two")) == 0
    assert_as_on_one_device(project, "two")


def test_sigterm_keeps_the_extracted_rows_and_the_fitted_steps(project, monkeypatch, capsys):
    batches, update = forward.run_batches, monitors.ProgressMonitor.update

    done = []

    def signalled_batches(*arguments):
        for number, shard in enumerate(batches(*arguments)):
            if number == 1:
                signal.raise_signal(signal.SIGTERM)
            done.extend(shard.rows)
            yield shard

    def signalled_update(self, state):
        signal.raise_signal(signal.SIGTERM)
        update(self, state)

    with monkeypatch.context() as patch:
        patch.setattr(forward, "run_batches", signalled_batches)
        # The later attempts have another batch size, which is no reason to start again.
        assert project.train("stopped", account__tokens=0, model__batch_tokens=256) == 143
    with monkeypatch.context() as patch:
        patch.setattr(monitors.ProgressMonitor, "update", signalled_update)
        assert project.train("stopped", account__tokens=0) == 143
    assert project.train("stopped", account__tokens=0) == 0
    log = capsys.readouterr().err
    assert 0 < len(done) < 100 and f"Extracting {300 - len(done)} texts" in log
    assert "Resuming reconstruction at step 1 " in log


@pytest.mark.parametrize("lack", ["disk", "memory"])
def test_a_job_that_cannot_fit_is_refused_before_extraction(project, monkeypatch, capsys, lack):
    if lack == "disk":
        usage = shutil.disk_usage(".")._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    else:
        monkeypatch.setattr(memory, "device_bytes", lambda: 10**8)
    assert command("extract", *project.flags(cache_dir=project.folder / lack)) == 2
    assert {"disk": "free", "memory": "on each device"}[lack] in capsys.readouterr().err
    assert not list((project.folder / lack).rglob("shard-*"))


def test_running_out_of_memory_anywhere_ends_with_advice(project, monkeypatch, capsys):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate 5GiB")

    monkeypatch.setattr(extraction, "extract", exhausted)
    assert command("extract", *project.flags()) == 2
    assert "5GiB). Lower model.max_length" in capsys.readouterr().err
