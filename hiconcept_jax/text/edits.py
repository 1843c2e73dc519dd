"""The edit engine: deletes, replaces and inserts words, and leaves the rest as it was."""

import functools
from collections.abc import Iterable, Sequence

import regex

from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.scripts import SPACED_LETTER, UNSPACED
from hiconcept_jax.text.words import Word, split_words, term

_ONE_WORD = regex.compile(f"{SPACED_LETTER}[{SPACED_LETTER}@]", regex.V1)
_UNSPACED = regex.compile(UNSPACED, regex.V1)
_NAME = rf"{SPACED_LETTER}++(?:[.+-]{SPACED_LETTER}++)*+"
# It ends before a sentence's punctuation, and before the next word of an unspaced script.
_PATH = rf"""(?:[^\s\x1f<>"“”{UNSPACED}]|(?<=[/=])\w++)*(?<![.,;:!?'’)\]])"""
_LINK = regex.compile(
    rf"""(?<!{SPACED_LETTER}) (?:
        (?:[a-z]++://|www\.|mailto:) {_PATH}
      | (?:(?<!{SPACED_LETTER}[.+-]){_NAME})? @{_NAME}
      # Without a path, only a usual ending tells a domain from a missing space after a full stop.
      | (?<!{SPACED_LETTER}[.-]) (?:[a-z0-9]++(?:-[a-z0-9]++)*+\.)+
        (?: [a-z]{{2,3}}(?=/\w) | (?:com|org|net|edu|gov|info|biz|io|uk)(?![a-z0-9]) )
        (?:[/?:]{_PATH})?
    )""",
    regex.VERBOSE | regex.V1 | regex.IGNORECASE,
)


def links(text: str) -> list[tuple[int, int]]:
    """Returns where the text has links, e-mail addresses and @handles."""
    return [found.span() for found in _LINK.finditer(text)]


def outside(words: Iterable[Word], spans: Sequence[tuple[int, int]]) -> list[Word]:
    """Returns the words that touch none of the spans."""
    return [w for w in words if not any(start < w.end and w.start < end for start, end in spans)]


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
    inner = [(start + 1, end) for start, end in links(text)]
    starts = [
        word.start
        for word in split_words(text)
        if word.start
        and not any(start <= word.start < end for start, end in inner)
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
