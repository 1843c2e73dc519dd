"""JSON and JSON Lines."""

import itertools
from collections.abc import Iterator
from typing import Any

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.cells import GrowingColumn, Spill
from hiconcept_jax.data.columns import expected_names
from hiconcept_jax.data.readers.decoding import TextFile
from hiconcept_jax.data.readers.json_stream import JsonStream, too_deep
from hiconcept_jax.data.readers.limits import MAX_JSON_DEPTH, check_size
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table, fold


def read_json(text: TextFile, settings: DataSettings) -> Table:
    origin, spill, kinds = text.origin, Spill(), set()
    columns: dict[str, GrowingColumn] = {}
    records = _rows(JsonStream(text.pieces(), origin), origin, expected_names(settings))
    for count, record in enumerate(records):
        kinds.add(isinstance(record, dict))
        if len(kinds) > 1 or not isinstance(record, dict | str | None):
            raise _not_rows(origin)
        row = _flatten(record, origin) if isinstance(record, dict) else {"text": record}
        new = [name for name in row if name not in columns]
        if new or count % 1000 == 0:
            check_size(origin, rows=count + 1, columns=len(columns) + len(new))
            columns |= {name: GrowingColumn(spill, itertools.repeat(None, count)) for name in new}
        for name, column in columns.items():
            column.append(row.get(name))
    return Table(origin, list(columns), [column.cells() for column in columns.values()])


def _rows(stream: JsonStream, origin: str, expected: set[str]) -> Iterator[Any]:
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
        check_size(origin, rows=len(keys), columns=len(document))
        return [{name: cells.get(key) for name, cells in document.items()} for key in keys]
    return [document]


def _flatten(record: dict[str, Any], origin: str, depth: int = 1) -> dict[str, Any]:
    """Turns {"review": {"body": ...}} into the column "review.body"."""
    if depth > MAX_JSON_DEPTH:
        raise too_deep(origin)
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict):
            inner = _flatten(value, origin, depth + 1)
            flat.update({f"{name}.{key}": cell for key, cell in inner.items()})
        else:
            if isinstance(value, list) and _nests_deeper(value, MAX_JSON_DEPTH - depth):
                raise too_deep(origin)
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
