"""How every command owns its folder. See docs/formats.md.

A job `claim`s a folder, keeps what it needs to resume in `checkpoints/`, and `publish`es its
results. A ledger holds the hash of each published file, and so tells which were edited since.
"""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hiconcept_jax.base import files, hashing
from hiconcept_jax.base.errors import UserError, require

CHECKPOINTS = "checkpoints"
_LEDGER, _STAGED, _EARLIER = ".written.json", ".staged", "earlier"
Contents = Mapping[str, bytes | Iterable[bytes] | None]  # By file name. None removes the file.

logger = logging.getLogger(__name__)


class Owner(NamedTuple):
    """A job, as its folder knows it."""

    file: str  # The name of the file that says which job this is.
    record: object  # What that file holds while the job is unfinished.
    require_same: Callable[[Path], object]  # Refuses that file if another job wrote it.
    results: Sequence[str]  # Names or patterns of its other files. The last marks it as finished.
    flag: str = "--workdir"


def require_own(folder: Path, owner: Owner) -> bool:
    """Refuses a folder that holds another job or files in the way. Says if this job began there."""
    if (folder / owner.file).exists():
        owner.require_same(folder / owner.file)
        return True
    found = {path.name for pattern in owner.results for path in folder.glob(pattern)}
    taken = ", ".join(sorted(name for name in found if not name.startswith("."))[:8])
    require(not taken, f"{folder} already holds {taken}. Choose another {owner.flag}.")
    return False


@contextlib.contextmanager
def claim(folder: Path, owner: Owner, wait: bool = False) -> Iterator[None]:
    """Holds `folder` for this job, or refuses without touching it."""
    require_own(folder, owner)
    with held(folder, wait):
        fresh, marker = not require_own(folder, owner), folder / owner.results[-1]
        if fresh or not marker.exists():
            publish(folder, {owner.file: files.json_bytes(owner.record)})
        try:
            yield
        except UserError:
            # The fix is a change of settings, and this attempt must not stand in its way.
            if fresh and not marker.exists():
                files.remove(folder / CHECKPOINTS, folder / owner.file)
            raise


@contextlib.contextmanager
def held(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other jobs out, and completes what a killed job was publishing."""
    with files.locked(folder, wait=wait):
        files.once(lambda: _settle(folder))
        yield


def publish(folder: Path, contents: Contents) -> None:
    """Puts files in a held folder, in order. No file moves until all of them are on the disk."""
    staged = folder / _STAGED

    def write() -> None:
        try:
            for name, content in contents.items():
                if content is not None:
                    with files.atomic_write(staged / name) as file:
                        file.writelines([content] if isinstance(content, bytes) else content)
            ledger = {name: old for name, old in _ledger(folder).items() if name not in contents}
            ledger |= {name: _hash(staged / name) for name in contents}
            with files.atomic_write(staged / _LEDGER) as file:
                file.write(files.json_bytes({"files": ledger}))
        finally:
            _settle(folder)

    files.once(write)


def has_published(folder: Path, *names: str) -> bool:
    """Whether those files are there, and belong together with the folder's others."""
    moving = (folder / _STAGED / _LEDGER).exists()
    return not moving and all((folder / name).exists() for name in names)


def is_whole(folder: Path, *names: str) -> bool:
    """Whether those files are there, and so is every other that was published."""
    return has_published(folder, *names, *(n for n, known in _ledger(folder).items() if known))


def edited(folder: Path) -> list[str]:
    """Returns the names of the files that were changed after they were published."""
    ledger = _ledger(folder)
    return [name for name in ledger if _hash(folder / name) not in ("", ledger[name])]


def set_aside(path: Path) -> None:
    """Makes room for a new version of a file, and keeps this one."""
    kept = path.parent / _EARLIER / f"{path.stem}.{_hash(path)[:8]}{path.suffix}"
    kept.parent.mkdir(exist_ok=True)
    path.replace(kept)
    logger.info("The earlier %s is now %s", path.name, kept)


def _hash(path: Path) -> str:
    return hashing.file_hash(path) if path.exists() else ""


def _ledger(folder: Path) -> dict[str, str]:
    path = folder / _LEDGER
    ledger = files.read_json(path)["files"] if path.exists() else {}
    # A folder may be someone else's, and its ledger must not reach out of it.
    inside = (name for name in ledger if not (Path(name).anchor or ".." in Path(name).parts))
    return {name: ledger[name] for name in inside}


def _settle(folder: Path) -> None:
    """Moves the staged files into place if their ledger says that all are there, or drops them."""
    staged = folder / _STAGED
    if (staged / _LEDGER).exists():
        before = _ledger(folder)
        for name, new in _ledger(staged).items():
            if (staged / name).exists() or not new:
                _place(staged / name, folder / name, before.get(name), new)
        (staged / _LEDGER).replace(folder / _LEDGER)
    shutil.rmtree(staged, ignore_errors=True)


def _place(source: Path, target: Path, published: str | None, new: str) -> None:
    """`published` and `new` are hashes of the target: as it was last written, and as it will be."""
    if (found := _hash(target)) == new:
        return
    if found and published is None:  # Format 1 had no ledger, so this file may have been edited.
        set_aside(target)
    elif found and found != published:
        beside = target.with_stem(f"{target.stem}.{new[:8]}")
        if new in ("", published) or beside.exists():
            return
        logger.warning("%s was edited, so it stays. The new version is %s.", target, beside.name)
        target = beside
    target.parent.mkdir(exist_ok=True)
    source.replace(target) if new else target.unlink(missing_ok=True)
