"""How much memory a device has, and how much a computation needs of it."""

import os
from collections.abc import Callable
from pathlib import Path

import jax

from hiconcept_jax.core.compiling import first_program


def device_bytes() -> int | None:
    """Returns an accelerator's memory, or the host's within any container limit."""
    if limit := _statistics().get("bytes_limit"):
        return limit
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    allowed = container.read_text().strip() if container.is_file() else ""
    return min(total, int(allowed)) if allowed.isdecimal() else total


def free_bytes() -> int | None:
    """Returns what JAX can still allocate on an accelerator. A CPU keeps no such account."""
    found = _statistics()
    return found["bytes_limit"] - found.get("bytes_in_use", 0) if found.get("bytes_limit") else None


def working_bytes(compute: Callable[[], object]) -> int:
    """Returns the scratch and the results of the first program of `compute`, without running it."""
    program = first_program(compute)
    found = program and program.memory_analysis()
    return found.temp_size_in_bytes + found.output_size_in_bytes if found else 0


def in_words(byte_count: float) -> str:
    """Returns a size as it stands in a message."""
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def _statistics() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats() or {}
