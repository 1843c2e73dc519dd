"""Settings of the whole process: the allocator, JAX's hosts and its cache."""

import atexit
import ctypes
import gc
import importlib.metadata
import importlib.util
import logging
import os
import platform

from hiconcept_jax.app.settings import HostSettings, Settings
from hiconcept_jax.base.errors import local_path, require

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # mallopt's parameters.
_KEPT_BYTES = 256 << 20
_FEW_CORES = 4
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

logger = logging.getLogger(__name__)


def keep_freed_memory() -> None:
    """Keeps freed memory in the process. Call it before any thread starts.

    XLA allocates its scratch space anew for each batch. By default glibc hands that back to the
    system every time, and faulting it in again takes over a third of an extraction on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # With one arena, one thread's freed memory serves all. Many cores would queue for it.
        if len(os.sched_getaffinity(0)) <= _FEW_CORES:
            mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)
        mallopt(_TRIM_THRESHOLD, 2 * _KEPT_BYTES)


def return_freed_memory() -> None:
    """Hands back what was kept, between stages whose arrays would not fit each other's gaps."""
    if platform.libc_ver()[0] == "glibc":
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)


def collect_seldom() -> None:
    """Spares the garbage collector's walks over the million objects that the imports make."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def start_jax(settings: Settings) -> None:
    """Joins the hosts, turns on the cache of compiled programs, and names the devices."""
    import jax

    from hiconcept_jax.base.files import require_shared

    cache = local_path("cache_dir", settings.cache)
    if importlib.util.find_spec("torch"):
        # JAX would take 75% of the GPU now, before it is known whether the adapter needs it.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_enable_x64", False)  # JAX_ENABLE_X64 is meant for other programs.
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Only a debugger reads them.
    _warn_of_two_cudas()
    if settings.hosts.join and not jax.distributed.is_initialized():
        _join_hosts(settings.hosts)
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    count, kind = jax.device_count(), jax.local_devices()[0].device_kind
    logger.info("Computing on %s", kind if count == 1 else f"{count} × {kind}")
    require_shared(cache)


def _warn_of_two_cudas() -> None:
    if all(any(importlib.metadata.distributions(name=f"nvidia-cudnn-cu{n}")) for n in (12, 13)):
        logger.warning(
            "The libraries of CUDA 12 and of CUDA 13 are both installed, and overwrite each other. "
            "In a new environment, install the cuda extra, or else cuda12 with 'torch<2.11'."
        )


def _join_hosts(hosts: HostSettings) -> None:
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    if hosts.coordinator:
        index = hosts.index if hosts.index >= 0 else int(os.environ.get("JOB_COMPLETION_INDEX", -1))
        require(0 <= index < hosts.count, f"hosts.index must be from 0 to {hosts.count - 1}.")
        loopback = hosts.coordinator.startswith(("127.", "localhost:"))
        jax.distributed.initialize(
            hosts.coordinator,
            hosts.count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=hosts.coordinator if loopback else None,
        )
    else:
        jax.distributed.initialize()
    logger.info("Host %d of %d", jax.process_index(), jax.process_count())
