"""From `data.` settings to shuffled, split and labelled examples."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.data import columns
from hiconcept_jax.data.cells import Lazy, select
from hiconcept_jax.data.examples import UNLABELLED, Examples
from hiconcept_jax.data.labels import read_labels, require_several_classes
from hiconcept_jax.data.readers.decoding import unify_line_endings
from hiconcept_jax.data.readers.hub import is_hub_id, read_hub
from hiconcept_jax.data.readers.limits import MAX_CELL_CHARACTERS
from hiconcept_jax.data.readers.local import read_table
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.splitting import shuffle_and_split
from hiconcept_jax.data.table import Table, is_blank
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, join_pair, whole_characters

logger = logging.getLogger(__name__)


def load_examples(settings: DataSettings, class_names: Sequence[str], output: Output) -> Examples:
    """With no `class_names`, as before a classifier is trained, the classes come from the data."""
    require(settings.source, "Set data.source to a file or to the id of a data set on the Hub.")
    from_hub = is_hub_id(settings.source)
    table = read_hub(settings) if from_hub else read_table(settings.source, settings)
    return table_examples(table, settings, class_names, output)


def table_examples(
    table: Table, settings: DataSettings, class_names: Sequence[str], output: Output
) -> Examples:
    text_index = columns.text_column(table, settings)
    texts = _texts(table, text_index, settings.pair_column)

    usable, rows, splits = shuffle_and_split(texts, settings)

    # Labels are matched over all usable rows, so that max_rows can't change what they mean.
    kept = [select(column, usable) for column in table.columns]
    labels, class_names = read_labels(
        dataclasses.replace(table, columns=kept), settings, text_index, class_names, output
    )
    require(class_names, f"Training needs labels. Set data.label_column for {table.origin}.")
    if labels is not None:
        labels = labels[np.searchsorted(usable, rows)]
        require_several_classes(labels)
        if unlabelled := int((labels == UNLABELLED).all(axis=1).sum()):
            logger.warning("%d of %d rows have no label.", unlabelled, len(labels))
        labels = labels if unlabelled < len(labels) else None

    logger.info(
        "Using %d texts, column %r of %s.", len(rows), table.names[text_index], table.origin
    )
    return Examples(select(texts, rows), rows, splits, labels, table.origin, tuple(class_names))


def read_texts(path: str | Path, text_column: str = "", pair_column: str = "") -> list[str]:
    """The text of every data row, in order. An empty one is "", so that rows stay aligned."""
    settings = DataSettings(text_column=text_column, pair_column=pair_column)
    table = read_table(path, settings)
    return list(_texts(table, columns.text_column(table, settings), pair_column))


def column_texts(table: Table, index: int) -> Sequence[str]:
    cells = table.columns[index]
    return Lazy(lambda row: _text(cells[row], row, table.origin), len(cells))


def _texts(table: Table, text_index: int, pair_column: str) -> Sequence[str]:
    firsts = column_texts(table, text_index)
    if not pair_column:
        return firsts
    seconds = column_texts(table, columns.find_column(table, pair_column, "data.pair_column"))

    def pair(row: int) -> str:
        first, second = firsts[row], seconds[row]
        return join_pair(first, second) if first and second else ""

    return Lazy(pair, len(firsts))


def _text(cell: Any, row: int, origin: str) -> str:
    if is_blank(cell):
        return ""
    if isinstance(cell, list | dict | bytes):
        raise UserError(
            f"Data row {row} of {origin} holds {type(cell).__name__} data, not a text. "
            "Check data.text_column."
        )
    text = str(cell)
    if len(text) > MAX_CELL_CHARACTERS:
        raise UserError(
            f"Data row {row} of {origin} has over {MAX_CELL_CHARACTERS:,} characters. Shorten it."
        )
    return unify_line_endings(whole_characters(text)).replace(PAIR_SEPARATOR, " ")
