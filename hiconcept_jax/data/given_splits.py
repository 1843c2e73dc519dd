"""Splits that the source itself gives, in `data.split_column` or in a column named "split"."""

import re
import unicodedata
from typing import Any

import numpy as np
from jaxtyping import Int

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.data.class_matching import MISSING, label_key
from hiconcept_jax.data.columns import find_column
from hiconcept_jax.data.examples import MIN_TEXTS, NO_SPLIT, SPLITS, TRAIN
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table, fold

_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "development", "eval"),
    "test": ("test", "testing", "holdout", "heldout"),
}
_INDEXES = {name: SPLITS.index(split) for split, names in _NAMES.items() for name in names}


def given_splits(
    table: Table, settings: DataSettings
) -> tuple[str, Int[np.ndarray, " rows"] | None]:
    """Returns the split column's name, and each row's index into SPLITS or NO_SPLIT.

    Where no column gives the splits, it returns "" and None.
    """
    if settings.split_column.lower() == "none":
        return "", None
    if not settings.split_column:
        return _usual_splits(table, settings)
    cells = table.cells(find_column(table, settings.split_column, "data.split_column"))
    splits = np.fromiter(map(_split_of, cells), np.int32)
    for row in np.flatnonzero(splits == NO_SPLIT).tolist():
        if label_key(cells[row]) not in MISSING:
            raise UserError(
                f"Data row {row} of {table.origin} has the split {str(cells[row])[:40]!r}. "
                "data.split_column must hold train, validation (or valid, val, dev) or test. "
                "An empty cell leaves its row out."
            )
    return settings.split_column, splits


def _usual_splits(
    table: Table, settings: DataSettings
) -> tuple[str, Int[np.ndarray, " rows"] | None]:
    """Reads a column named "split", if it marks some rows as train and others as held out."""
    taken = map(fold, (settings.text_column, settings.pair_column, settings.label_column))
    found = [index for index, name in enumerate(table.names) if fold(name) == "split"]
    if not found or "split" in taken:
        return "", None
    splits = np.fromiter(map(_split_of, table.cells(found[0])), np.int32)
    if TRAIN not in splits or splits.max() == TRAIN:
        return "", None
    # Rows without a mark are left out, unless that would cost most of the file.
    if (splits != NO_SPLIT).sum() < max(MIN_TEXTS, len(splits) / 2):
        splits[splits == NO_SPLIT] = TRAIN
    return table.names[found[0]], splits


def _split_of(cell: Any) -> int:
    """Goes by the cell's first word, so that "test_matched" is test."""
    mark = fold(unicodedata.normalize("NFKC", str(cell)))
    return _INDEXES.get(re.split(r"[^a-z]", mark)[0], NO_SPLIT)
