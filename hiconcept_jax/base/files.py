"""Files that are whole or absent, versioned JSON, and locks."""

import contextlib
import hashlib
import json
import logging
import os
import secrets
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import filelock
import msgspec

from hiconcept_jax.base import hosts
from hiconcept_jax.base.errors import UserError, require

FORMAT_VERSION = 2
Record = TypeVar("Record")

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """The file appears under its name only once it is complete and on the disk."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def once(action: Callable[[], object]) -> None:
    """Changes a folder that all hosts share: one host acts, while none of them reads."""
    hosts.wait()
    try:
        if hosts.is_leader():
            action()
    except Exception:
        hosts.largest(1)  # The others would wait for ever.
        raise
    require(not hosts.largest(0), "Host 0 could not write. Its log has the cause.")


def require_shared(folder: Path) -> None:
    """Makes the folder, and requires every host to see a file that host 0 puts there."""
    if hosts.count() == 1:
        return
    folder.mkdir(parents=True, exist_ok=True)
    # A new name each time, since a network file system remembers that a name was absent.
    probe = folder / f".shared-{hosts.largest(secrets.randbits(31))}"
    once(probe.touch)
    blind = hosts.largest(0 if probe.exists() else hosts.index())
    remove(probe)
    require(
        not blind,
        f"Host {blind} does not see what host 0 writes in {folder}. With several hosts, put "
        "cache_dir and --workdir on a file system that all of them share, such as NFS.",
    )


def write_bytes(path: Path, content: bytes | Iterable[bytes]) -> None:
    def write() -> None:
        with atomic_write(path) as file:
            file.writelines([content] if isinstance(content, bytes) else content)

    once(write)


def remove(*paths: Path) -> None:
    def delete() -> None:
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    once(delete)


def json_text(fields: dict[str, Any]) -> str:
    document = {"format_version": FORMAT_VERSION, **fields}
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)


def json_bytes(record: Any) -> bytes:
    """Returns the file of a dataclass or a dictionary."""
    return (json_text(fields_of(record)) + "\n").encode(errors="replace")


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or use a new folder.") from error
    require_known_version(document, path)
    return document


def fields_of(record: Any) -> dict[str, Any]:
    """Returns a dataclass as JSON values. A field that is `UNSET` is left out."""
    return msgspec.to_builtins(record, enc_hook=lambda number: number.item())


def write_record(path: Path, record: Any) -> None:
    write_bytes(path, json_bytes(record))


def read_record(
    path: Path, kind: type[Record], migrate: Callable[[dict[str, Any]], Any] = dict
) -> Record:
    try:
        return msgspec.convert(migrate(read_json(path)), kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or use a new folder.") from error


def require_known_version(document: Any, path: Path) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if version is None:
        raise UserError(f"{path} was not written by hiconcept_jax. Use another folder.")
    require(
        isinstance(version, int),
        f"The format_version of {path} must be a whole number such as {FORMAT_VERSION}, "
        f"without a point or quotes. It is {version!r}.",
    )
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this hiconcept_jax reads up to "
        f"{FORMAT_VERSION}. Upgrade hiconcept_jax.",
    )


def digest(*parts: Any) -> str:
    """A hash of JSON values. A list is hashed item by item, so that it is never copied whole."""
    state = hashlib.sha256()
    for part in parts:
        listed = isinstance(part, Sequence) and not isinstance(part, str | tuple)
        for item in part if listed else [part]:
            state.update(json.dumps(item, sort_keys=True).encode() + b",")
        state.update(b";")
    return state.hexdigest()


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """One writer for a folder. The system frees the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    require_shared(folder)
    lock = filelock.FileLock(folder / ".lock")

    def acquire() -> None:
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            require(wait, f"Another job is using {folder}. Wait, or choose another --workdir.")
            logger.info("Waiting for another job that is writing %s", folder)
            lock.acquire()
        for leftover in folder.glob(f"*.{'[0-9a-f]' * 32}.partial"):  # Of a killed writer.
            leftover.unlink(missing_ok=True)

    once(acquire)
    try:
        yield
    finally:
        lock.release()
