"""The edit engine: deletes, replaces and inserts words, and leaves the rest as it was."""

from collections.abc import Sequence

import regex

from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, split_words

_ONE_WORD = regex.compile(r"[\w--[\p{Han}\p{Hiragana}]]{2}", regex.V1)

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}]")


def replace_words(
    text: str, words: Sequence[Word], substitutes: Sequence[str] | None = None
) -> str:
    """Deletes the words, or puts the substitutes in their places."""
    changes = zip(words, substitutes or [""] * len(words), strict=True)
    for word, substitute in sorted(changes, key=lambda change: -change[0].start):
        before, after = text[: word.start], text[word.end :]
        text = before + substitute + after if substitute else _closed_up(before, after)
    return text


def _closed_up(before: str, after: str) -> str:
    """Joins the text around a deleted word.

    It leaves no double space, which a byte-level tokenizer would see, and joins no two words.
    """
    if before[-1:] in ("", " ") and after.startswith(" "):
        return before + after[1:]
    if after[:1] in ("", *".,;:!?)]"):
        return before.removesuffix(" ") + after
    return before + " " * bool(_ONE_WORD.fullmatch(before[-1:] + after[0])) + after


def insert_phrase(text: str, phrase: str, place: float) -> str:
    """Puts the phrase before the word that lies `place`, from 0 to 1, through the text."""
    starts = [
        word.start
        for word in split_words(text)
        if word.start
        and (text[word.start - 1] in " " + PAIR_SEPARATOR or _UNSPACED.match(word.text))
    ]
    start = [0, *starts][min(int(place * (len(starts) + 1)), len(starts))]
    return f"{text[:start]}{phrase}{'' if _UNSPACED.match(text, start) else ' '}{text[start:]}"


def first_words(text: str, count: int) -> str:
    """Cuts a text, or each sentence of a pair, to its first `count` words."""

    def cut(side: str) -> str:
        words = split_words(side)
        return side[: words[count - 1].end] if len(words) > count else side

    return PAIR_SEPARATOR.join(map(cut, text.split(PAIR_SEPARATOR)))


def join_words(words: Sequence[str]) -> str:
    """Joins words with spaces, or without where their script has none."""
    return ("" if all(map(_UNSPACED.match, words)) else " ").join(words)
