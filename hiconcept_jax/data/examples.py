"""The rows that a run works on, shuffled and dealt into splits. Copies of a text stay together."""

import array
import dataclasses
import hashlib
import logging
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hiconcept_jax.core.errors import require
from hiconcept_jax.data.settings import DataSettings

SPLITS = ("train", "validation", "test")
UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Examples:
    texts: Sequence[str]  # Read from the disk on demand.
    source_rows: Int[np.ndarray, " N"]  # 0-based among the source's data rows.
    splits: Int[np.ndarray, " N"]  # Indexes into SPLITS.
    # The gold option of each decision (see `Output`), or UNLABELLED. None without a label column.
    labels: Int[np.ndarray, "N G"] | None
    origin: str  # Where the rows really came from, in words, for the run's record.
    # The classes that `labels` refers to: the classifier's or, before there is one, the data's.
    class_names: tuple[str, ...]

    def rows_of(self, split: str) -> Int[np.ndarray, " n"]:
        return np.flatnonzero(self.splits == SPLITS.index(split))


logger = logging.getLogger(__name__)

MIN_TEXTS = 30


class Dealt(NamedTuple):
    usable: Int[np.ndarray, " U"]  # The rows with a text, in order.
    rows: Int[np.ndarray, " N"]  # Those that the run uses. A lower max_rows gives a prefix.
    splits: Int[np.ndarray, " N"]


def shuffle_and_split(texts: Sequence[str], settings: DataSettings) -> Dealt:
    usable, keys = array.array("q"), array.array("Q")
    for row, text in enumerate(texts):
        if text:
            usable.append(row)
            keys.append(_key(text))
    if len(usable) < len(texts):
        logger.warning("Skipped %d rows with an empty text.", len(texts) - len(usable))
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    # Unlike Generator, RandomState promises the same order in every version of NumPy.
    shuffle = np.random.RandomState(settings.split_seed % 2**32).permutation(len(firsts))
    ranks = np.argsort(np.argsort(firsts)[shuffle])[groups]
    places = np.argsort(ranks, kind="stable")[: settings.max_rows or None]
    distinct = int(ranks[places].max(initial=-1)) + 1
    fix = "Raise data.max_rows" if len(places) < len(usable) else "Add rows"
    require(
        distinct >= MIN_TEXTS,
        f"Too few rows: {distinct} different texts, but at least {MIN_TEXTS} are needed. {fix}.",
    )
    splits = deal(distinct, settings)
    require(
        len(np.unique(splits)) == len(SPLITS),
        f"{distinct} texts leave a split empty. {fix}, or change data.validation_share and "
        "data.test_share.",
    )
    return Dealt(np.array(usable), np.array(usable)[places], splits[ranks[places]])


def deal(count: int, settings: DataSettings) -> Int[np.ndarray, " count"]:
    """Deals each text to the split that is furthest behind its share."""
    held_out = (settings.validation_share, settings.test_share)
    shares = (1 - sum(held_out), *held_out)
    sizes, splits = [0] * len(SPLITS), []
    for dealt in range(1, count + 1):
        behind = [share * dealt - size for share, size in zip(shares, sizes, strict=True)]
        splits.append(behind.index(max(behind)))
        sizes[splits[-1]] += 1
    return np.array(splits, np.int32)


def _key(text: str) -> int:
    """Equal for texts that differ only in case or spacing. A collision only joins two groups."""
    plain = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest())
