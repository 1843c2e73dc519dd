"""The sizes past which a source is refused. docs/data.md lists them."""

from hiconcept_jax.base.errors import UserError

MAX_BYTES = 2**36
MAX_UNPACKED_BYTES = 2**30  # For a pipe, and for a compressed file unless it is itself large.
MAX_EXPANSION = 20  # Prose compresses to about a third.
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_ROW_CHARACTERS = 20_000_000
MAX_CELL_CHARACTERS = 5_000_000
MAX_JSON_DEPTH = 64
# One JSON object is parsed whole, so both its length and the number of its parts are limited.
MAX_JSON_CHARACTERS, MAX_JSON_PARTS = 2**28, 10_000_000


def check_size(origin: object, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    _check(origin, size, MAX_BYTES, "bytes")
    _check(origin, rows, MAX_ROWS, "rows or lines")
    _check(origin, columns, MAX_COLUMNS, "columns")
    _check(origin, rows * columns, MAX_CELLS, "cells")


def unpacked_limit(packed_size: int) -> int:
    return min(MAX_BYTES, max(MAX_UNPACKED_BYTES, MAX_EXPANSION * packed_size))


def check_unpacked(origin: object, size: int, packed_size: int = 0) -> None:
    _check(origin, size, unpacked_limit(packed_size), "bytes uncompressed")


def check_row(origin: object, line: int, characters: int) -> None:
    if characters > MAX_ROW_CHARACTERS:
        raise UserError(
            f"{origin}, line {line}, starts a row of over {MAX_ROW_CHARACTERS:,} characters. "
            "Give one text a row."
        )


def _check(origin: object, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UserError(f"{origin} has over {limit:,} {unit}. Pass a smaller sample of it.")
