"""Writes CSV that spreadsheets open correctly."""

import codecs
import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence

FORMULA_STARTS = ("=", "+", "-", "@")


def csv_lines(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    """Pass numbers as numbers: a string that could be a formula gets an apostrophe before it."""
    yield codecs.BOM_UTF8  # Without it, Excel reads UTF-8 as the system's legacy encoding.
    for row in itertools.chain([header], rows):
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell, row))
        yield line.getvalue().encode(errors="replace")


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    return b"".join(csv_lines(header, rows))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(FORMULA_STARTS) else value
    return None if value != value else value  # NaN becomes an empty cell.
