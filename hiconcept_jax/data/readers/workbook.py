"""Excel workbooks."""

import collections
import contextlib
import logging
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.data.readers.headers import Row, grid_table, named_header
from hiconcept_jax.data.readers.limits import check_size, check_unpacked
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table

logger = logging.getLogger(__name__)


class _Sheet(NamedTuple):
    rows: list[Row]
    odd: dict[str, Any]  # By their address, the values that may stand in for a text.


def read_workbook(file: IO[bytes], origin: str, settings: DataSettings) -> Table:
    """A workbook is held in memory, as its table of shared strings must be anyway."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        check_unpacked(origin, sum(member.file_size for member in archive.infolist()))
        require(
            any(name.startswith("xl/") for name in archive.namelist()),
            f"{origin} is a zip archive but no .xlsx workbook. Unpack it, or save it as CSV.",
        )
    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    names = [s.title for s in book.worksheets if s.sheet_state == "visible"]
    if settings.sheet:
        require_choice("data.sheet", settings.sheet, [s.title for s in book.worksheets])
        names = [settings.sheet]
    sheets = {name: _read_sheet(book[name], origin) for name in names}
    filled = [name for name, sheet in sheets.items() if sheet.rows]
    # Notes and summaries often sit beside the one sheet of texts.
    found = [name for name in filled if named_header(sheets[name].rows, settings)] or filled
    require(len(found) < 2, f"{origin} has several sheets. Set data.sheet: {', '.join(found)}.")
    for name in found or names:
        if sheets[name].odd:
            _warn_of_formulas(file, name, sheets[name].odd, origin)
    require(found, f"{origin} is empty.")
    return grid_table(sheets[found[0]].rows, origin, settings)


def _read_sheet(sheet: Any, origin: str) -> _Sheet:
    from openpyxl.utils.escape import unescape

    rows: list[Row] = []
    width, odd, wordy = 0, [], collections.Counter[int]()
    for line, cells in enumerate(_cells(sheet), start=1):
        width = max(width, len(cells))
        check_size(origin, rows=line)
        for cell in cells:
            if _may_stand_in(cell):
                odd.append(cell)
            elif cell.value is not None and rows:
                wordy[cell.column] += 1 if isinstance(cell.value, str) else -1
        values = ("" if cell.value is None else cell.value for cell in cells)
        if (row := Row(line, [unescape(v) if isinstance(v, str) else v for v in values])).filled:
            rows.append(row)
            check_size(origin, rows=len(rows), columns=width)
    return _Sheet(
        [Row(line, own + [""] * (width - len(own))) for line, own in rows],
        {cell.coordinate: cell.value for cell in odd if cell.value != 0 or wordy[cell.column] > 0},
    )


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    return sheet.iter_rows()


def _may_stand_in(cell: Any) -> bool:
    """For a text as a formula, openpyxl saves no value, XlsxWriter a zero, and Excel an error."""
    is_saved = hasattr(cell, "coordinate")
    return is_saved and (cell.data_type, cell.value) in (("n", None), ("n", 0), ("e", "#NAME?"))


def _warn_of_formulas(file: IO[bytes], name: str, odd: dict[str, Any], origin: str) -> None:
    """Reads the sheet again, since openpyxl gives either the formulas or their values."""
    import openpyxl
    from openpyxl.formula.tokenizer import TokenizerError

    lost = []
    with contextlib.suppress(TokenizerError):  # It can't parse every formula that Excel can.
        for cells in _cells(openpyxl.load_workbook(file, read_only=True)[name]):
            lost += [cell for cell in cells if cell.data_type == "f" and cell.coordinate in odd]
    if lost:
        first, value = lost[0], odd[lost[0].coordinate]
        logger.warning(
            "%s has formulas that give no text (%d in all). The first is in row %d, column %s: %r, "
            "which is read as %s. pandas saves a text that starts with = as a formula: save such "
            "texts as CSV. Real formulas get values once a spreadsheet program saves the file.",
            *(origin, len(lost), first.row, first.column_letter, str(first.value)[:60]),
            "empty" if value is None else value,
        )
