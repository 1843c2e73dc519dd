"""Finds the header and the data in rows of cells, from a CSV file or a spreadsheet."""

import array
import collections
import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.columns import expected_names, is_categorical
from hiconcept_jax.data.readers.limits import check_size
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import GrowingColumn, Spill, Table, fold, is_blank, is_number

logger = logging.getLogger(__name__)

MAX_TITLE_ROWS = 20
_SAMPLE_ROWS = 1000


class Row(NamedTuple):
    line: int  # Where it starts in the file, counted from 1.
    cells: list[Any]

    @property
    def filled(self) -> int:
        return sum(not is_blank(cell) for cell in self.cells)


class HeaderBelowTitles(DataSettings):
    """The layout of a table of words with a header of unknown names, which may follow a title."""


def grid_table(rows: Iterable[Row], origin: str, settings: DataSettings) -> Table:
    """`rows` has no empty rows, and is read once."""
    rows = itertools.dropwhile(lambda row: row.line < settings.header_line, rows)
    top = list(itertools.islice(rows, MAX_TITLE_ROWS + _SAMPLE_ROWS))
    require(top or settings.header_line > 1, f"{origin} is empty.")
    header, data = _find_header(top, origin, settings), itertools.chain(top, rows)
    if header is None:
        names = [str(i + 1) for i in range(usual_width(top))]
        return Table(origin, names, _columns(data, names, origin), has_header=False)
    if top[0] is not header:
        logger.info("%s: skipping what is above the header in line %d.", origin, header.line)
    names = [str(cell).strip() for cell in header.cells]
    # Files that were joined repeat their header.
    below = (row for row in data if row.line > header.line and row.cells != header.cells)
    return Table(origin, names, _columns(below, names, origin))


def _columns(rows: Iterable[Row], names: list[str], origin: str) -> list[Sequence[Any]]:
    spill, width = Spill(), len(names)
    columns = [GrowingColumn(spill) for _ in names]
    # Where every line ends in a delimiter, the cell after it is no room for a spilled one.
    named = max((i for i, name in enumerate(names) if name), default=0) + 1
    count, short, unnamed = 0, array.array("q"), array.array("q")  # Line numbers.
    for count, (line, cells) in enumerate(rows, 1):
        if count % 1000 == 0:
            check_size(origin, rows=count, columns=width)
        if len(cells) < named:
            short.append(line)
        elif not all(map(is_blank, cells[named:])):
            if not all(map(is_blank, cells[width:])):
                raise _too_many_cells(origin, line, named)
            unnamed.append(line)
        for column, cell in itertools.zip_longest(columns, cells[:width], fillvalue=""):
            column.append(cell)  # type: ignore[union-attr]
    if 0 < len(unnamed) < count / 2:
        raise _too_many_cells(origin, unnamed[0], named)
    if short:
        logger.warning(
            "%s: %d rows lack their last cells, the first in line %d.", origin, len(short), short[0]
        )
    return [column.cells() for column in columns]


def _too_many_cells(origin: str, line: int, expected: int) -> UserError:
    return UserError(
        f"{origin}, line {line}, has more cells than the {expected} expected. Put texts that "
        "contain the delimiter in double quotes. If the layout was misjudged, set data.delimiter "
        "or data.header_line; a file of one text a line should end in .txt."
    )


def usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def named_header(rows: list[Row], settings: DataSettings) -> Row | None:
    """The row near the top that has the most expected column names, if any has."""
    expected = expected_names(settings)
    best, best_score, widest_above = None, (1, 0), 0
    for row in rows[:MAX_TITLE_ROWS]:
        known = len({fold(str(cell)) for cell in row.cells} & expected)
        # A lone "review" among rows as wide as its own is a text, not a column name.
        plausible = known > 1 or (row.filled > widest_above and not _is_data(row, rows, expected))
        if plausible and (known, row.filled) > best_score:
            best, best_score = row, (known, row.filled)
        widest_above = max(widest_above, row.filled)
    return best


def _is_data(row: Row, rows: list[Row], expected: set[str]) -> bool:
    """A class may be called "comment" too. Then it follows a row number, or fills many rows."""
    if is_number(row.cells[0]) and row is not rows[0]:
        return True
    others = [other.cells for other in rows[:_SAMPLE_ROWS] if other.cells != row.cells]
    return any(
        sum(cells[i : i + 1] == [cell] for cells in others) > max(1, len(others) / 10)
        for i, cell in enumerate(row.cells)
        if fold(str(cell)) in expected
    )


def _find_header(rows: list[Row], origin: str, settings: DataSettings) -> Row | None:
    if isinstance(settings, HeaderBelowTitles):
        return next(row for i, row in enumerate(rows) if not _is_title(row, rows[i + 1 :]))
    if settings.header_line == 0:
        return None
    if settings.header_line == 1:
        return rows[0]  # A sep= line or an empty one may stand above it.
    if settings.header_line > 1:
        found = [row for row in rows if row.line == settings.header_line]
        require(found, f"No row of {origin} starts in data.header_line {settings.header_line}.")
        return found[0]
    if header := named_header(rows, settings):
        return header
    # A title fills one cell.
    start = next((i for i, row in enumerate(rows[:MAX_TITLE_ROWS]) if row.filled > 1), 0)
    if _looks_like_names(rows[start], rows[start + 1 : start + _SAMPLE_ROWS]):
        logger.info("%s: line %d is the header (see data.header_line).", origin, rows[start].line)
        return rows[start]
    logger.warning("%s seems to have no header. If it has one, set data.header_line.", origin)
    return None


def _is_title(row: Row, below: list[Row]) -> bool:
    """A title is a phrase above an empty line, a comment, or one cell above further words."""
    if row.filled > 1 or not below:
        return False
    place, title = next((i, str(cell)) for i, cell in enumerate(row.cells) if not is_blank(cell))
    others = (cell for one in below for i, cell in enumerate(one.cells) if i != place)
    apart = below[0].line > row.line + 1 and " " in title.strip()
    return (
        apart
        or title.startswith("# ")
        or not all(is_blank(cell) or is_number(cell) for cell in others)
    )


def _looks_like_names(first: Row, below: list[Row]) -> bool:
    names = [str(cell).strip() for cell in first.cells]
    if len(names) > 1 and names == [str(i) for i in range(len(names))]:
        return True  # What pandas calls unnamed columns.
    stands_out = False
    for i, name in enumerate(names):
        cells = [str(row.cells[i]).strip() for row in below if i < len(row.cells)]
        cells = list(filter(None, cells))
        if is_number(name) or name in cells:
            return False
        if name and cells and (all(map(is_number, cells)) or is_categorical(cells)):
            stands_out = True
    return stands_out or all(
        len(name.split()) <= 2 and not name.endswith(("!", ".")) for name in names
    )
