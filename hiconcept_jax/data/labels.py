"""Turns a table's label cells into gold labels."""

import logging
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.class_matching import (
    MISSING,
    TRUTH,
    classes_in,
    label_key,
    match_classes,
    parse_label_map,
)
from hiconcept_jax.data.columns import find_column, label_column
from hiconcept_jax.data.examples import UNLABELLED
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Lazy, Table, fold, is_blank

FLAGS = {"0": 0, "1": 1} | TRUTH | dict.fromkeys(MISSING, UNLABELLED)

logger = logging.getLogger(__name__)


class Labels(NamedTuple):
    gold: Int[np.ndarray, "N G"] | None
    classes: Sequence[str]
    columns: Sequence[int] = ()  # The table's columns that held them.
    guessed_classes: Mapping[str, int] = {}  # As in `Examples`.


def read_labels(
    table: Table, settings: DataSettings, text_index: int, classes: Sequence[str], output: Output
) -> Labels:
    """Returns the labels, if any, and their classes: the data's if `classes` is empty."""
    if settings.label_column.lower() == "none":
        return Labels(None, classes)
    if output is Output.MULTI_LABEL and (names := _flag_columns(table, settings, classes)):
        found = [find_column(table, name, "class column") for name in names]
        if _is_withheld(table, found, (), ""):
            return Labels(None, classes, found)
        return Labels(_flags([table.columns[i] for i in found], names), classes or names, found)
    index = label_column(table, settings, text_index)
    if index is None:
        return Labels(None, classes)
    if _is_withheld(table, [index], classes, settings.label_map):
        return Labels(None, classes, [index])
    declared = table.label_names.get(table.names[index], [])
    if output is Output.MULTI_LABEL:
        sets = _label_sets(table.columns[index], classes, declared, settings.label_map)
        return sets._replace(columns=[index])
    cells = table.columns[index]
    labels = Lazy(lambda row: _named(cells[row], declared), len(cells))
    if classes:
        gold_classes = classes[: output.gold_option_count(len(classes))]
    else:
        classes = gold_classes = classes_in(labels, declared, settings.label_map)
    keys = [sys.intern(label_key(label)) for label in labels]
    matched, guessed = match_classes(set(keys), gold_classes, declared, settings.label_map)
    gold = np.array([matched[key] for key in keys], np.int32)[:, None]
    return Labels(gold, classes, [index], guessed)


def _is_withheld(
    table: Table, columns: Sequence[int], classes: Sequence[str], label_map: str
) -> bool:
    """A Hub data set's test split has -1 for each label. Beside other labels, -1 may be a class."""
    meant = {*map(label_key, classes), *parse_label_map(label_map)}
    keys = (label_key(cell) for index in columns for cell in table.columns[index])
    filled = (key for key in keys if key in meant or key not in MISSING)
    if "-1" in meant or next(filled, "") != "-1" or any(key != "-1" for key in filled):
        return False
    logger.warning("Every label in %s is -1, which means unlabelled.", table.origin)
    return True


def require_several_classes(labels: Int[np.ndarray, "N G"]) -> None:
    require(
        len(np.unique(labels[(labels != UNLABELLED).any(axis=1)], axis=0)) != 1,
        "The labelled rows are all of a single class, and a new classifier needs two. Add rows of "
        "another class, or set data.label_column to the right column.",
    )


def _named(cell: Any, declared: Sequence[str]) -> Any:
    if declared and isinstance(cell, int):
        require(
            cell < len(declared),
            f"The label {cell} is not among the {len(declared)} classes ({', '.join(declared)}). "
            f"Number the labels from 0 to {len(declared) - 1}, with -1 for an unlabelled row.",
        )
        return declared[cell] if cell >= 0 else None
    return cell


def _flag_columns(table: Table, settings: DataSettings, classes: Sequence[str]) -> Sequence[str]:
    """The columns of a table that has one for each class, in class order."""
    listed = [name.strip() for name in settings.label_column.split(",")]
    if len(listed) > 1:
        if classes and sorted(map(fold, listed)) == sorted(map(fold, classes)):
            return classes
        require(
            not classes or len(listed) == len(classes),
            f"data.label_column must list one column for each class: {', '.join(classes)}.",
        )
        return listed
    named = set(map(fold, classes)) & set(map(fold, table.names))
    return classes if named and not settings.label_column else []


def _flags(columns: Sequence[Sequence[Any]], names: Sequence[str]) -> Int[np.ndarray, "N C"]:
    keys = [[label_key(cell) for cell in column] for column in columns]
    for name, column in zip(names, keys, strict=True):
        odd = sorted(set(column) - FLAGS.keys())
        require(not odd, f"The labels for {name!r} must be 0, 1 or empty, but include {odd[:5]}.")
    return np.array([[FLAGS[key] for key in column] for column in keys], np.int32).T


def _label_sets(
    cells: Sequence[Any], classes: Sequence[str], declared: Sequence[str], label_map: str
) -> Labels:
    """Each cell lists the classes that apply. An empty one says none do; a null doesn't say."""
    known = [row for row, cell in enumerate(cells) if isinstance(cell, str) or not is_blank(cell)]
    lists = [[_named(item, declared) for item in _items(cells[row])] for row in known]
    items = [item for listed in lists for item in listed]
    keys = set(map(label_key, items))
    lengths, guessed = set(map(len, lists)), dict[str, int]()
    if keys <= {"0", "1"} and len(lengths) == 1 and (length := lengths.pop()) > 1:
        classes = classes or [str(i) for i in range(length)]
        require(length == len(classes), f"Rows have {length} flags for {len(classes)} classes.")
        flags = _flags(list(zip(*lists, strict=True)), classes)
    else:
        classes = classes or classes_in(items, declared, label_map)
        matched, guessed = match_classes(keys, classes, declared, label_map)
        chosen = [{matched[label_key(item)] for item in listed} for listed in lists]
        flags = np.array([[index in row for index in range(len(classes))] for row in chosen])
        # "NA" alone marks an unlabelled row.
        flags = np.where([[row == {UNLABELLED}] for row in chosen], UNLABELLED, flags)
    labels = np.full((len(cells), len(classes)), UNLABELLED, np.int32)
    labels[known] = flags.reshape(len(known), len(classes))
    return Labels(labels, classes, guessed_classes=guessed)


def _items(cell: Any) -> list[Any]:
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    items = (item.strip(" '\"") for item in re.split(r"[,;|]", cell.strip().strip("[]")))
    return list(filter(None, items))
