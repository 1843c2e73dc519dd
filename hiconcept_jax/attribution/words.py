"""Whole words, at their place in the original text."""

from typing import NamedTuple

import regex

# Markup is no word; Chinese and Japanese characters and emoji count one by one.
_PIECE = regex.compile(
    r"""(?P<markup></?[a-zA-Z][a-zA-Z0-9]*\s*/?>|&[a-zA-Z]{2,6};|&?\#\d{2,5};)
      | (?=[\p{Han}\p{Hiragana}])\X
      | (?:[\w--[\p{Han}\p{Hiragana}]]+)(?:['’][\w--[\p{Han}\p{Hiragana}]]+)*
      | (?=[^\s\x1f])\X""",
    regex.VERBOSE | regex.V1,
)


class Word(NamedTuple):
    text: str
    start: int
    end: int


def split_words(text: str) -> list[Word]:
    """Words and punctuation marks, in order."""
    return [Word(m.group(), *m.span()) for m in _PIECE.finditer(text) if not m.group("markup")]
