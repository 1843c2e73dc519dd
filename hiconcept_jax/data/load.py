"""Reads a source as labelled examples, as plain texts, or as pairs of a text and its edit."""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data import columns
from hiconcept_jax.data.examples import UNLABELLED, Examples, every_row, shuffle_and_split
from hiconcept_jax.data.given_splits import given_splits
from hiconcept_jax.data.labels import read_labels, require_several_classes
from hiconcept_jax.data.readers.decoding import unify_line_endings
from hiconcept_jax.data.readers.headers import HeaderBelowTitles
from hiconcept_jax.data.readers.hub import is_hub_id, read_hub
from hiconcept_jax.data.readers.limits import MAX_CELL_CHARACTERS
from hiconcept_jax.data.readers.local import read_table
from hiconcept_jax.data.readers.objects import is_list, items_of, read_object
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Lazy, Table, fold, is_blank, is_number, select
from hiconcept_jax.text.english import WORD_LISTS, WordList
from hiconcept_jax.text.excerpts import clip, readable
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, join_pair, whole_characters
from hiconcept_jax.text.words import terms

logger = logging.getLogger(__name__)


def load_examples(
    settings: DataSettings,
    class_names: Sequence[str],
    output: Output,
    data: Any = None,
    split: bool = True,
) -> Examples:
    """Reads `data`, such as a DataFrame, or else the source that the settings name.

    With no `class_names`, as before a classifier is trained, the classes come from the data.
    Without `split`, every row is a test row.
    """
    return table_examples(read_source(settings, data), settings, class_names, output, split)


def read_source(settings: DataSettings, data: Any = None) -> Table:
    """Returns `data` as a table, or else the source that the settings name."""
    if data is None:
        require(settings.source, "Set data.source to a file or to the id of a data set on the Hub.")
        from_hub = is_hub_id(settings.source)
        return read_hub(settings) if from_hub else read_table(settings.source, settings)
    table = data if isinstance(data, Table) else read_object(data, settings)
    require(table.columns and table.columns[0], f"There are no rows in {table.origin}.")
    return table


def table_examples(
    table: Table,
    settings: DataSettings,
    class_names: Sequence[str],
    output: Output,
    split: bool = True,
) -> Examples:
    settings = columns.with_usual_pair(table, settings)
    given = None
    if split:
        split_column, given = given_splits(table, settings)
        settings = dataclasses.replace(settings, split_column=split_column)
        if split_column:
            logger.info("Keeping the splits of the column %r (data.split_column).", split_column)
    text_index = columns.text_column(table, settings)
    texts = table_texts(table, text_index, settings.pair_column)

    usable, rows, splits = (
        shuffle_and_split(texts, settings, given) if split else every_row(texts, settings)
    )

    # Labels are matched over all usable rows, so that max_rows can't change what they mean.
    kept = [select(column, usable) for column in table.columns]
    for_new_classifier = not class_names
    labels, class_names, label_columns, guessed = read_labels(
        dataclasses.replace(table, columns=kept), settings, text_index, class_names, output
    )
    require(class_names, f"Training needs labels. Set data.label_column for {table.origin}.")
    if labels is not None:
        labels = labels[np.searchsorted(usable, rows)]
        if for_new_classifier:
            require_several_classes(labels)
        if unlabelled := int((labels == UNLABELLED).all(axis=1).sum()):
            logger.warning("%d of %d rows have no label.", unlabelled, len(labels))
        labels = labels if unlabelled < len(labels) else None

    fields = (table.names[text_index], *filter(None, [settings.pair_column]))
    named = "column" + "s" * (len(fields) - 1) + " " + " and ".join(map(repr, fields))
    logger.info("Using %d texts, %s of %s.", len(rows), named, table.origin)
    others = _other_columns(table, settings, {text_index, *label_columns})
    others = {name: select(cells, rows) for name, cells in others.items()}
    texts, classes = select(texts, rows), tuple(class_names)
    return Examples(
        texts,
        rows,
        splits,
        labels,
        table.origin,
        classes,
        others,
        fields,
        guessed,
        given is not None,
    )


def _other_columns(
    table: Table, settings: DataSettings, used: set[int]
) -> dict[str, Sequence[Any]]:
    """Returns the named columns that have no role. A name that repeats gets its column's number."""
    roles = {"", fold(settings.pair_column), fold(settings.split_column)}
    others: dict[str, Sequence[Any]] = {}
    for index, name in enumerate(table.names):
        if index not in used and fold(name) not in roles:
            others[f"{name} ({index + 1})" if name in others else name] = table.cells(index)
    return others


def read_texts(path: str | Path, settings: DataSettings = DataSettings()) -> list[str]:  # noqa: B008
    """Returns the text of every data row, in order. An empty one is "", so rows stay aligned.

    Only the settings that describe a file's layout count; `source` and `max_rows` do not.
    """
    return _all_texts(read_table(path, settings), settings)


def _all_texts(table: Table, settings: DataSettings) -> list[str]:
    return list(table_texts(table, columns.text_column(table, settings), settings.pair_column))


def texts_in(data: Any, settings: DataSettings = DataSettings()) -> list[str]:  # noqa: B008
    """Returns the text of every row of an object, such as a DataFrame, as `read_texts` does.

    In a plain list, strings stay exactly as they are, and a tuple of two is a sentence pair.
    """
    if is_list(data):
        data = items_of(data, f"the given {type(data).__name__}")
        texts = [_listed_text(item, row) for row, item in enumerate(data)]
        if None not in texts:
            return cast(list[str], texts)
    table = read_object(data, settings)
    return _all_texts(table, settings) if table.columns and table.columns[0] else []


def _listed_text(item: Any, row: int) -> str | None:
    """Returns a list's item as a text, or None if it is neither a text, a pair nor missing."""
    if isinstance(item, str):
        return item
    item = item.tolist() if isinstance(item, np.ndarray) else item
    if isinstance(item, list) and len(item) == 2:
        if not all(isinstance(side, str) or is_blank(side) for side in item):
            return None
        return _pair(item[0], item[1], row, "the given pairs")
    return "" if is_blank(item) else None


def table_texts(table: Table, text_index: int, pair_column: str = "") -> Sequence[str]:
    """Returns a column's texts, each joined to its second text if `pair_column` names one."""
    firsts = table.columns[text_index]
    if not pair_column:
        return Lazy(lambda row: _text(firsts[row], row, table.origin), len(firsts))
    seconds = table.columns[columns.find_column(table, pair_column, "data.pair_column")]
    return Lazy(lambda row: _pair(firsts[row], seconds[row], row, table.origin), len(firsts))


def _pair(first: Any, second: Any, row: int, origin: str) -> str:
    sides = _text(first, row, origin), _text(second, row, origin)
    return join_pair(*sides) if all(sides) else ""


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


_ORIGINAL, _EDITED = (
    ("original", "original text"),
    ("edited", "edited text", "edit", "counterfactual"),
)
_GROUP = ("pair id", "batch id", "original id")
_INDEX_NAME = re.compile(r"|unnamed: \d+|index|index level \d+")  # What pandas calls its index.
_SEVERAL = re.compile(r"[;|\n、，；]|,(?!\d{3})")  # These separate several entries in one cell.
_LONGEST_ENTRY = 60


def read_pairs(path: str | Path, settings: DataSettings = DataSettings()) -> list[tuple[str, str]]:  # noqa: B008
    """Returns the (original, edited) texts of a file, whose layout `settings` may settle."""
    pairs = [pair for pair in pairs_by_row(path, settings) if all(pair) and pair[0] != pair[1]]
    require(len(pairs) >= 3, f"{path} holds {len(pairs)} pairs of different texts. Give 3 or more.")
    return pairs


def pairs_by_row(source: Any, settings: DataSettings) -> list[tuple[str, str]]:
    """Returns an (original, edited) for each row of a file or a table, even if it is no edit.

    The table has a row for each pair, or a row for each text with an id that joins edits to their
    original. For sentence pairs, a column such as "edited premise" stands beside "premise".
    """
    from_file = isinstance(source, str | Path)
    table = read_table(source, settings) if from_file else read_object(source, settings)
    places = {fold(name): index for index, name in enumerate(table.names)}
    settings = columns.with_usual_pair(table, settings)

    def find(names: Iterable[str]) -> int | None:
        found = (table.names[places[name]] for name in names if name in places)
        return next((columns.find_column(table, name, "column") for name in found), None)

    original, edited, group = find(_ORIGINAL), find(_EDITED), find(_GROUP)
    fields = [fold(name) for name in (settings.text_column, settings.pair_column)]
    if original is not None and edited is not None:
        originals, edits = table_texts(table, original), table_texts(table, edited)
        originals = _filled_down(originals, edits, table, original)
    elif all(name in places for name in fields) and any(
        f"edited {name}" in places for name in fields
    ):
        first, second = (find([f"edited {name}", name]) or 0 for name in fields)
        originals = table_texts(table, places[fields[0]], settings.pair_column)
        edits = table_texts(table, first, table.names[second])
    elif group is not None:
        return _grouped_pairs(table, group, _all_texts(table, settings))
    else:
        raise UserError(
            f"{table.origin} needs the columns original and edited, or a text column and a pair_id "
            f"that joins each original to the edits after it. It has: {', '.join(table.names)}."
        )
    pairs = list(zip(originals, edits, strict=True))
    check_pairs(enumerate(pairs), table.origin)
    return pairs


def _grouped_pairs(table: Table, id_column: int, texts: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs each text with the first text of its id."""
    # Programs write the id 1 as 1.0 once its column has an empty cell.
    ids = [re.sub(r"^(\d+)\.0+$", r"\1", key.strip()) for key in table_texts(table, id_column)]
    # Beside an id column, original_id points at another row, and not at the one above.
    require(
        all(ids) or not {"id", "original id"} <= set(map(fold, table.names)),
        f"{table.origin} has rows without an original_id. Give each original the same one as "
        "its edits, and put it before them.",
    )
    ids, groups = _filled_down(ids, texts, table, id_column), dict[str, list[int]]()
    for row, key in enumerate(ids):
        if key or texts[row]:
            groups.setdefault(key.casefold(), []).append(row)
    pairs = [(text, text) for text in texts]
    for first, *others in groups.values():
        place = f"Data row {first} of {table.origin}"
        require(ids[first], f"{place} has no {table.names[id_column]}.")
        require(others, f"{place} is the only one with the id {ids[first]!r}. Add its edit.")
        spellings = collections.Counter(ids[row] for row in (first, *others))
        require(
            sum(count > 1 for count in spellings.values()) < 2,
            f"{place}: the ids {' and '.join(spellings)} may be one group or several. Write them "
            "alike, or let them differ by more than their case.",
        )
        for row in others:
            pairs[row] = texts[first], texts[row]
    check_pairs(((row, pairs[row]) for rows in groups.values() for row in rows[1:]), table.origin)
    return pairs


def _filled_down(cells: Sequence[str], texts: Sequence[str], table: Table, index: int) -> list[str]:
    """Gives an empty cell beside a text the value above it, as a merged cell shows it."""
    above: Iterable[str] = itertools.accumulate(cells, lambda last, cell: cell or last)
    filled = [last if text else cell for cell, last, text in zip(cells, above, texts, strict=True)]
    if rows := [row for row, cell in enumerate(cells) if cell != filled[row]]:
        message = "%s: an empty %r is read as the one above it, in data %s."
        logger.warning(message, table.origin, table.names[index], _named_rows(rows))
    return filled


def check_pairs(pairs: Iterable[tuple[int, tuple[str, str]]], origin: str) -> None:
    """Refuses a pair that lacks a side, and names the rows whose sides are the same."""
    same = []
    for row, (original, edited) in pairs:
        require(
            original.strip() and edited.strip(),
            f"Data row {row} of {origin} has no {'edited' if original.strip() else 'original'} "
            f"text, in {clip(readable(original))!r} → {clip(readable(edited))!r}. Fill it in, or "
            "delete the row.",
        )
        same += [row] * (original == edited)
    if same:
        logger.warning("%s: leaving out data %s: nothing is edited.", origin, _named_rows(same))


def _named_rows(rows: list[int]) -> str:
    more = f" and {len(rows) - 10:,} more" * (len(rows) > 10)
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:10]))}{more}"


def read_word_lists(path: str) -> list[WordList]:
    """Returns each column of a table as a list of words or short phrases, under its name.

    A cell with "{}" is a sentence to try them in.
    """
    if not path:
        return []
    table, lists = read_table(path, HeaderBelowTitles(header_line=1)), dict[str, WordList]()
    usual = {one.name for one in WORD_LISTS}
    for index, name in enumerate(table.names):
        cells = [str(cell).strip() for cell in table.cells(index) if cell is not None]
        if _INDEX_NAME.fullmatch(fold(name)) and all(map(is_number, cells)):
            continue
        require(
            name and fold(name) not in lists,
            f"Column {index + 1} of {path} needs a name of its own, above its words.",
        )
        words: dict[tuple[str, ...], str] = {}  # By their terms: a swap can't tell spellings apart.
        frames = tuple(dict.fromkeys(cell for cell in cells if "{}" in cell))
        for cell in (cell for cell in cells if cell not in frames):
            require(
                terms(cell) and len(cell) <= _LONGEST_ENTRY and not _SEVERAL.search(cell),
                f"{clip(cell)!r} in {path} is not one word or name. A list holds one in each cell, "
                f"of up to {_LONGEST_ENTRY} characters.",
            )
            words.setdefault(tuple(terms(cell)), " ".join(cell.split()))
        require(
            len(words) >= 2,
            f"The column {name!r} of {path} needs two or more different words below its name.",
        )
        logger.info("Using the word list %r: %d words, from %r.", name, len(words), cells[0])
        require(
            all(frame.count("{}") == 1 for frame in frames),
            f"Each sentence in the column {name!r} of {path} must hold {{}} just once.",
        )
        name = fold(name) if fold(name) in usual else name
        sentence = next(iter(frames), "{}.")
        lists[fold(name)] = WordList(name, tuple(words.values()), sentence, frames)
    require(lists, f"{path} holds no words. Put a list in each column, under its name.")
    return list(lists.values())
