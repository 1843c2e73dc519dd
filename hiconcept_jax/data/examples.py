"""The rows that a run works on, shuffled and dealt into splits. Copies of a text stay together."""

import array
import dataclasses
import hashlib
import logging
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import select

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
UNLABELLED = NO_SPLIT = -1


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
    # The source's other columns, in the order of `texts` and read on demand. A blank cell is None.
    columns: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    fields: tuple[str, ...] = ("text",)  # The names of the one or two columns of text.
    # The class of each label, if only their order matched them: see `require_fitting_labels`.
    guessed_classes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    own_splits: bool = False  # Whether the source gave the splits.

    def places(self, source_rows: Sequence[int]) -> Int[np.ndarray, " n"]:
        """Returns where those rows of the source stand among the texts."""
        order = np.argsort(self.source_rows)
        return order[np.searchsorted(self.source_rows, source_rows, sorter=order)]

    def take(self, rows: Int[np.ndarray, " n"]) -> "Examples":
        return dataclasses.replace(
            self,
            texts=select(self.texts, rows),
            source_rows=self.source_rows[rows],
            splits=self.splits[rows],
            labels=None if self.labels is None else self.labels[rows],
            columns={name: select(cells, rows) for name, cells in self.columns.items()},
        )

    def rows_of(self, split: str) -> Int[np.ndarray, " n"]:
        return np.flatnonzero(self.splits == SPLITS.index(split))


logger = logging.getLogger(__name__)

MIN_TEXTS = 30


class Dealt(NamedTuple):
    usable: Int[np.ndarray, " U"]  # The rows that a run may use, in order.
    rows: Int[np.ndarray, " N"]  # Those that the run uses. A lower max_rows gives a prefix.
    splits: Int[np.ndarray, " N"]


def shuffle_and_split(
    texts: Sequence[str], settings: DataSettings, given: Int[np.ndarray, " rows"] | None = None
) -> Dealt:
    """Shuffles the rows that have a text, and deals them, unless `given` says each row's split."""
    filled, keys = array.array("q"), array.array("Q")
    for row, text in enumerate(texts):
        if text:
            filled.append(row)
            keys.append(_key(text))
    usable = np.array(filled, np.int64)
    _warn_of_empty(usable, len(texts))
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    # Unlike Generator, RandomState promises the same order in every version of NumPy.
    shuffle = np.random.RandomState(settings.split_seed % 2**32).permutation(len(firsts))
    ranks = np.argsort(np.argsort(firsts)[shuffle])[groups]
    if given is not None:
        kept = _in_one_split(given[usable], ranks)
        usable, ranks = usable[kept], np.unique(ranks[kept], return_inverse=True)[1]
    places = np.argsort(ranks, kind="stable")[: settings.max_rows or None]
    distinct = int(ranks[places].max(initial=-1)) + 1
    fix = "Raise data.max_rows" if len(places) < len(usable) else "Add rows"
    require(
        distinct >= MIN_TEXTS,
        f"Too few rows: {distinct} different texts, but at least {MIN_TEXTS} are needed. {fix}.",
    )
    if given is None:
        splits, other = deal(distinct, settings), "change data.validation_share and data.test_share"
    else:
        splits = _completed(given[usable], ranks, distinct, settings)
        other = "set data.split_column=none"
    require(
        len(np.unique(splits[:distinct])) == len(SPLITS),
        f"{distinct} texts leave a split empty. {fix}, or {other}.",
    )
    return Dealt(usable, usable[places], splits[ranks[places]])


def every_row(texts: Sequence[str], settings: DataSettings) -> Dealt:
    """Takes the rows that have a text as test rows, in their order, however few they are."""
    usable = np.flatnonzero([bool(text) for text in texts])
    require(len(usable), "Every text is empty. Check data.text_column.")
    _warn_of_empty(usable, len(texts))
    rows = usable
    if 0 < settings.max_rows < len(usable):  # A file is often sorted by its label.
        drawn = np.random.RandomState(settings.split_seed % 2**32).permutation(usable)
        rows = np.sort(drawn[: settings.max_rows])
    return Dealt(usable, rows, np.full(len(rows), TEST, np.int32))


def _warn_of_empty(usable: Int[np.ndarray, " U"], count: int) -> None:
    if len(empty := np.setdiff1d(np.arange(count), usable, assume_unique=True)):
        message = "Skipped %d rows with an empty text. The first is data row %d, counted from 0."
        logger.warning(message, len(empty), empty[0])


def _in_one_split(
    given: Int[np.ndarray, " U"], ranks: Int[np.ndarray, " U"]
) -> Bool[np.ndarray, " U"]:
    """Returns which rows stay. A text in several splits stays in the last, so that none leaks."""
    last = np.full(len(ranks), NO_SPLIT)
    np.maximum.at(last, ranks, given)
    blank, copies = given == NO_SPLIT, given < last[ranks]
    if blank.any():
        logger.warning("Skipped %d rows with no split in their split column.", blank.sum())
    if count := (copies & ~blank).sum():
        logger.warning("Skipped %d rows whose text is also in a held-out split.", count)
    return ~(blank | copies)


def _completed(
    given: Int[np.ndarray, " U"], ranks: Int[np.ndarray, " U"], used: int, settings: DataSettings
) -> Int[np.ndarray, " texts"]:
    """Returns the splits of the first `used` texts. A split that they lack takes part of train."""
    splits = np.empty(ranks.max() + 1, np.int32)
    splits[ranks] = given
    require(TRAIN in splits, "The split column marks no text as train. Set data.split_column=none.")
    splits = splits[:used]
    missing = np.setdiff1d([VALIDATION, TEST], splits)
    for source in (TRAIN, splits.max()):  # The second serves only if train has too few to spare.
        if len(missing):
            dealt = deal(int((splits == source).sum()), settings)
            splits[splits == source] = np.where(np.isin(dealt, missing), dealt, source)
            for split in np.intersect1d(missing, dealt):
                logger.info(
                    "No row is marked %s. Taking some of %s.", SPLITS[split], SPLITS[source]
                )
            missing = np.setdiff1d(missing, dealt)
    return splits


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
