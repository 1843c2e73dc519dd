"""Refuses an extraction that cannot fit, before it starts."""

import logging
import os
import shutil
from pathlib import Path

import jax

from hiconcept_jax.core.errors import require

_WORKING_BYTES = 500e6  # The runtime, a batch and a shard.

logger = logging.getLogger(__name__)


def require_disk(folder: Path, positions: int, width: int) -> None:
    needed, free = positions * (4 * width + 8), shutil.disk_usage(folder).free
    if needed >= 1e8:
        logger.info("The store needs about %s more", _size(needed))
    require(
        needed <= free,
        f"The activations need about {_size(needed)}, but {folder} has {_size(free)} free. Move "
        "cache_dir, or lower data.max_rows or model.max_length.",
    )


def require_memory(weight_bytes_per_device: float) -> None:
    needed, available = weight_bytes_per_device + _WORKING_BYTES, _device_memory()
    require(
        available is None or needed <= available,
        f"The model needs about {_size(needed)} on each device, which has {_size(available or 0)}. "
        "Use model.dtype=bfloat16, more devices or a smaller model.",
    )


def _device_memory() -> int | None:
    """An accelerator's memory, or the host's within any container limit."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    allowed = container.read_text().strip() if container.is_file() else ""
    return min(total, int(allowed)) if allowed.isdecimal() else total


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
