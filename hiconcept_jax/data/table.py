"""What every reader returns. Cells are read on demand, so that no source lies in memory whole."""

import array
import dataclasses
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int


@dataclasses.dataclass(frozen=True)
class Table:
    origin: str
    names: list[str]  # May repeat. Without a header they are "1", "2", ...
    columns: Sequence[Sequence[Any]]  # Cells as the format typed them; a CSV's are all strings.
    has_header: bool = True
    # What the integers in a column stand for, where the source says so.
    label_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def cells(self, index: int) -> Sequence[Any]:
        """Returns a column with None for each blank cell, and classes by their names."""
        column, names = self.columns[index], self.label_names.get(self.names[index], [])

        def cell(row: int) -> Any:
            found = column[row]
            if names and isinstance(found, int) and found < len(names):
                return names[found] if found >= 0 else None
            return None if is_blank(found) else found

        return Lazy(cell, len(column))


def fold(name: str) -> str:
    """The form in which names are compared: 'Review Text ' equals 'review_text'."""
    return re.sub(r"[\s_\-/\ufeff\u200b]+", " ", name).strip().casefold()


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell != cell  # NaN is how pandas writes a missing cell.


def is_number(cell: Any) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?", str(cell).strip()) is not None


Item = TypeVar("Item")

_BYTES_IN_MEMORY = 1 << 22
_NOT_TEXT = -1


class Lazy(Sequence[Item]):
    """Item i is `read(i)`. A slice is a list."""

    def __init__(self, read: Callable[[int], Item], count: int) -> None:
        self._read, self._indexes = read, range(count)

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indexes[index]
        return list(map(self._read, chosen)) if isinstance(chosen, range) else self._read(chosen)

    def __iter__(self) -> Iterator[Item]:
        return map(self._read, self._indexes)


def select(items: Sequence[Item], rows: Int[np.ndarray, " n"]) -> Lazy[Item]:
    return Lazy(lambda place: items[int(rows[place])], len(rows))


class Spill:
    """Strings end to end in a temporary file. The system deletes it however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._size, self._at_end, self._lock = 0, True, threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, text: str) -> tuple[int, int]:
        """Where the text starts, and its size."""
        if not self._at_end:
            self._file.seek(self._size)
        start, self._at_end = self._size, True
        self._size += self._file.write(text.encode(errors="surrogatepass"))
        return start, self._size - start

    def read(self, start: int, size: int) -> str:
        with self._lock:  # Texts are tokenised in a second thread.
            self._at_end = False
            self._file.seek(start)
            return self._file.read(size).decode(errors="surrogatepass")


class GrowingColumn:
    """Collects cells. Strings go to `spill`, which all columns of a table share."""

    def __init__(self, spill: Spill, cells: Iterable[Any] = ()) -> None:
        self._spill, self._starts, self._sizes = spill, array.array("q"), array.array("i")
        self._others: list[Any] = []
        for cell in cells:
            self.append(cell)

    def append(self, cell: Any) -> None:
        if isinstance(cell, str):
            start, size = self._spill.add(cell)
        else:
            start, size = len(self._others), _NOT_TEXT
            self._others.append(cell)
        self._starts.append(start)
        self._sizes.append(size)

    def cells(self) -> Lazy[Any]:
        return Lazy(self._cell, len(self._starts))

    def _cell(self, row: int) -> Any:
        start, size = self._starts[row], self._sizes[row]
        return self._others[start] if size == _NOT_TEXT else self._spill.read(start, size)
