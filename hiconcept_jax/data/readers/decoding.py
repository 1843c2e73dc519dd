"""From bytes to text, a block at a time."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO

import chardet

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.readers import unpacking
from hiconcept_jax.data.readers.limits import check_row, check_size
from hiconcept_jax.data.settings import DataSettings

logger = logging.getLogger(__name__)

ENCODING_FIX = "Save it as UTF-8, or set data.encoding (such as cp1251 or shift_jis)."
PIECE_CHARACTERS = 1 << 20
_UNSET = DataSettings()
_SAMPLE_BYTES = 200_000
_START_CHARACTERS = 1_000_000


class TextFile:
    """A file's text, with every line ending turned into a line feed. One pass runs at a time."""

    def __init__(self, file: IO[bytes], origin: str, settings: DataSettings = _UNSET) -> None:
        self.origin, self._file = origin, file
        self._encoding = settings.encoding or _guess(file, origin, settings.fallback_encoding)
        self.start, lines = "", 0  # Enough of the text to tell its layout.
        for piece in self.pieces():  # This pass is quick, and refuses before any slow one.
            self.start += piece[: _START_CHARACTERS - len(self.start)]
            lines += piece.count("\n")
            check_size(origin, rows=lines)

    def pieces(self) -> Iterator[str]:
        self._file.seek(0)
        reader, line = _Reader(self._file, self._encoding, "surrogateescape", newline="\n"), 1
        try:
            # Each piece ends with its line, so that no line ending is cut in two.
            while text := reader.read(PIECE_CHARACTERS) + reader.readline(PIECE_CHARACTERS):
                text = _tidy(text)
                if bad := re.search("[\0\udc80-\udcff]", text):
                    line += text.count("\n", 0, bad.start())
                    nul = f"{self.origin}, line {line}, holds NUL bytes, which text doesn't."
                    require(bad[0] != "\0", f"{nul} {ENCODING_FIX}")
                    raise UnicodeError
                line += text.count("\n")
                yield text
        except UnicodeError:
            raise UserError(
                f"{self.origin}, line {line}, is not valid {self._encoding}. {ENCODING_FIX}"
            ) from None

    def lines(self) -> Iterator[str]:
        return split_lines(self.pieces(), self.origin)


class _Reader(io.TextIOWrapper):
    def close(self) -> None:
        """Leaves the file open for the next pass."""


def split_lines(pieces: Iterable[str], origin: str) -> Iterator[str]:
    """Yields the text's lines, each with its line feed."""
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


def _tidy(text: str) -> str:
    # Joined files have a byte-order mark at each joint, and DOS programs end a file with Ctrl-Z.
    text = unify_line_endings(text).replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    # Pasted from a chat, a file keeps its code fence. The line break stays, for the line numbers.
    fenced = re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] if fenced else text


def _guess(file: IO[bytes], origin: str, fallback: str) -> str:
    """Guesses from the first lines that are not plain ASCII, however late those come."""
    sample = b""
    file.seek(0)
    while block := file.read(unpacking.BLOCK_BYTES):
        lines = block.splitlines(keepends=True)
        sample += b"".join(line for line in lines if not line.isascii() or b"\0" in line)
        if len(sample) > _SAMPLE_BYTES:
            break
    guess = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, prefer_superset=True)["encoding"]
    if guess and guess.lower().startswith("utf"):
        return guess
    if fallback:
        return fallback
    # chardet takes UTF-8 with a few stray bytes for a rare code page, which garbles every accent.
    as_utf8 = re.findall(r"[^\0-\x7f]", sample.decode(errors="replace"))
    if not guess or as_utf8.count("\ufffd") <= len(as_utf8) / 2:
        return "utf-8"
    word = re.findall(rb"\w{0,20}[\x80-\xff]+\w{0,20}|$", sample)[0][:60].decode(guess, "ignore")
    message = "%s is not UTF-8; reading it as %s. If %r is misspelt, set data.encoding."
    logger.warning(message, origin, guess, word)
    return guess
