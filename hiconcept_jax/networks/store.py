"""The activation store: shards without padding that NumPy alone can read. See docs/formats.md."""

import logging
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.base import files, hosts
from hiconcept_jax.core.activations import ActivationSet

WHOLE_TEXT = np.iinfo(np.int32).max

logger = logging.getLogger(__name__)


class Shard(NamedTuple):
    values: Float[np.ndarray, "positions D"]  # The rows' positions, end to end.
    offsets: Int[np.ndarray, "positions 2"]  # Each position's character span in its text.
    rows: Int[np.ndarray, " n"]
    lengths: Int[np.ndarray, " n"]
    probabilities: Float[np.ndarray, "n C"]
    read_until: Int[np.ndarray, " n"]  # Where truncation cut the text, or WHOLE_TEXT.


_MAPPED = ("values", "offsets")  # One .npy file each; the small fields share an index file.


class Store:
    """A folder of shards. It is complete when every row is in a shard and the manifest exists."""

    def __init__(self, folder: Path, row_count: int) -> None:
        self.folder = folder
        self.row_count = row_count
        self._manifest = folder / "manifest.json"
        self._shards: dict[str, Shard] = {}
        self.refresh()

    def refresh(self) -> None:
        """Opens the shards on the disk. A damaged one counts as missing."""
        if self._manifest.exists():
            files.read_json(self._manifest)  # Refuses a newer format.
        for index in sorted(self.folder.glob("*.index.npz")):
            name = index.name.removesuffix(".index.npz")
            if name not in self._shards:
                try:
                    self._shards[name] = self._open(name)
                except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
                    logger.warning("Ignoring the damaged shard %s (%s)", index, error)

    @property
    def complete(self) -> bool:
        """As all hosts see it, since another job may finish between their looks."""
        return not hosts.largest(self.missing_rows().size or not self._manifest.exists())

    def missing_rows(self) -> Int[np.ndarray, " n"]:
        missing = np.ones(self.row_count, bool)
        for shard in self._shards.values():
            missing[shard.rows] = False
        return np.flatnonzero(missing)

    def remove_leftovers(self) -> None:
        """Deletes what a killed or damaged write left. Call it only while holding the lock."""
        paths = self.folder.glob("shard-*")
        files.remove(*(path for path in paths if path.name.split(".")[0] not in self._shards))

    def add(self, shard: Shard) -> None:
        name = f"shard-{uuid.uuid4().hex[:12]}"
        fields = shard._asdict()
        for field in _MAPPED:
            with files.atomic_write(self.folder / f"{name}.{field}.npy") as file:
                np.save(file, fields.pop(field))
        with files.atomic_write(self.folder / f"{name}.index.npz") as file:
            np.savez(file, **fields)
        self._shards[name] = self._open(name)

    def seal(self, description: dict[str, Any]) -> None:
        contents = {"rows": self.row_count, "shards": sorted(self._shards)}
        files.write_record(self._manifest, description | contents)

    def description(self) -> dict[str, Any]:
        """Returns what `seal` was given."""
        return files.read_json(self._manifest)

    @property
    def shards(self) -> list[Shard]:
        return list(self._shards.values())

    def activations(self) -> ActivationSet:
        return activation_set(self.shards)

    def _open(self, name: str) -> Shard:
        with np.load(self.folder / f"{name}.index.npz") as index:
            fields = {field: index[field] for field in Shard._fields if field not in _MAPPED}
        for field in _MAPPED:
            # A plain view of the map: slicing np.memmap itself is several times slower.
            fields[field] = np.asarray(np.load(self.folder / f"{name}.{field}.npy", mmap_mode="r"))
            if len(fields[field]) != fields["lengths"].sum():
                raise ValueError(f"{field} does not match the index")
        return Shard(**fields)


def activation_set(shards: Sequence[Shard], threshold: float | None = None) -> ActivationSet:
    return ActivationSet(
        shards=[shard.values for shard in shards],
        shard_of=by_row(shards, [np.full(len(shard.rows), i) for i, shard in enumerate(shards)]),
        starts=by_row(shards, [np.cumsum(shard.lengths) - shard.lengths for shard in shards]),
        lengths=by_row(shards, [shard.lengths for shard in shards]),
        probabilities=by_row(shards, [shard.probabilities for shard in shards]),
        threshold=threshold,
    )


def by_row(shards: Sequence[Shard], parts: list[np.ndarray]) -> np.ndarray:
    """Joins one array for each shard into one with an entry for each row, in row order."""
    rows = np.concatenate([shard.rows for shard in shards])
    return np.concatenate(parts)[np.unique(rows, return_index=True)[1]]
