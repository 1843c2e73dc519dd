"""Whole words, at their place in the original text."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Float, Int

from hiconcept_jax.text.scripts import SPACED_LETTER as _LETTER
from hiconcept_jax.text.scripts import UNSPACED_LETTER, unspaced_spans

_FLAGS = regex.VERBOSE | regex.V1
# These tags only lay text out. Others, such as <s>, <title> and <code>, often are added tokens.
_LAYOUT_TAGS = """a|b|big|blockquote|body|br|center|dd|div|dl|dt|em|font|h[1-6]|hr|html|i|li|ol|p
    |pre|small|span|strike|strong|sub|sup|tbody|td|th|thead|tr|tt|u|ul|wbr"""
_MARKUP = rf"""</?(?i:{_LAYOUT_TAGS})\s*/?> | <a\s+href=[^<>]{{0,300}}>
    | &lt;/?[a-zA-Z].{{0,300}}?&gt; | &[a-zA-Z]{{2,6}}; | &?\#\d{{2,5}}; | (?:quot|nbsp|amp);"""
# The usual shapes of a tokenizer's added tokens. "[sic]" and "me@home" have none of them.
_PLACEHOLDER = rf"""</?[\p{{L}}_][\w▁:-]{{0,60}}(?:\ ?/)?> | <[|｜][\w▁:/-]{{1,60}}[|｜]>
    | \[/?(?:[A-Z][A-Z0-9_-]{{1,60}}|[a-zA-Z]{{1,30}}[0-9_][a-zA-Z0-9_]{{0,30}})\]
    | \{{\{{\w{{1,60}}\}}\}} | \$[A-Z]{{1,30}}\$ | @(?<!{_LETTER}@){_LETTER}+"""
_EMOTICON = rf"""(?: >?[:;=]['’]?-?(?:\)+|\(+|[DP])
    | (?=[:;=<>^-])(?<!{_LETTER})(?:[:;=]-?[pOo/\\|*\[\]](?![/\\*])|</?3+|\^_*\^|-_+-|>[_.]<|;_;)
    )(?!{_LETTER})"""
# Scraped text often holds HTML escapes, at times with a space in the place of their "&".
_APOSTROPHE = r"['’]|[ &]\#39;(?=(?i:s|t|d|m|re|ve|ll)\b)"
_PIECE = regex.compile(
    rf"""(?=[^\s\x1f])(?:
        (?P<markup>{_MARKUP})
      | (?:[a-zA-Z]\.){{2,}}  # As in "U.S."
      | (?:\d+(?:[.,/:]\d+)+{_LETTER}*|{_LETTER}+)(?:(?:{_APOSTROPHE}){_LETTER}+)*
      | (?P<unspaced>{UNSPACED_LETTER}[{UNSPACED_LETTER}\p{{M}}]*)
      | {_PLACEHOLDER} | {_EMOTICON} | [!?！？]{{2,}}
      | \X)""",
    _FLAGS,
)
_KEEPS_CASE = regex.compile(rf"{_PLACEHOLDER} | {_EMOTICON} | __\w+__", _FLAGS)
_NO_TERM = regex.compile(r"[[\p{P}\p{Sm}\p{Sk}\p{C}]--[!?¡¿！？؟%％٪‰]][_\p{C}]*", _FLAGS)
_REPEATED_MARK = regex.compile(r"([!?！？()])\1{2,}")


class Word(NamedTuple):
    text: str
    start: int
    end: int


def split_words(text: str) -> list[Word]:
    """Returns the words and punctuation marks, in order. Markup is neither."""
    words = []
    for piece in _PIECE.finditer(text):
        if piece.lastgroup is None:
            words.append(Word(piece.group(), *piece.span()))
        elif piece.lastgroup == "unspaced":
            run, start = piece.group(), piece.start()
            words += [Word(run[a:b], start + a, start + b) for a, b in unspaced_spans(run)]
    return words


def term(word: Word) -> str:
    """Returns the key under which a word is counted, or "" for plain punctuation."""
    return fold_word(word.text)


@functools.lru_cache(maxsize=1 << 16)
def fold_word(word: str) -> str:
    """Returns a word's term, which its spellings share. It is a key, and no spelling to show.

    A word doesn't tell its language, so "I" must meet both the English "i" and the Turkish "ı".
    """
    if _NO_TERM.fullmatch(word):
        return ""
    folded = unicodedata.normalize("NFD", lower_case(word)).casefold()
    folded = folded.replace("ı", "i").replace("i\u0307", "i")
    return _REPEATED_MARK.sub(r"\1\1", unicodedata.normalize("NFC", folded))


def lower_case(word: str) -> str:
    """Returns the word in lower case, with plain apostrophes. "[SEP]" and ":D" stay as they are."""
    if word.isalpha():
        return word.lower()
    return word if _KEEPS_CASE.fullmatch(word) else regex.sub(_APOSTROPHE, "'", word.lower())


def terms(text: str) -> list[str]:
    return list(filter(None, map(term, split_words(text))))


def count_words(texts: Sequence[str]) -> Int[np.ndarray, " N"]:
    return np.array([len(split_words(text)) for text in texts], int)


def overlaps(words: Sequence[Word], offsets: Int[np.ndarray, "P 2"]) -> Bool[np.ndarray, "W P"]:
    """Returns which tokens make up each word. A token that straddles words belongs to each.

    Padding, a prompt and the special tokens that the tokenizer adds belong to none.
    """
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
