"""Excel workbooks."""

import functools
import logging
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.data.readers.headers import Row, grid_table, named_header
from hiconcept_jax.data.readers.limits import check_size, check_unpacked
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table

_REFERENCE_OR_CALL = re.compile(r"[A-Z](\$?\d|\()")

logger = logging.getLogger(__name__)


class _Sheet(NamedTuple):
    rows: list[Row]
    uncomputed: list[Any]  # The cells whose formula has no value.


def read_workbook(file: IO[bytes], origin: str, settings: DataSettings) -> Table:
    """A workbook is held in memory, as its table of shared strings must be anyway."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        check_unpacked(origin, sum(member.file_size for member in archive.infolist()))
        require(
            any(name.startswith("xl/") for name in archive.namelist()),
            f"{origin} is a zip archive but no .xlsx workbook. Unpack it, or save it as CSV.",
        )
    book = openpyxl.load_workbook(file, read_only=True)
    computed = functools.cache(lambda: openpyxl.load_workbook(file, read_only=True, data_only=True))
    names = [s.title for s in book.worksheets if s.sheet_state == "visible"]
    if settings.sheet:
        require_choice("data.sheet", settings.sheet, [s.title for s in book.worksheets])
        names = [settings.sheet]
    sheets = {name: _read_sheet(book[name], computed, origin) for name in names}
    filled = [name for name, sheet in sheets.items() if sheet.rows]
    require(filled, f"{origin} is empty.")
    # Notes and summaries often sit beside the one sheet of texts.
    found = [name for name in filled if named_header(sheets[name].rows, settings)] or filled
    require(len(found) == 1, f"{origin} has several sheets. Set data.sheet: {', '.join(found)}.")
    rows, uncomputed = sheets[found[0]]
    if uncomputed:
        logger.warning(
            "%s has formulas without a computed value, whose content is not read (%d in all). The "
            "first is in row %d, column %s: %r. pandas saves a text that starts with = as a "
            "formula: save such texts as CSV. Real formulas get values once a spreadsheet program "
            "saves the file.",
            *(origin, len(uncomputed), uncomputed[0].row, uncomputed[0].column_letter),
            str(uncomputed[0].value)[:60],
        )
    return grid_table(rows, origin, settings)


def _read_sheet(sheet: Any, computed: Callable[[], Any], origin: str) -> _Sheet:
    """The workbook's `computed` values are a second reading, which only a formula needs."""
    from openpyxl.utils.escape import unescape

    rows: list[Row] = []
    width, uncomputed, results = 0, [], None
    for line, cells in _numbered(sheet):
        width = max(width, len(cells))
        check_size(origin, rows=line)
        if any(cell.data_type == "f" for cell in cells):
            results = results or _numbered(computed()[sheet.title])
            written, cells = cells, next(row for number, row in results if number == line)
            uncomputed += [a for a, b in zip(written, cells, strict=True) if _lacks_value(a, b)]
        values = ("" if cell.value is None else cell.value for cell in cells)
        if (row := Row(line, [unescape(v) if isinstance(v, str) else v for v in values])).filled:
            rows.append(row)
            check_size(origin, rows=len(rows), columns=width)
    return _Sheet([Row(n, own + [""] * (width - len(own))) for n, own in rows], uncomputed)


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    return enumerate(sheet.iter_rows(), start=1)


def _lacks_value(written: Any, computed: Any) -> bool:
    """For a text as a formula, openpyxl saves no value, XlsxWriter a zero, and Excel an error."""
    if written.data_type != "f" or not isinstance(written.value, str):
        return False
    if computed.value is None:
        return computed.data_type == "n"  # An empty string has another type.
    stands_in = computed.value == 0 or computed.data_type == "e"
    return stands_in and not _REFERENCE_OR_CALL.search(written.value)
