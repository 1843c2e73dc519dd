"""From a file to its bytes, and from bytes to text."""

import codecs
import gzip
import logging
import re
from pathlib import Path

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.table import MAX_BYTES, check_size

logger = logging.getLogger(__name__)

# UTF-32 comes first, because one of its marks starts with one of UTF-16's.
BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
ENCODING_FIX = "Save it as UTF-8, or set data.encoding (such as cp1251 or shift_jis)."


def read_bytes(path: Path) -> bytes:
    check_size(path, size=path.stat().st_size)
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)  # A pipe has no size to check beforehand.
    check_size(path, size=len(content))
    if not content.startswith(b"\x1f\x8b"):
        return content
    # Seeking discards what it decompresses, so a file past the limit is refused in little memory.
    with gzip.open(path) as unzipped:
        check_size(path, size=unzipped.seek(MAX_BYTES + 1))
    return gzip.decompress(content)


def decode(content: bytes, origin: str, encoding: str = "") -> str:
    """The file's text, with every line ending turned into a line feed."""
    encoding = encoding or _detect_encoding(content, origin)
    try:
        text = content.decode(encoding)
    except LookupError:
        raise UserError(f"Unknown data.encoding {encoding!r}. Try utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{origin}, line {line}, is not valid {encoding}. {ENCODING_FIX}") from None
    require("\0" not in text, f"{origin} holds NUL bytes, which text doesn't. {ENCODING_FIX}")
    # Joined files have a byte-order mark at each joint, and DOS programs end a file with Ctrl-Z.
    text = unify_line_endings(text).lstrip("\ufeff").replace("\n\ufeff", "\n")
    text = text.removesuffix("\x1a")
    # Pasted from a chat, a file keeps its code fence. The line break stays, for the line numbers.
    fenced = re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] if fenced else text


def unify_line_endings(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _detect_encoding(content: bytes, origin: str) -> str:
    for encoding, marks in BYTE_ORDER_MARKS.items():
        if content.startswith(marks):
            return encoding
    start = content[:4096]
    if start.count(0) > len(start) / 10:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    readable = content.decode("utf-8", errors="ignore")
    broken_bytes = len(content) - len(readable.encode())
    non_ascii = len(readable) - len(readable.encode("ascii", errors="ignore"))
    if non_ascii * 10 >= broken_bytes:
        return "utf-8"  # If it is partly broken, decoding names the line.
    # Western words have few accents in a row; other scripts, read this way, have nothing else.
    in_runs = sum(map(len, re.findall(rb"[\xc0-\xff]{4,}|[\x80-\xff]{6,}", content)))
    require(
        in_runs < broken_bytes / 5, f"{origin} is neither UTF-8 nor Windows-1252. {ENCODING_FIX}"
    )
    logger.warning("%s is not UTF-8; reading it as Windows-1252 (see data.encoding).", origin)
    return "cp1252"
