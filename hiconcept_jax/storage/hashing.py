"""Content hashes of model files, remembered so that a large file is read only once."""

import hashlib
import json
import time
from collections.abc import Iterable
from pathlib import Path

from hiconcept_jax.storage.files import atomic_write

# File times are coarse: a file that changed this recently could change again unnoticed.
SETTLED_SECONDS = 2


def fingerprint(paths: Iterable[Path], cache_dir: Path, *facts: object) -> str:
    """A hash of the files' names and content, and of `facts`, but not of where the files lie."""
    return _hash([[(path.name, _file_hash(path, cache_dir)) for path in paths], facts])


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(text.encode())


def _file_hash(path: Path, cache_dir: Path) -> str:
    status = path.stat()
    identity = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = cache_dir / "file_hashes" / _hash(identity)
    if memo.is_file():
        return memo.read_text()
    settled = time.time() - status.st_ctime > SETTLED_SECONDS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        write_atomically(memo, digest)
    return digest


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
