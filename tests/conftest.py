import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

QUICK_COMPILING = "--xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"

# The same few examples on every run, so that a failure is never luck. Compilation makes any
# deadline meaningless. For a deeper search: tests/run.sh --hypothesis-profile=thorough
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False
)
settings.load_profile("quick")


def pytest_configure(config):
    """Compiling is most of the tests' time, so all processes of a run share their programs."""
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # The models are tiny.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # pytest's stacks are deep.
    os.environ["HICONCEPT_ENCODER"] = "none"  # Only the tests of the encoder download one.
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Waiting threads spin, on another worker's core.
    if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a dropped flag.
        os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
    gc.set_threshold(100_000)  # Tracing makes many objects, and each full collection sees them all.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests, and the commands that they start, out of the user's activation cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HICONCEPT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled program takes memory maps, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        import jax

        jax.clear_caches()
