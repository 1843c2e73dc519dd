"""Tests for `run_checks`. Each expects no change, unless it is given a class to move `toward`.

`field` names the column of a sentence pair to edit. A test fails if more than `max_rate` of the
texts that it applies to do not behave as expected.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.base.errors import require
from hiconcept_jax.data.load import check_pairs, pairs_by_row, texts_in
from hiconcept_jax.data.readers.objects import is_list
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.edit_tests import MAX_RATE, EditTest
from hiconcept_jax.trials.tests_file import read_tests

__all__ = ["delete", "insert", "load", "pairs", "swap"]


def swap(
    old: str | Sequence[str],
    new: str,
    *,
    field: str | None = None,
    toward: str | None = None,
    max_rate: float = MAX_RATE,
) -> EditTest:
    """Replaces a word or a phrase, or any of several, in any case. It keeps the case."""
    edit = Edit("swap", _phrases(old), _phrases([new])[0])
    return EditTest(edit=edit, field=field, toward=toward, max_rate=max_rate)


def insert(
    words: str | Sequence[str],
    *,
    field: str | None = None,
    toward: str | None = None,
    max_rate: float = MAX_RATE,
) -> EditTest:
    """Puts a word or a phrase before a random word. Of several, each gets its own place."""
    edit = Edit("insert", _phrases(words))
    return EditTest(edit=edit, field=field, toward=toward, max_rate=max_rate)


def delete(
    words: str | Sequence[str],
    *,
    field: str | None = None,
    toward: str | None = None,
    max_rate: float = MAX_RATE,
) -> EditTest:
    """Takes out every occurrence of a word or a phrase, or of any of several."""
    edit = Edit("delete", _phrases(words))
    return EditTest(edit=edit, field=field, toward=toward, max_rate=max_rate)


def pairs(source: Any, *, toward: str | None = None, max_rate: float = MAX_RATE) -> EditTest:
    """Compares your own texts and their edits: a file, a DataFrame or (original, edited) tuples."""
    name = "pairs"
    if isinstance(source, str | os.PathLike):
        name, found = f"pairs in {Path(source).name}", pairs_by_row(Path(source), DataSettings())
    elif is_list(source):
        listed = list(source)
        require(
            listed and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed),
            "pairs takes a list of (original, edited) tuples.",
        )
        sides = [texts_in(list(side)) for side in zip(*listed, strict=True)]
        found = list(zip(*sides, strict=True))
        check_pairs(enumerate(found), "the given pairs")
    else:
        found = pairs_by_row(source, DataSettings())
    return EditTest(name, pairs=tuple(found), toward=toward, max_rate=max_rate)


def load(path: str | os.PathLike[str]) -> list[EditTest]:
    """Returns the tests in a `tests.json`, or in the audit's directory that holds one."""
    return read_tests(Path(path).expanduser())


def _phrases(words: str | Sequence[str]) -> tuple[str, ...]:
    listed = tuple(words) if isinstance(words, list | tuple) else (words,)
    require(all(isinstance(w, str) for w in listed), f"Words must be strings, not {words!r}.")
    return tuple(str(word).strip() for word in listed)
