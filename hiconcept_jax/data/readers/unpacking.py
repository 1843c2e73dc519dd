"""Opens a plain file, a gzip file or a pipe as bytes that can be read more than once."""

import contextlib
import errno
import gzip
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.readers import limits

BLOCK_BYTES = 1 << 20
# How the libraries report a damaged file. XML errors are SyntaxErrors, and a zip member that
# seems encrypted is a RuntimeError.
DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, SyntaxError, RuntimeError),
    *(AttributeError, OverflowError, zipfile.BadZipFile, zlib.error),
)


@contextlib.contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except DAMAGE as error:
        require(
            getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT),
            f"There is no room in {tempfile.gettempdir()} for a working copy of {path}. Free "
            "some space, or set TMPDIR to another folder.",
        )
        raise UserError(f"Can't read {path}: {error}. Check the file, or save it again.") from error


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
