"""From `data.` settings to shuffled, split and labelled examples."""

import dataclasses
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.core.texts import PAIR_SEPARATOR, join_pair
from hiconcept_jax.data import columns, toy
from hiconcept_jax.data.decoding import unify_line_endings
from hiconcept_jax.data.examples import SPLITS, UNLABELLED, Examples
from hiconcept_jax.data.files import read_table
from hiconcept_jax.data.hub import is_hub_id, read_hub
from hiconcept_jax.data.labels import read_labels, require_several_classes
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import MAX_CELL_CHARACTERS, Table, is_blank

logger = logging.getLogger(__name__)

MIN_TEXTS = 30


def load_examples(settings: DataSettings, class_names: Sequence[str], output: Output) -> Examples:
    """With no `class_names`, as before a classifier is trained, the classes come from the data."""
    require(settings.source, "Set data.source to a file or to the id of a data set on the Hub.")
    if settings.source == toy.SOURCE:
        return _toy_examples(settings, class_names, output)
    from_hub = is_hub_id(settings.source)
    table = read_hub(settings) if from_hub else read_table(settings.source, settings)
    return table_examples(table, settings, class_names, output)


def table_examples(
    table: Table, settings: DataSettings, class_names: Sequence[str], output: Output
) -> Examples:
    text_index = columns.text_column(table, settings)
    texts = _texts(table, text_index, settings.pair_column)

    usable = [row for row, text in enumerate(texts) if text]
    if len(usable) < len(texts):
        logger.warning("Skipped %d rows with an empty text.", len(texts) - len(usable))
    positions, splits = _shuffle_and_split([texts[row] for row in usable], settings)

    # Labels are matched over all usable rows, so that max_rows can't change what they mean.
    kept = [[column[row] for row in usable] for column in table.columns]
    labels, class_names = read_labels(
        dataclasses.replace(table, columns=kept), settings, text_index, class_names, output
    )
    require(class_names, f"Training needs labels. Set data.label_column for {table.origin}.")
    if labels is not None:
        labels = labels[positions]
        require_several_classes(labels)
        if unlabelled := int((labels == UNLABELLED).all(axis=1).sum()):
            logger.warning("%d of %d rows have no label.", unlabelled, len(labels))
        labels = labels if unlabelled < len(labels) else None

    rows = np.array(usable)[positions]
    logger.info(
        "Using %d texts, column %r of %s.", len(rows), table.names[text_index], table.origin
    )
    chosen = [texts[row] for row in rows]
    return Examples(chosen, rows, splits, labels, table.origin, tuple(class_names))


def read_texts(path: str | Path, text_column: str = "", pair_column: str = "") -> list[str]:
    """The text of every data row, in order. An empty one is "", so that rows stay aligned."""
    settings = DataSettings(text_column=text_column, pair_column=pair_column)
    table = read_table(path, settings)
    return _texts(table, columns.text_column(table, settings), pair_column)


def _toy_examples(settings: DataSettings, class_names: Sequence[str], output: Output) -> Examples:
    require(
        output is Output.MULTI_LABEL and tuple(class_names) in ((), toy.CLASS_NAMES),
        "data.source=toy has 15 labels, so it needs a classifier that was trained on it with "
        "finetune.multi_label=true. Start from --config=toy.",
    )
    count = settings.max_rows or toy.ROW_COUNT
    splits = np.array(_deal(count, settings), np.int32)
    require(
        count >= MIN_TEXTS and len(set(splits)) == len(SPLITS),
        f"{count} toy scenes are too few. Raise data.max_rows.",
    )
    texts, labels = toy.generate(count, settings.p_cor, settings.split_seed)
    origin = f"the toy benchmark with p_cor={settings.p_cor}"
    return Examples(texts, np.arange(count), splits, labels, origin, toy.CLASS_NAMES)


def column_texts(table: Table, index: int) -> list[str]:
    return [_text(cell, row, table.origin) for row, cell in enumerate(table.columns[index])]


def _texts(table: Table, text_index: int, pair_column: str) -> list[str]:
    firsts = column_texts(table, text_index)
    if not pair_column:
        return firsts
    seconds = column_texts(table, columns.find_column(table, pair_column, "data.pair_column"))
    return [join_pair(a, b) if a and b else "" for a, b in zip(firsts, seconds, strict=True)]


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
    if not text.isascii():  # JSON can hold half an emoji, which tokenizers refuse.
        text = re.sub("[\ud800-\udfff]", "\ufffd", text)
    return unify_line_endings(text).replace(PAIR_SEPARATOR, " ")


def _shuffle_and_split(texts: list[str], settings: DataSettings) -> tuple[list[int], np.ndarray]:
    """The positions to use and the split of each. A lower max_rows gives a prefix of both."""
    copies: dict[str, list[int]] = {}
    for position, text in enumerate(texts):
        key = " ".join(unicodedata.normalize("NFC", text).casefold().split())
        copies.setdefault(key, []).append(position)
    groups = list(copies.values())
    # Unlike Generator, RandomState promises the same order in every version of NumPy.
    order = np.random.RandomState(settings.split_seed % 2**32).permutation(len(groups))
    ranked = [(rank, position) for rank, group in enumerate(order) for position in groups[group]]
    ranks, positions = (
        zip(*ranked[: settings.max_rows or None], strict=True) if ranked else ((), ())
    )
    distinct = len(set(ranks))
    fix = "Raise data.max_rows" if len(ranks) < len(texts) else "Add rows"
    require(
        distinct >= MIN_TEXTS,
        f"Too few rows: {distinct} different texts, but at least {MIN_TEXTS} are needed. {fix}.",
    )
    splits = _deal(distinct, settings)
    require(
        len(set(splits)) == len(SPLITS),
        f"{distinct} texts leave a split empty. {fix}, or change data.validation_share and "
        "data.test_share.",
    )
    return list(positions), np.array(splits, np.int32)[list(ranks)]


def _deal(count: int, settings: DataSettings) -> list[int]:
    """Deals each text to the split that is furthest behind its share."""
    held_out = (settings.validation_share, settings.test_share)
    shares = (1 - sum(held_out), *held_out)
    sizes, splits = [0] * len(SPLITS), []
    for dealt in range(1, count + 1):
        behind = [share * dealt - size for share, size in zip(shares, sizes, strict=True)]
        splits.append(behind.index(max(behind)))
        sizes[splits[-1]] += 1
    return splits
