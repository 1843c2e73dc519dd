"""CSV and its relatives, and plain text."""

import contextlib
import csv
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.columns import TEXT_NAMES
from hiconcept_jax.data.readers.decoding import TextFile, split_lines
from hiconcept_jax.data.readers.headers import Row, grid_table, named_header, usual_width
from hiconcept_jax.data.readers.limits import (
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    check_row,
    check_size,
)
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import GrowingColumn, Spill, Table, fold

logger = logging.getLogger(__name__)

DELIMITERS = "\t;|,"  # In a tie, the one that is rarest in prose wins.
_SAMPLE_ROWS = 200
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)


def read_delimited(text: TextFile, settings: DataSettings, usual: str = ",") -> Table:
    """`usual` is the delimiter that the file's suffix promises."""
    declared = _SEP_LINE.match(text.start)
    chosen = "\t" if settings.delimiter == "tab" else settings.delimiter
    delimiter = chosen or (declared[1] if declared else _detect_delimiter(text, settings) or usual)

    def rows(**dialect: Any) -> Iterator[Row]:
        lines = text.lines()
        if declared:  # Its line break stays, for the line numbers.
            lines = itertools.chain(["\n"], itertools.islice(lines, 1, None))
        return _rows(lines, text.origin, delimiter, **dialect)

    literal = delimiter == "\t" and _quotes_are_literal(rows, text.origin)
    return grid_table(rows(quoting=csv.QUOTE_NONE) if literal else rows(), text.origin, settings)


def read_lines(text: TextFile, settings: DataSettings) -> Table:
    """One text a line, unless it is a table: Excel saves those as .txt too."""

    def lines() -> Iterator[str]:
        return filter(None, map(str.rstrip, text.lines()))

    top = list(itertools.islice(lines(), _SAMPLE_ROWS))
    tabbed = sum("\t" in line.lstrip() for line in top)
    if (
        not top
        or settings.delimiter
        or _SEP_LINE.match(text.start)
        # A row without its text or its label has its tab at one end.
        or (tabbed and all("\t" in line for line in text.lines() if line.strip()))
        or any(_has_header(_sample(text.start, d), settings) for d in DELIMITERS)
    ):
        return read_delimited(text, settings)
    if tabbed > len(top) / 2:
        logger.warning(
            "%s: reading each line as one text, though most have a tab. If it is a table, set "
            "data.delimiter=tab.",
            text.origin,
        )
    named = settings.header_line != 0 and fold(top[0]) in TEXT_NAMES
    texts = GrowingColumn(Spill(), itertools.islice(lines(), named, None))
    return Table(text.origin, ["text"], [texts.cells()])


def _has_header(rows: list[Row], settings: DataSettings) -> bool:
    header = named_header(rows, settings)
    if not header or header.filled < 2:
        return False
    only_names = all(re.fullmatch(r"(\w+( \w+)?)?", cell) for cell in header.cells)
    # Further down, it may be a short text, unless the other lines split as it does.
    return only_names and (header is rows[0] or len(header.cells) == usual_width(rows))


def _rows(lines: Iterator[str], origin: str, delimiter: str, **dialect: Any) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    first, line, characters = next(lines, ""), 1, 0

    def counted() -> Iterable[str]:
        nonlocal characters
        for text in itertools.chain([first], lines):
            characters += len(text)
            check_row(origin, line, characters)
            yield text

    # A space after the delimiter is padding if the first line has it too, and otherwise text.
    padded = f"{delimiter} " in re.sub('"[^"]*"', '""', first)
    reader = csv.reader(
        counted(), delimiter=delimiter, skipinitialspace=padded, strict=True, **dialect
    )
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                check_size(origin, columns=len(cells))
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line, characters = reader.line_num + 1, 0
    except csv.Error as error:
        raise UserError(
            f"{origin}, line {line}, is not valid CSV ({error}). A cell that opens with a double "
            f'quote must close with one, write "" for a quote inside, and have at most '
            f"{MAX_CELL_CHARACTERS:,} characters."
        ) from None


def _quotes_are_literal(rows: Callable[..., Iterator[Row]], origin: str) -> bool:
    """Some programs quote tab-separated cells; in others' files a quote is just a character."""
    widths = (len(row.cells) for row in rows(quoting=csv.QUOTE_NONE))
    regular = len(set(itertools.dropwhile(lambda width: width == 1, widths))) == 1
    try:
        suspects = [row.line for row in rows() if any("\t" in c and "\n" in c for c in row.cells)]
    except UserError:
        if regular:
            return True
        raise
    if not suspects:
        return False
    # If every line is a whole row, then a stray quote has swallowed some.
    logger.warning(
        "%s, line %d: a quote spans tabs and lines, and is read as %s. If that is wrong, save the "
        "file with commas.",
        *(origin, suspects[0], "a plain character" if regular else "enclosing one cell"),
    )
    return regular


def _sample(text: str, delimiter: str) -> list[Row]:
    quoting = (
        csv.QUOTE_NONE if delimiter == "\t" and '"\t' not in text[:1000] else csv.QUOTE_MINIMAL
    )
    rows = []
    # The wrong delimiter, or the cut, may break the quoting. The rows before that still tell.
    with contextlib.suppress(UserError):
        for row in _rows(split_lines([text], ""), "", delimiter, quoting=quoting):
            rows.append(row)
            if len(rows) == _SAMPLE_ROWS:
                break
    return rows


def _detect_delimiter(text: TextFile, settings: DataSettings) -> str:
    """Returns the delimiter, or "" for a single column.

    `csv.Sniffer` and CleverCSV don't look for column names, so they split a lone column of prose
    at its punctuation, and they choose silently where two delimiters fit.
    """
    samples = {delimiter: _sample(text.start, delimiter) for delimiter in DELIMITERS}
    headers = {d: row for d, rows in samples.items() if (row := named_header(rows, settings))}
    if headers:
        widest = max(headers, key=lambda delimiter: len(headers[delimiter].cells))
        return widest if len(headers[widest].cells) > 1 else ""

    def regularity(delimiter: str) -> float:
        rows = samples[delimiter]
        if not rows or (width := usual_width(rows)) == 1:
            return 0
        return round(sum(len(row.cells) == width for row in rows) / len(rows), 1)

    best = max(DELIMITERS, key=regularity)
    widths = {d: {len(row.cells) for row in rows} for d, rows in samples.items()}
    # Under a wrong delimiter, quotes cut the sample short.
    whole = [d for d in DELIMITERS if len(samples[d]) >= len(samples[best])]
    perfect = [d for d in whole if len(widths[d]) == 1 and widths[d] != {1}]
    require(
        best == "\t" or len(perfect) < 2,
        f"Every line of {text.origin} splits evenly at {' and at '.join(map(repr, perfect))}. "
        "Set data.delimiter to the one that separates the columns, or add a header.",
    )
    return best if regularity(best) > 0 else ""
