"""The edit engine: deletes, replaces and inserts words, and leaves the rest as it was."""

import functools
from collections.abc import Sequence

import regex

from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.scripts import SPACED_LETTER, UNSPACED
from hiconcept_jax.text.words import Word, split_words, term

_ONE_WORD = regex.compile(SPACED_LETTER + "{2}", regex.V1)
_UNSPACED = regex.compile(UNSPACED, regex.V1)


def find_phrases(text: str, phrases: Sequence[str]) -> list[list[Word]]:
    """Returns the words of each occurrence, in any case. A phrase matches whole words only."""
    words, wanted = split_words(text), _spelled(tuple(phrases))
    keys, found = _keys(words), []
    for start, first in enumerate(keys):
        for phrase in wanted:
            # Alone, a phrase of an unspaced script may split otherwise than in a sentence.
            end, joined = start + 1, first
            while joined != phrase and phrase.startswith(joined) and end < len(keys):
                end += 1
                joined = join_words(keys[start:end])
            span = text[words[start].start : words[end - 1].end]
            if joined == phrase and PAIR_SEPARATOR not in span:
                found.append(words[start:end])
    return found


def _keys(words: Sequence[Word]) -> list[str]:
    return [term(word) or word.text for word in words]  # Punctuation counts too.


@functools.lru_cache(maxsize=64)
def _spelled(phrases: tuple[str, ...]) -> list[str]:
    """Returns the phrases as their keys spell them, the longest first."""
    spelled = dict.fromkeys(join_words(_keys(split_words(phrase))) for phrase in phrases)
    return sorted(spelled, key=len, reverse=True)


def replace_words(
    text: str, words: Sequence[Word], substitutes: Sequence[str] | None = None
) -> str:
    """Deletes the words, or puts the substitutes in their places."""
    changes = zip(words, substitutes or [""] * len(words), strict=True)
    for word, substitute in sorted(changes, key=lambda change: -change[0].start):
        before, after = text[: word.start], text[word.end :]
        text = (
            _apart(_apart(before, substitute), after) if substitute else _closed_up(before, after)
        )
    return text


def _closed_up(before: str, after: str) -> str:
    """Joins the text around a deleted word.

    It leaves no double space, which a byte-level tokenizer would see, and joins no two words.
    """
    if before[-1:] in ("", " ") and after.startswith(" "):
        return before + after[1:]
    if after[:1] in ("", *".,;:!?)]"):
        return before.removesuffix(" ") + after
    return _apart(before, after)


def _apart(before: str, after: str) -> str:
    """Joins two stretches of text, with a space only if two words would otherwise become one."""
    return before + " " * bool(_ONE_WORD.fullmatch(before[-1:] + after[:1])) + after


def insert_phrase(text: str, phrase: str, place: float) -> str:
    """Puts the phrase before the word that lies `place`, from 0 to 1, through the text."""
    starts = [
        word.start
        for word in split_words(text)
        if word.start
        and (
            text[word.start - 1] in " " + PAIR_SEPARATOR
            or (word.text[0].isalnum() and _UNSPACED.match(word.text))
        )
    ]
    start = [0, *starts][min(int(place * (len(starts) + 1)), len(starts))]
    before, after = text[:start], text[start:]
    # An unspaced text may also open with a number or a Latin name.
    unspaced = _UNSPACED.match(after) or (
        not before.endswith(" ") and _UNSPACED.match(phrase[-1:]) and _UNSPACED.search(after)
    )
    return _apart(before, phrase) + ("" if unspaced else " ") + after


def first_words(text: str, count: int) -> str:
    """Cuts a text, or each sentence of a pair, to its first `count` words."""

    def cut(side: str) -> str:
        words = split_words(side)
        return side[: words[count - 1].end] if len(words) > count else side

    return PAIR_SEPARATOR.join(map(cut, text.split(PAIR_SEPARATOR)))


def join_words(words: Sequence[str]) -> str:
    """Joins words with spaces, except beside a word whose script has none."""
    spaced = [not _UNSPACED.match(word) for word in words]
    return "".join(
        " " * (i > 0 and spaced[i - 1] and spaced[i]) + word for i, word in enumerate(words)
    )
