"""What every reader returns, and how its names and cells are judged."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Table:
    origin: str
    names: list[str]  # May repeat. Without a header they are "1", "2", ...
    columns: Sequence[Sequence[Any]]  # Cells as the format typed them; a CSV's are all strings.
    has_header: bool = True
    # What the integers in a column stand for, where the source says so.
    label_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def fold(name: str) -> str:
    """The form in which names are compared: 'Review Text ' equals 'review_text'."""
    return re.sub(r"[\s_\-/\ufeff\u200b]+", " ", name).strip().casefold()


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell != cell  # NaN is how pandas writes a missing cell.


def is_number(cell: Any) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?", str(cell).strip()) is not None
