"""Excel workbooks."""

import zipfile
from typing import IO, Any

from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.data.readers.headers import Row, grid_table, named_header
from hiconcept_jax.data.readers.limits import check_size, check_unpacked
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table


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
    if settings.sheet:
        require_choice("data.sheet", settings.sheet, [s.title for s in book.worksheets])
        return grid_table(_rows(book[settings.sheet], origin), origin, settings)
    sheets = {s.title: _rows(s, origin) for s in book.worksheets if s.sheet_state == "visible"}
    filled = [name for name, rows in sheets.items() if rows]
    require(filled, f"{origin} is empty.")
    # Notes and summaries often sit beside the one sheet of texts.
    found = [name for name in filled if named_header(sheets[name], settings)] or filled
    require(len(found) == 1, f"{origin} has several sheets. Set data.sheet: {', '.join(found)}.")
    return grid_table(sheets[found[0]], origin, settings)


def _rows(sheet: Any, origin: str) -> list[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    rows: list[Row] = []
    width = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        width = max(width, len(values))
        check_size(origin, rows=line)
        cells = [unescape(v) if isinstance(v, str) else "" if v is None else v for v in values]
        if (row := Row(line, cells)).filled:
            rows.append(row)
            check_size(origin, rows=len(rows), columns=width)
    return [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows]
