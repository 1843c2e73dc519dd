"""JSON and JSON Lines."""

import json
import re
from typing import Any

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import MAX_JSON_DEPTH, Table, check_size

NOT_SPACE = re.compile(r"\S")


def read_json(text: str, origin: str, settings: DataSettings) -> Table:
    documents = _documents(text, origin)
    records = _records(documents[0], origin) if len(documents) == 1 else documents
    require(
        all(isinstance(record, dict) for record in records)
        or all(isinstance(record, str | None) for record in records),
        f'{origin} must hold one object a row, such as {{"text": "Fine.", "label": 1}}.',
    )
    rows = [_flatten(r, origin) if isinstance(r, dict) else {"text": r} for r in records]
    names = list(dict.fromkeys(name for row in rows for name in row))
    check_size(origin, rows=len(rows), columns=len(names))
    return Table(origin, names, [[row.get(name) for row in rows] for name in names])


def _documents(text: str, origin: str) -> list[Any]:
    """The values that follow one another in the text, so that the suffix needn't be right."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
    documents, position = [], 0
    while start := NOT_SPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise _too_deep(origin) from None
        except ValueError as error:
            line = getattr(error, "lineno", text.count("\n", 0, start.start()) + 1)
            reason = getattr(error, "msg", error)
            raise UserError(f"{origin}, line {line}, is not valid JSON: {reason}.") from None
        documents.append(document)
        if len(documents) % 10_000 == 0:
            check_size(origin, rows=len(documents))
    return documents


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    require(len(record) == len(pairs), "an object has the same key twice")
    return record


def _records(document: Any, origin: str) -> list[Any]:
    """The rows of a list, of a wrapper around one, or of the layouts that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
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
    if all(isinstance(value, dict) for value in values):
        if not all(key.isdigit() for key in values[0]):
            return values  # Rows by their ids.
        return [{name: cells.get(key) for name, cells in document.items()} for key in values[0]]
    return [document]


def _flatten(record: dict[str, Any], origin: str, depth: int = 1) -> dict[str, Any]:
    """Turns {"review": {"body": ...}} into the column "review.body"."""
    if depth > MAX_JSON_DEPTH:
        raise _too_deep(origin)
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict):
            inner = _flatten(value, origin, depth + 1)
            flat.update({f"{name}.{key}": cell for key, cell in inner.items()})
        else:
            flat[str(name)] = value
    return flat


def _too_deep(origin: str) -> UserError:
    return UserError(f"{origin} nests over {MAX_JSON_DEPTH} levels deep. Save it as flat rows.")
