"""Keeps freed memory in the process."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # mallopt's parameters.
_KEPT_BYTES = 256 << 20


def keep_freed_memory() -> None:
    """Call it before any thread starts. It affects the whole process, so only commands do.

    XLA allocates its scratch space anew for each batch. By default glibc hands that back to the
    system every time, and faulting it in again takes over a third of an extraction on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)
        mallopt(_TRIM_THRESHOLD, 2 * _KEPT_BYTES)
