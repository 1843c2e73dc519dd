"""What a command settles before it computes."""

import functools
import importlib.metadata
import importlib.util
import logging
import os
from types import SimpleNamespace

import jax
import pytest

from hiconcept_jax.app.settings import Settings
from hiconcept_jax.cli.process import start_jax

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.fixture
def log(monkeypatch, caplog):
    """A command that ran earlier has taken the package's log for itself."""
    monkeypatch.setattr(logging.getLogger("hiconcept_jax"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("hiconcept_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "hiconcept_jax")
    return caplog


@pytest.mark.parametrize(
    ("has_torch", "given", "expected"),
    [(True, None, "false"), (True, "true", "true"), (False, None, None)],
)
def test_jax_leaves_the_gpu_to_pytorch_too(monkeypatch, has_torch, given, expected):
    jax.devices()  # Starting JAX looks for modules too.
    monkeypatch.setattr(os, "environ", {PREALLOCATE: given} if given else {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: has_torch)
    start_jax(Settings())
    assert os.environ.get(PREALLOCATE) == expected


def test_two_cudas_get_a_warning(tmp_path, monkeypatch, log):
    places = []
    installed = functools.partial(importlib.metadata.distributions, path=places)
    monkeypatch.setattr(importlib.metadata, "distributions", installed)
    for version in (12, 13):
        (tmp_path / f"{version}/nvidia_cudnn_cu{version}-9.0.dist-info").mkdir(parents=True)
        places.append(str(tmp_path / str(version)))
        start_jax(Settings())
        assert ("CUDA 12 and of CUDA 13" in log.text) == (len(places) == 2)


@pytest.mark.parametrize(
    ("gpus", "given", "expected"),
    [(0, "2", "cpu"), (4, "all", "cuda"), (4, "2", "cuda:2"), (1, "2", "cuda:0")],
)
def test_pytorch_takes_the_gpu_that_jax_gave_the_task(monkeypatch, gpus, given, expected):
    torch = pytest.importorskip("torch")
    from hiconcept_jax.networks.pytorch.pretrained import own_device

    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    before = jax.config.values["jax_cuda_visible_devices"]
    jax.config.update("jax_cuda_visible_devices", given)  # As jax.distributed.initialize does.
    try:
        assert own_device() == expected
    finally:
        jax.config.update("jax_cuda_visible_devices", before)


def test_a_job_names_its_devices(monkeypatch, log):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(device_kind="NVIDIA L4")])
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    start_jax(Settings())
    assert "Computing on 2 × NVIDIA L4" in log.text
