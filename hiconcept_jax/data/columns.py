"""Chooses the columns that hold the texts and the labels."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

from hiconcept_jax.base.errors import require, unknown_choice
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table, fold, is_blank, is_number

logger = logging.getLogger(__name__)

# Where several usual names are present, the first of each list wins and the rest are ambiguous.
TEXT_NAMES = (
    *("text", "texts", "sentence", "review", "review text", "comment", "comment text"),
    *("content", "body", "message", "tweet", "document"),
)
LABEL_NAMES = (
    *("label", "labels", "class", "class index", "category", "target", "sentiment"),
    *("gold", "gold label"),
)


PAIR_NAMES = (
    *(("premise", "hypothesis"), ("sentence1", "sentence2"), ("sentence 1", "sentence 2")),
    *(("question1", "question2"), ("text1", "text2"), ("text a", "text b")),
)


def with_usual_pair(table: Table, settings: DataSettings) -> DataSettings:
    """Chooses both text columns, where none is set and their names tell of sentence pairs."""
    names = {fold(name): name for name in table.names}
    if not (settings.text_column or settings.pair_column or names.keys() & TEXT_NAMES):
        for first, second in PAIR_NAMES:
            if first in names and second in names:
                return dataclasses.replace(
                    settings, text_column=names[first], pair_column=names[second]
                )
    return settings


def expected_names(settings: DataSettings) -> set[str]:
    """Folded names that give a header away. Numbers don't: they name columns without one."""
    chosen = (
        settings.text_column,
        settings.pair_column,
        settings.label_column,
        settings.split_column,
    )
    named = {fold(name) for name in chosen if not is_number(name)} - {"", "none"}
    return {*TEXT_NAMES, *LABEL_NAMES, *named}


def find_column(table: Table, name: str, setting: str) -> int:
    found = [i for i, other in enumerate(table.names) if other == name]
    found = found or [i for i, other in enumerate(table.names) if fold(other) == fold(name)]
    if not found:
        raise unknown_choice(setting, name, filter(None, table.names))
    return _one_of(table, found, f"{name!r} fits several columns of {table.origin}. Set {setting}")


def _one_of(table: Table, found: list[int], advice: str, offered: Sequence[str] = ()) -> int:
    """Returns the one column that was found, or else advises on the choice."""
    _require_own_names(table, found)
    names = dict.fromkeys(filter(None, offered or [table.names[i] for i in found]))
    require(len(found) == 1, f"{advice} to one of: {', '.join(names)}.")
    return found[0]


def _require_own_names(table: Table, among: list[int]) -> None:
    """No setting can choose between columns of one name."""
    names = [table.names[i] for i in among]
    for name in names:
        places = [str(i + 1) for i in among if table.names[i] == name]
        require(
            len(places) == 1,
            f"Columns {' and '.join(places)} of {table.origin} "
            + (f"share the name {name!r}" if name else "have no name")
            + ". Give each a name of its own in the header.",
        )


def text_column(table: Table, settings: DataSettings) -> int:
    if settings.text_column:
        return find_column(table, settings.text_column, "data.text_column")
    others = (settings.pair_column, settings.label_column, settings.split_column)
    taken = {*map(fold, others), *LABEL_NAMES} - {""}
    free = [i for i, name in enumerate(table.names) if fold(name) not in taken]
    words = [i for i in free if _mostly(table.columns[i], _is_words)]
    prose = [i for i in words if _mostly(table.columns[i], _is_prose)]
    usual = _usual(table, TEXT_NAMES, free)
    # A column named "review" may hold the stars, and the one beside it the text.
    found = [i for i in usual if i in words or fold(table.names[i]) == "text"]
    varied = [i for i in words if not is_categorical(table.columns[i])]
    found = found or prose or varied or words or usual
    if len(found) == 1 and (wordy := prose or varied) and found[0] not in wordy:
        _doubt_text_column(table, found[0], wordy[0], bool(prose))
    return _one_of(
        table,
        found,
        f"Can't tell which column of {table.origin} holds the texts. Set data.text_column "
        "(and data.pair_column, for sentence pairs)",
        table.names,
    )


def _doubt_text_column(table: Table, chosen: int, other: int, other_is_prose: bool) -> None:
    """A column named "text" may hold ids. Short texts are possible, so those only get a warning."""
    cells, (name, other_name) = table.columns[chosen], (table.names[i] for i in (chosen, other))
    holds = "numbers" if _mostly(cells, is_number) else "nothing" * all(map(is_blank, cells))
    message = (
        f"The column {name!r} of {table.origin} holds {holds or 'no sentences'}, and "
        f"{other_name!r} holds words. Set data.text_column to the one that the model reads."
    )
    require(not holds, message)
    if other_is_prose:
        logger.warning(message)


def label_column(table: Table, settings: DataSettings, text_index: int) -> int | None:
    if settings.label_column:
        return find_column(table, settings.label_column, "data.label_column")
    taken = {fold(settings.split_column), fold(settings.pair_column)} - {""}
    free = [i for i, name in enumerate(table.names) if i != text_index and fold(name) not in taken]
    if table.has_header:
        found = _usual(table, LABEL_NAMES, free)
    else:
        found = [i for i in free if is_categorical(table.columns[i])]
    if found:
        doubt = f"Can't tell which column of {table.origin} holds the labels."
        return _one_of(table, found, f"{doubt} Set data.label_column to none or")
    if free:
        others = ", ".join(table.names[i] for i in free)
        logger.warning("Using no labels. If one of (%s) has them, set data.label_column.", others)
    return None


def is_categorical(cells: Sequence[Any]) -> bool:
    sample = [str(cell) for cell in cells[:1000] if not is_blank(cell)]
    return 0 < len(set(sample)) <= len(sample) / 2


def _usual(table: Table, usual_names: tuple[str, ...], among: list[int]) -> list[int]:
    best = [i for i in among if fold(table.names[i]) == usual_names[0]]
    return best or [i for i in among if fold(table.names[i]) in usual_names]


def _mostly(cells: Sequence[Any], holds: Callable[[Any], bool]) -> bool:
    sample = [cell for cell in cells[:1000] if not is_blank(cell)]
    return sum(map(holds, sample)) > len(sample) / 2


def _is_words(cell: Any) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell))


def _is_prose(cell: Any) -> bool:
    # Chinese, Japanese and Thai put no spaces between words.
    return _is_words(cell) and (len(cell.split()) > 2 or (len(cell) > 10 and not cell.isascii()))
