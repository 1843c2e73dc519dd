"""Parses JSON values one after another, from text that arrives in pieces."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.readers import limits

_NOT_SPACE = re.compile(r"\S")
_MARGIN = 16  # This near the end of what was read, a number, word or escape may be cut short.


class JsonStream:
    def __init__(self, pieces: Iterator[str], origin: str) -> None:
        self._pieces, self._origin = pieces, origin
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
        self._text, self._position, self._first_line = "", 0, 1

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._position)
            except RecursionError:
                raise too_deep(self._origin) from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or self._near_end(error.pos)
                if not (cut and self._read_more()):
                    raise self._invalid(error.msg, error.pos) from None
            except ValueError as error:
                raise self._invalid(str(error), self._position) from None
            else:
                if not (self._near_end(end) and self._read_more()):
                    self._position = end
                    return value

    def items(self) -> Iterator[Any]:
        """Of the list that starts at the next character."""
        self._take("[")
        if self.peek() == "]":
            self._take("]")
            return
        yield self.value()
        while self._take(",]") == ",":
            yield self.value()

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self._invalid(f"Expecting {' or '.join(map(repr, expected))}", self._position)
        self._position += 1
        return found

    def _near_end(self, position: int) -> bool:
        return position > len(self._text) - _MARGIN

    def _read_more(self) -> bool:
        """At least doubles the unparsed text, so that parsing a long value again stays cheap."""
        parts = [self._text[self._position :]]
        size, marks = len(parts[0]), _marks(parts[0])
        for piece in self._pieces:
            parts.append(piece)
            size, marks = size + len(piece), marks + _marks(piece)
            require(
                size <= limits.MAX_JSON_CHARACTERS and marks <= limits.MAX_JSON_PARTS,
                f"{self._origin} holds a JSON value of over {limits.MAX_JSON_CHARACTERS:,} "
                f"characters or {limits.MAX_JSON_PARTS:,} parts. Save it as JSON Lines.",
            )
            if size > 2 * len(parts[0]):
                break
        if len(parts) == 1:
            return False
        self._first_line += self._text.count("\n", 0, self._position)
        self._text, self._position = "".join(parts), 0
        return True

    def _invalid(self, reason: str, position: int) -> UserError:
        line = self._first_line + self._text.count("\n", 0, position)
        return UserError(f"{self._origin}, line {line}, is not valid JSON: {reason}.")


def too_deep(origin: str) -> UserError:
    return UserError(
        f"{origin} nests over {limits.MAX_JSON_DEPTH} levels deep. Save it as flat rows."
    )


def _marks(text: str) -> int:
    """An upper bound on the values in the text."""
    return sum(map(text.count, ",[{"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    require(len(record) == len(pairs), "an object has the same key twice")
    return record
