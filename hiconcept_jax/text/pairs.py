"""Texts as tokenizers get them. A sentence pair travels as one string."""

import re

PAIR_SEPARATOR = "\x1f"  # ASCII's unit separator. Readers replace it in users' own text.


def join_pair(first: str, second: str) -> str:
    return first + PAIR_SEPARATOR + second


def split_pair(text: str) -> tuple[str, str | None]:
    first, separator, second = text.partition(PAIR_SEPARATOR)
    return first, second if separator else None


def whole_characters(text: str) -> str:
    """JSON and command lines can bring half an emoji, which tokenizers refuse."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
