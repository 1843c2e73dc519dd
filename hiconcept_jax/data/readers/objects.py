"""Rows that are already in memory. Objects are known by what they offer, and never imported."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.data.readers.arrow import arrow_table
from hiconcept_jax.data.readers.json_files import records_table
from hiconcept_jax.data.readers.limits import MAX_ROWS, check_size
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import GrowingColumn, Lazy, Spill, Table, is_blank


def read_object(data: Any, settings: DataSettings) -> Table:
    """Returns a table that later changes to `data` leave as it is. It may have no rows."""
    origin = f"the given {type(data).__name__}"
    if isinstance(data, Mapping) and data and all(map(_is_dataset, data.values())):
        splits = {str(name): dataset for name, dataset in data.items()}
        require_choice("data.hub_split", settings.hub_split, splits)
        data, origin = splits[settings.hub_split], f"{origin}, split {settings.hub_split}"
    if is_list(data):
        return _item_table(data, origin, settings)
    if hasattr(data, "iloc"):  # A pandas DataFrame.
        # A missing cell is empty, as it is in the frame's CSV file.
        frame = [
            (name, cells.astype(object).where(cells.notna(), "")) for name, cells in data.items()
        ]
        return _column_table(frame, origin)
    if _is_dataset(data):
        return _dataset_table(data, origin, settings)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):  # Arrow or Polars.
        import pyarrow

        return arrow_table(pyarrow.table(data), origin)
    if isinstance(data, Mapping):
        return _column_table(list(data.items()), origin)
    if isinstance(data, np.ndarray):
        return _column_table([(name, data[name]) for name in data.dtype.names or ()], origin)
    raise _not_rows(origin)


def _is_dataset(data: Any) -> bool:
    return hasattr(data, "features") and hasattr(data, "with_format")


def _dataset_table(dataset: Any, origin: str, settings: DataSettings) -> Table:
    if hasattr(dataset, "__len__"):
        # Unlike `dataset.data`, this follows `select`, `filter` and `shuffle`.
        table = arrow_table(dataset.with_format("arrow")[:], origin)
    else:
        table = _item_table(dataset.with_format(None), origin, settings)
    features = {name: getattr(f, "feature", f) for name, f in (dataset.features or {}).items()}
    names = {name: list(f.names) for name, f in features.items() if hasattr(f, "names")}
    return dataclasses.replace(table, label_names=names)


def _item_table(data: Any, origin: str, settings: DataSettings) -> Table:
    """Reads texts, dicts, or tuples, which are rows as in a file without a header."""
    items = items_of(data, origin)
    filled = [item for item in items if isinstance(item, np.ndarray) or not is_blank(item)]
    if filled and all(isinstance(item, dict) for item in filled):
        table = records_table((item if isinstance(item, dict) else {} for item in items), origin)
        return dataclasses.replace(table, columns=list(map(_with_lists, table.columns)))
    if filled and all(isinstance(item, list | np.ndarray) for item in filled):
        widths = sorted(set(map(len, filled)))
        require(len(widths) == 1, f"The rows of {origin} differ in length: {widths[:5]}.")
        rows = [row if isinstance(row, list | np.ndarray) else [None] * widths[0] for row in items]
        numbered = list(enumerate(zip(*rows, strict=True), 1))
        return dataclasses.replace(_column_table(numbered, origin), has_header=False)
    # Among texts, a spreadsheet's cell may have become a number.
    texts = any(isinstance(item, str) for item in filled)
    for item in filled:
        if not (texts and isinstance(item, str | numbers.Number)):
            raise _not_rows(f"{origin}, which holds {type(item).__name__} items")
    return _column_table([(settings.text_column or "text", items)], origin)


def is_list(data: Any) -> bool:
    """Returns whether the object is a run of items, and not a table with named columns."""
    if isinstance(data, np.ndarray):
        return not data.dtype.names
    if hasattr(data, "iloc"):
        return bool(data.ndim == 1)
    return not any(hasattr(data, name) for name in ("keys", "schema", "with_format"))


def items_of(data: Any, origin: str) -> list[Any]:
    """Returns a plain copy of each item of a list, an array, a Series or an iterator."""
    unordered_or_single = isinstance(data, str | bytes | bytearray | Set | Mapping)
    if unordered_or_single or not isinstance(data, Iterable) or getattr(data, "ndim", 1) == 0:
        raise _not_rows(origin)
    items = list(map(_plain, itertools.islice(data, MAX_ROWS + 1)))
    check_size(origin, rows=len(items))
    return items


def _column_table(columns: Sequence[tuple[Any, Any]], origin: str) -> Table:
    spill, names, cells = Spill(), [], []
    for name, column in columns:
        levels = name if isinstance(name, tuple) else (name,)
        names.append(".".join(filter(None, map(str, levels))).strip())
        items = items_of(column, f"{origin}, whose {names[-1]!r} is no list of cells")
        check_size(origin, rows=len(items), columns=len(columns))
        cells.append(_with_lists(GrowingColumn(spill, items).cells()))
    lengths = dict(zip(names, map(len, cells), strict=True))
    require(len(set(lengths.values())) < 2, f"The columns of {origin} differ in length: {lengths}.")
    return Table(origin, names, cells)


def _plain(cell: Any) -> Any:
    """Returns a copy of the cell in Python's own types, or None if it is missing."""
    if isinstance(cell, str):
        return str.__str__(cell)
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, np.ndarray) and cell.ndim:
        return cell.copy()  # A column of embeddings would take far more room as lists.
    if isinstance(cell, Mapping) or hasattr(cell, "_asdict"):
        fields = cell if isinstance(cell, Mapping) else cell._asdict()
        return {name: _plain(value) for name, value in fields.items()}
    if isinstance(cell, list | tuple | Set):
        return list(map(_plain, sorted(cell, key=str) if isinstance(cell, Set) else cell))
    if hasattr(cell, "as_py"):
        return cell.as_py()
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _with_lists(cells: Sequence[Any]) -> Lazy[Any]:
    def cell(row: int) -> Any:
        found = cells[row]
        return found.tolist() if isinstance(found, np.ndarray) else found

    return Lazy(cell, len(cells))


def _not_rows(what: str) -> UserError:
    return UserError(
        f"Can't read rows from {what}. Pass a DataFrame, a Series, a datasets.Dataset, a list of "
        "texts, a list of dicts or a dict of columns."
    )
