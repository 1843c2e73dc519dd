"""CSV and its relatives, and plain text."""

import contextlib
import csv
import io
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

from hiconcept_jax.core.errors import UserError
from hiconcept_jax.data.columns import TEXT_NAMES
from hiconcept_jax.data.grid import Row, grid_table, named_header, usual_width
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import MAX_CELL_CHARACTERS, MAX_COLUMNS, Table, check_size, fold

logger = logging.getLogger(__name__)

DELIMITERS = "\t;|,"  # In a tie, the one that is rarest in prose wins.
SAMPLE_CHARACTERS = 1_000_000


def read_delimited(text: str, origin: str, settings: DataSettings) -> Table:
    delimiter = "\t" if settings.delimiter == "tab" else settings.delimiter
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*\n', text, re.IGNORECASE):
        delimiter = delimiter or declared[1]
        text = text[declared.end() - 1 :]  # Its line break stays, for the line numbers.
    delimiter = delimiter or _detect_delimiter(text, settings)
    rows = _tab_rows(text, origin) if delimiter == "\t" else list(_rows(text, origin, delimiter))
    return grid_table(rows, origin, settings)


def read_lines(text: str, origin: str, settings: DataSettings) -> Table:
    """One text a line, unless it is a table: Excel saves those as .txt too."""
    check_size(origin, rows=text.count("\n"))
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    headers = (named_header(_sample(text, delimiter)[:1], settings) for delimiter in DELIMITERS)
    if (
        settings.delimiter
        or all("\t" in line.strip() for line in lines)
        or any(header and _is_only_names(header) for header in headers)
    ):
        return read_delimited(text, origin, settings)
    if settings.header_line and fold(lines[0]) in TEXT_NAMES:
        del lines[0]
    return Table(origin, ["text"], [list(lines)])


def _is_only_names(row: Row) -> bool:
    return row.filled > 1 and all(re.fullmatch(r"(\w+( \w+)?)?", cell) for cell in row.cells)


def _rows(text: str, origin: str, delimiter: str, **dialect: Any) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    # A space after the delimiter is padding if the first line has it too, and otherwise text.
    padded = f"{delimiter} " in text[: text.find("\n")]
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=padded, strict=True, **dialect
    )
    line = 1
    try:
        for count, cells in enumerate(reader):
            if count % 10_000 == 0 or len(cells) > MAX_COLUMNS:
                check_size(origin, rows=count, columns=len(cells))
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{origin}, line {line}, is not valid CSV ({error}). A cell that opens with a double "
            f'quote must close with one, write "" for a quote inside, and have at most '
            f"{MAX_CELL_CHARACTERS:,} characters."
        ) from None


def _tab_rows(text: str, origin: str) -> list[Row]:
    """Some programs quote tab-separated cells; in others' files a quote is just a character."""
    literal = list(_rows(text, origin, "\t", quoting=csv.QUOTE_NONE))
    widths = [len(row.cells) for row in literal]
    regular = len(set(itertools.dropwhile(lambda width: width == 1, widths))) == 1
    try:
        quoted = list(_rows(text, origin, "\t"))
    except UserError:
        if regular:
            return literal
        raise
    suspects = [row.line for row in quoted if any("\t" in c and "\n" in c for c in row.cells)]
    if not suspects:
        return quoted
    # If every line is a whole row, then a stray quote has swallowed some.
    logger.warning(
        "%s, line %d: a quote spans tabs and lines, and is read as %s. If that is wrong, save the "
        "file with commas.",
        *(origin, suspects[0], "a plain character" if regular else "enclosing one cell"),
    )
    return literal if regular else quoted


def _sample(text: str, delimiter: str) -> list[Row]:
    quoting = (
        csv.QUOTE_NONE if delimiter == "\t" and '"\t' not in text[:1000] else csv.QUOTE_MINIMAL
    )
    rows = []
    # The wrong delimiter, or the cut, may break the quoting. The rows before that still tell.
    with contextlib.suppress(UserError):
        for row in _rows(text[:SAMPLE_CHARACTERS], "", delimiter, quoting=quoting):
            rows.append(row)
            if len(rows) == 200:
                break
    return rows


def _detect_delimiter(text: str, settings: DataSettings) -> str:
    samples = {delimiter: _sample(text, delimiter) for delimiter in DELIMITERS}
    headers = {d: row for d, rows in samples.items() if (row := named_header(rows, settings))}
    if headers:
        widest = max(headers, key=lambda delimiter: len(headers[delimiter].cells))
        return widest if len(headers[widest].cells) > 1 else ","

    def regularity(delimiter: str) -> float:
        rows = samples[delimiter]
        if not rows or (width := usual_width(rows)) == 1:
            return 0
        return round(sum(len(row.cells) == width for row in rows) / len(rows), 1)

    best = max(DELIMITERS, key=regularity)
    return best if regularity(best) > 0 else ","
