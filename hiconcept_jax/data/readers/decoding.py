"""From bytes to text, a block at a time."""

import codecs
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.readers.limits import check_row, check_size
from hiconcept_jax.data.readers.unpacking import blocks, first_bytes

logger = logging.getLogger(__name__)

# UTF-32 comes first, because one of its marks starts with one of UTF-16's.
BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
ENCODING_FIX = "Save it as UTF-8, or set data.encoding (such as cp1251 or shift_jis)."
_START_CHARACTERS = 1_000_000


class TextFile:
    """A file's text, with every line ending turned into a line feed. One pass runs at a time."""

    def __init__(self, file: IO[bytes], origin: str, encoding: str = "") -> None:
        self.origin, self._file = origin, file
        self._encoding = encoding or _detect_encoding(file, origin)
        try:
            b"text".decode(self._encoding, "ignore")
        except (LookupError, UnicodeError):
            raise UserError(f"Unknown data.encoding {encoding!r}. Try utf-8 or cp1252.") from None
        self.start, lines = "", 0  # Enough of the text to tell its layout.
        for piece in self.pieces():  # This pass is quick, and refuses before any slow one.
            self.start += piece[: _START_CHARACTERS - len(self.start)]
            lines += piece.count("\n")
            check_size(origin, rows=lines)

    def pieces(self) -> Iterator[str]:
        decoder, held, line = codecs.getincrementaldecoder(self._encoding)(), "", 1
        padded = itertools.chain(blocks(self._file), [b""])
        for number, (block, following) in enumerate(itertools.pairwise(padded)):
            try:
                text = held + decoder.decode(block, final=not following)
            except UnicodeError as error:
                before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
                line += held.count("\n") + before.count(b"\n")
                raise UserError(
                    f"{self.origin}, line {line}, is not valid {self._encoding}. {ENCODING_FIX}"
                ) from None
            require(
                "\0" not in text,
                f"{self.origin} holds NUL bytes, which text doesn't. {ENCODING_FIX}",
            )
            # A line ending may go on in the next block.
            held = re.findall(r"\r{0,2}\n?\Z", text[-3:])[0] if following else ""
            text = _tidy(text.removesuffix(held), first=number == 0, last=not following)
            line += text.count("\n")
            yield text

    def lines(self) -> Iterator[str]:
        return split_lines(self.pieces(), self.origin)


def split_lines(pieces: Iterable[str], origin: str) -> Iterator[str]:
    """Each with its line feed."""
    pending, line = "", 1
    for piece in pieces:
        *whole, pending = (pending + piece).split("\n")
        line += len(whole)
        yield from (text + "\n" for text in whole)
        check_row(origin, line, len(pending))
    if pending:
        yield pending


def unify_line_endings(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _tidy(text: str, *, first: bool, last: bool) -> str:
    # Joined files have a byte-order mark at each joint, and DOS programs end a file with Ctrl-Z.
    text = unify_line_endings(text).replace("\n\ufeff", "\n")
    text = text.lstrip("\ufeff") if first else text
    text = text.removesuffix("\x1a") if last else text
    # Pasted from a chat, a file keeps its code fence. The line break stays, for the line numbers.
    fenced = first and last and re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] if fenced else text


def _detect_encoding(file: IO[bytes], origin: str) -> str:
    start = first_bytes(file, 4096)
    for encoding, marks in BYTE_ORDER_MARKS.items():
        if start.startswith(marks):
            return encoding
    if start.count(0) > len(start) / 10:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    decoder, broken_bytes, non_ascii = codecs.getincrementaldecoder("utf-8")("ignore"), 0, 0
    for block in blocks(file):
        readable = decoder.decode(block)
        broken_bytes += len(block) - len(readable.encode())
        non_ascii += len(readable) - len(readable.encode("ascii", errors="ignore"))
    if non_ascii * 10 >= broken_bytes:
        return "utf-8"  # If it is partly broken, decoding names the line.
    # Western words have few accents in a row; other scripts, read this way, have nothing else.
    runs = re.compile(rb"[\xc0-\xff]{4,}|[\x80-\xff]{6,}")
    in_runs = sum(len(run) for block in blocks(file) for run in runs.findall(block))
    require(
        in_runs < broken_bytes / 5, f"{origin} is neither UTF-8 nor Windows-1252. {ENCODING_FIX}"
    )
    logger.warning("%s is not UTF-8; reading it as Windows-1252 (see data.encoding).", origin)
    return "cp1252"
