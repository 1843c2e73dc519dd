"""Opens a plain file, a gzip file or a pipe as bytes that can be read more than once."""

import contextlib
import gzip
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from hiconcept_jax.data import limits

BLOCK_BYTES = 1 << 20


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    """The content, and the size that it has on the disk."""
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if not path.is_file():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            while block := pipe.read(BLOCK_BYTES):
                file.write(block)
                limits.check_unpacked(path, file.tell())
        size = file.seek(0, os.SEEK_END)
        limits.check_size(path, size=size)
        if first_bytes(file, 2) == b"\x1f\x8b":
            file = stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
            # Seeking discards what it unpacks, so a file past the limit costs little memory.
            limits.check_unpacked(path, file.seek(limits.unpacked_limit(size) + 1), size)
        yield file, size


def first_bytes(file: IO[bytes], count: int) -> bytes:
    """Leaves the file at its start."""
    file.seek(0)
    start = file.read(count)
    file.seek(0)
    return start


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while block := file.read(BLOCK_BYTES):
        yield block
