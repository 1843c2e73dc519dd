"""Sets JAX up for a job: its hosts, and its cache of compiled programs."""

import logging
import os

import jax

from hiconcept_jax.core.errors import require
from hiconcept_jax.pipeline.settings import Settings

logger = logging.getLogger(__name__)


def start(settings: Settings) -> None:
    """Call it before JAX computes anything. A second call does nothing."""
    if settings.hosts.join and not jax.distributed.is_initialized():
        _join_hosts(settings)
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(settings.cache / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _join_hosts(settings: Settings) -> None:
    hosts = settings.hosts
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
    logger.info(
        "Host %d of %d, with %d devices in all",
        *(jax.process_index(), jax.process_count(), jax.device_count()),
    )
