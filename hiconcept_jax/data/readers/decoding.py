"""From bytes to text, a block at a time."""

import codecs
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO

import chardet

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.readers.limits import check_row, check_size
from hiconcept_jax.data.readers.unpacking import blocks, first_bytes

logger = logging.getLogger(__name__)

_UNASKED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Offered too, so that other scripts are refused and do not pass for Western text.
_OTHER_SCRIPTS = ("cp1251", "cp932", "cp949", "gb18030")
ENCODING_FIX = "Save it as UTF-8, or set data.encoding (such as cp1251 or shift_jis)."
_SAMPLE_BYTES = 1 << 20
_START_CHARACTERS = 1_000_000


class TextFile:
    """A file's text, with every line ending turned into a line feed. One pass runs at a time."""

    def __init__(self, file: IO[bytes], origin: str, encoding: str = "") -> None:
        self.origin, self._file = origin, file
        self._encoding = encoding or _guess_encoding(file, origin)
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


def _guess_encoding(file: IO[bytes], origin: str) -> str:
    """Guesses from the first block that is not plain ASCII, however late that comes."""
    start = first_bytes(file, _SAMPLE_BYTES)
    samples = iter(lambda: file.read(_SAMPLE_BYTES), b"")
    sample = next(itertools.filterfalse(bytes.isascii, samples), start)
    guess = chardet.detect(
        sample, include_encodings=(*_UNASKED, *_OTHER_SCRIPTS), max_bytes=_SAMPLE_BYTES
    )
    encoding = codecs.lookup(guess["encoding"] or "utf-8").name
    require(encoding in _UNASKED, f"{origin} is neither UTF-8 nor Windows-1252. {ENCODING_FIX}")
    if encoding == "cp1252":
        logger.warning("%s is not UTF-8; reading it as Windows-1252 (see data.encoding).", origin)
    return encoding
