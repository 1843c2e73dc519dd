"""Splits that the source itself gives, in `data.split_column`."""

import logging

import numpy as np
from jaxtyping import Int

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.data.class_matching import MISSING, label_key
from hiconcept_jax.data.columns import find_column
from hiconcept_jax.data.examples import NO_SPLIT, SPLITS
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table, fold

logger = logging.getLogger(__name__)

_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "development"),
    "test": ("test", "testing"),
}
_INDEXES = dict.fromkeys(MISSING, NO_SPLIT) | {
    name: SPLITS.index(split) for split, names in _NAMES.items() for name in names
}


def given_splits(table: Table, settings: DataSettings) -> Int[np.ndarray, " rows"] | None:
    """Returns each row's index into SPLITS, or NO_SPLIT. Without the setting it returns None."""
    used = set(map(fold, (settings.split_column, settings.label_column, settings.text_column)))
    for name in table.names:
        if fold(name) == "split" and "split" not in used:
            logger.warning(
                "The column %r of %s is not used, so rows that it marks as test may be trained "
                "on. To keep its split, set data.split_column=%s.",
                *(name, table.origin, name),
            )
    if not settings.split_column:
        return None
    cells = table.cells(find_column(table, settings.split_column, "data.split_column"))
    splits = np.empty(len(cells), np.int32)
    for row, cell in enumerate(cells):
        if (key := label_key(cell)) not in _INDEXES:
            raise UserError(
                f"Data row {row} of {table.origin} has the split {str(cell)[:40]!r}. "
                "data.split_column must hold train, validation (or valid, val, dev) or test. "
                "An empty cell leaves its row out."
            )
        splits[row] = _INDEXES[key]
    return splits
