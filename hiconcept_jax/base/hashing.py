"""Content hashes of model files, remembered so that a large file is read only once."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hiconcept_jax.base.files import atomic_write

# File times are coarse: a file that changed this recently could change again unnoticed.
SETTLED_SECONDS = 2


def fingerprint(paths: Iterable[Path], cache_dir: Path | None, *facts: object) -> str:
    """A hash of the files' names and content, and of `facts`, but not of where the files lie."""
    return _hash([[(path.name, file_hash(path, cache_dir)) for path in paths], facts])


def remembered(cache_dir: Path | None, name: str, compute: Callable[[], Any]) -> Any:
    """Returns a JSON value, which is computed only once if there is a cache to keep it in."""
    if cache_dir and (cache_dir / name).is_file():
        return json.loads((cache_dir / name).read_bytes())
    text = json.dumps(compute())
    if cache_dir:
        with atomic_write(cache_dir / name) as file:
            file.write(text.encode())
    return json.loads(text)


def file_hash(path: Path, cache_dir: Path | None = None) -> str:
    status = path.stat()
    identity = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    memo = cache_dir and cache_dir / "file_hashes" / _hash(identity)
    if memo and memo.is_file():
        return memo.read_text()
    settled = time.time() - status.st_ctime > SETTLED_SECONDS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if memo and settled:
        with atomic_write(memo) as written:
            written.write(digest.encode())
    return digest


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
