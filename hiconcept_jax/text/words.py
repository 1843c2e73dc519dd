"""Whole words, at their place in the original text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Float, Int

# Scraped text often holds HTML escapes, at times with a space in the place of their "&".
_APOSTROPHE = r"['’]|[ &]\#39;(?=(?i:s|t|d|m|re|ve|ll)\b)"
# Markup is no word; Chinese and Japanese characters and emoji count one by one.
_PIECE = regex.compile(
    r"""(?P<markup></?[a-zA-Z][a-zA-Z0-9]*\s*/?>|<a\s+href=[^<>]{0,300}>|&lt;/?[a-zA-Z].{0,300}?&gt;
            |&[a-zA-Z]{2,6};|&?\#\d{2,5};|(?:quot|nbsp|amp);)
      | (?=[\p{Han}\p{Hiragana}])\X
      | (?:[a-zA-Z]\.){2,}  # As in "U.S."
      | (?:[\w--[\p{Han}\p{Hiragana}]]+)(?:(?:APOSTROPHE)[\w--[\p{Han}\p{Hiragana}]]+)*
      | (?=[^\s\x1f])\X""".replace("APOSTROPHE", _APOSTROPHE),
    regex.VERBOSE | regex.V1,
)
_NO_TERM = regex.compile(r"[\p{P}\p{N}\p{Sm}\p{Sc}\p{Sk}\p{C}]+")


class Word(NamedTuple):
    text: str
    start: int
    end: int


def split_words(text: str) -> list[Word]:
    """Words and punctuation marks, in order."""
    return [Word(m.group(), *m.span()) for m in _PIECE.finditer(text) if not m.group("markup")]


def term(word: Word) -> str:
    """The form in which words are counted. Empty for punctuation and numbers."""
    text = word.text.lower()
    if text.isalpha():
        return text
    return "" if _NO_TERM.fullmatch(text) else regex.sub(_APOSTROPHE, "'", text)


def terms(text: str) -> list[str]:
    return list(filter(None, map(term, split_words(text))))


def overlaps(words: Sequence[Word], offsets: Int[np.ndarray, "P 2"]) -> Bool[np.ndarray, "W P"]:
    """Which tokens make up each word. Special, prompt and padding tokens belong to none."""
    spans = np.array([(word.start, word.end) for word in words], int).reshape(-1, 2)
    starts, ends = offsets[:, 0], offsets[:, 1]
    return (starts < spans[:, 1:]) & (ends > spans[:, :1]) & (ends > starts)


def word_scores(
    words: Sequence[Word], offsets: Int[np.ndarray, "P 2"], scores: Float[np.ndarray, "P K"]
) -> Float[np.ndarray, "W K"]:
    """Each word's greatest token score; zero for a word that truncation cut off."""
    word, token = np.nonzero(overlaps(words, offsets))
    result = np.zeros((len(words), scores.shape[1]), np.float32)
    np.maximum.at(result, word, scores[token])
    return result
