"""What every reader returns, and the limits that every reader keeps to."""

import dataclasses
import re
from typing import Any

from hiconcept_jax.core.errors import UserError

MAX_BYTES = 2**30  # After decompression.
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_CELL_CHARACTERS = 5_000_000
MAX_JSON_DEPTH = 64


@dataclasses.dataclass(frozen=True)
class Table:
    origin: str
    names: list[str]  # May repeat. Without a header they are "1", "2", ...
    columns: list[list[Any]]  # Cells as the format typed them; a CSV's are all strings.
    has_header: bool = True
    # What the integers in a column stand for, where the source says so.
    label_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def check_size(origin: object, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    for count, limit, unit in (
        (size, MAX_BYTES, "bytes uncompressed"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise UserError(f"{origin} has over {limit:,} {unit}. Pass a smaller sample of it.")


def fold(name: str) -> str:
    """The form in which names are compared: 'Review Text ' equals 'review_text'."""
    return re.sub(r"[\s_\-/\ufeff\u200b]+", " ", name).strip().casefold()


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell != cell  # NaN is how pandas writes a missing cell.


def is_number(cell: Any) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?", str(cell).strip()) is not None
