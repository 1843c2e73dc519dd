"""JSON and JSON Lines."""

import collections
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.columns import expected_names
from hiconcept_jax.data.readers import limits
from hiconcept_jax.data.readers.decoding import TextFile
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import GrowingColumn, Spill, Table, fold

_NOT_SPACE = re.compile(r"\S")
_MARGIN = 16  # This near the end of what was read, a number, word or escape may be cut short.


def read_json(text: TextFile, settings: DataSettings) -> Table:
    stream = _JsonStream(text.pieces(), text.origin)
    return records_table(_rows(stream, text.origin, expected_names(settings)), text.origin)


def records_table(records: Iterable[Any], origin: str) -> Table:
    """Returns the table of rows that are all dicts, or all texts."""
    spill, kinds = Spill(), set()
    columns: dict[str, GrowingColumn] = {}
    for count, record in enumerate(records):
        kinds.add(isinstance(record, dict))
        if len(kinds) > 1 or not isinstance(record, dict | str | None):
            raise _not_rows(origin)
        row = _flatten(record, origin) if isinstance(record, dict) else {"text": record}
        new = [name for name in row if name not in columns]
        if new or count % 1000 == 0:
            limits.check_size(origin, rows=count + 1, columns=len(columns) + len(new))
            columns |= {name: GrowingColumn(spill, itertools.repeat(None, count)) for name in new}
        for name, column in columns.items():
            column.append(row.get(name))
    return Table(origin, list(columns), [column.cells() for column in columns.values()])


def _rows(stream: "_JsonStream", origin: str, expected: set[str]) -> Iterator[Any]:
    """The content tells JSON from JSON Lines, so that the suffix needn't be right."""
    if stream.peek() == "[":
        yield from stream.items()
        if stream.peek():
            raise _not_rows(origin)
    elif stream.peek():
        first = stream.value()
        yield from [first] if stream.peek() else _records(first, origin, expected)
        while stream.peek():
            yield stream.value()


def _records(document: Any, origin: str, expected: set[str]) -> list[Any]:
    """The rows in a wrapper around a list, or in the layouts that pandas writes."""
    if not isinstance(document, dict):
        return [document]
    if isinstance(document.get("text"), str):
        return [document]  # JSON Lines of one row, whose lists are annotations.
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list)]
    tables = [rows for rows in lists if rows and all(isinstance(row, dict) for row in rows)]
    if tables:
        require(len(tables) == 1, f"{origin} holds several lists of rows. Save one on its own.")
        return tables[0]
    if {"columns", "data"} <= document.keys():
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if len(lists) == len(values):
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    if isinstance(document.get("texts"), list):  # Columns beside a name or a version.
        columns = {name: cells for name, cells in document.items() if isinstance(cells, list)}
        return _records(columns, origin, expected)
    if all(isinstance(value, dict) for value in values):
        keys = dict.fromkeys(key for cells in values for key in cells)
        outer, inner = (expected & set(map(fold, names)) for names in (document, keys))
        if not (all(map(str.isdigit, keys)) or (outer and not inner)):
            return values  # Rows by their ids.
        limits.check_size(origin, rows=len(keys), columns=len(document))
        return [{name: cells.get(key) for name, cells in document.items()} for key in keys]
    return [document]


def _flatten(record: dict[str, Any], origin: str, depth: int = 1) -> dict[str, Any]:
    """Turns {"review": {"body": ...}} into the column "review.body"."""
    if depth > limits.MAX_JSON_DEPTH:
        raise _too_deep(origin)
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict):
            inner = _flatten(value, origin, depth + 1)
            flat.update({f"{name}.{key}": cell for key, cell in inner.items()})
        else:
            if isinstance(value, list) and _nests_deeper(value, limits.MAX_JSON_DEPTH - depth):
                raise _too_deep(origin)
            flat[str(name)] = value
    return flat


def _nests_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(item, levels - 1) for item in inner)


def _not_rows(origin: str) -> UserError:
    return UserError(
        f'{origin} must hold one object a row, such as {{"text": "Fine.", "label": 1}}.'
    )


class _JsonStream:
    """Parses JSON values one after another, from text that arrives in pieces.

    The parsing is the `json` module's. `ijson` would name no line in an error, and would refuse
    the NaN that Python writes for a missing cell.
    """

    def __init__(self, pieces: Iterator[str], origin: str) -> None:
        self._pieces, self._origin = pieces, origin
        self._decoder = json.JSONDecoder(object_pairs_hook=without_repeats, strict=False)
        self._text, self._position, self._first_line = "", 0, 1

    def peek(self) -> str:
        """Returns the next character that is no space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def value(self) -> Any:
        """Returns the next value, and reads on until it is whole."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._position)
            except RecursionError:
                raise _too_deep(self._origin) from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or self._near_end(error.pos)
                if not (cut and self._read_more()):
                    raise self._invalid(error.msg, error.pos) from None
            except ValueError as error:
                raise self._invalid(str(error), self._position) from None
            else:
                if not (self._near_end(end) and self._read_more()):
                    self._position = end
                    return value

    def items(self) -> Iterator[Any]:
        """Yields the items of the list that starts at the next character."""
        self._take("[")
        if self.peek() == "]":
            self._take("]")
            return
        yield self.value()
        while self._take(",]") == ",":
            yield self.value()

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self._invalid(f"Expecting {' or '.join(map(repr, expected))}", self._position)
        self._position += 1
        return found

    def _near_end(self, position: int) -> bool:
        return position > len(self._text) - _MARGIN

    def _read_more(self) -> bool:
        """At least doubles the unparsed text, so that parsing a long value again stays cheap."""
        parts = [self._text[self._position :]]
        size, marks = len(parts[0]), _marks(parts[0])
        for piece in self._pieces:
            parts.append(piece)
            size, marks = size + len(piece), marks + _marks(piece)
            require(
                size <= limits.MAX_JSON_CHARACTERS and marks <= limits.MAX_JSON_PARTS,
                f"{self._origin} holds a JSON value of over {limits.MAX_JSON_CHARACTERS:,} "
                f"characters or {limits.MAX_JSON_PARTS:,} parts. Save it as JSON Lines.",
            )
            if size > 2 * len(parts[0]):
                break
        if len(parts) == 1:
            return False
        self._first_line += self._text.count("\n", 0, self._position)
        self._text, self._position = "".join(parts), 0
        return True

    def _invalid(self, reason: str, position: int) -> UserError:
        line = self._first_line + self._text.count("\n", 0, position)
        return UserError(f"{self._origin}, line {line}, is not valid JSON: {reason}.")


def _too_deep(origin: str) -> UserError:
    return UserError(
        f"{origin} nests over {limits.MAX_JSON_DEPTH} levels deep. Save it as flat rows."
    )


def _marks(text: str) -> int:
    """Returns an upper bound on the number of values in the text."""
    return sum(map(text.count, ",[{"))


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns a JSON object's pairs as a dict. Of a repeated key, `json` would keep the last."""
    if len(record := dict(pairs)) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f"an object has the same key twice: {key!r}")
    return record
