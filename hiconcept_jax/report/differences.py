"""Quotes a text beside its edit, with the words that differ marked."""

import difflib
from collections.abc import Sequence

from hiconcept_jax.text.excerpts import Segment, clip, readable, segments
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, split_words

_QUOTED_CHARACTERS, _LEAD_CHARACTERS, _COMPARED_CHARACTERS = 400, 150, 800


def opening(text: str, length: int) -> str:
    """Returns the start of a text, or of each sentence of a pair."""
    parts = text.split(PAIR_SEPARATOR, 1)
    return readable(PAIR_SEPARATOR.join(clip(part, length // len(parts)) for part in parts))


def changes(text: str, other: str | None) -> list[Segment]:
    """Quotes a text around its first difference, and highlights the words that the other lacks.

    Where no word is the same, as after a change of case, it highlights none.
    """
    if other is None:
        return [(opening(text, _QUOTED_CHARACTERS), 0)]
    sentences, others = text.split(PAIR_SEPARATOR), other.split(PAIR_SEPARATOR)
    if len(sentences) == len(others) == 2:
        first, second = map(changes, sentences, others)
        return [*first, (readable(PAIR_SEPARATOR), 0), *second]
    start = _quote_start(text, other)
    quoted = clip(text[start:], _QUOTED_CHARACTERS)
    own, theirs = (split_words(one[start : start + _COMPARED_CHARACTERS]) for one in (text, other))
    kept = _shared(own, theirs)
    has_anchor = len(own) == 1 or any(own[i].text.lower() != own[i].text.upper() for i in kept)
    new = [w[1:] for i, w in enumerate(own) if i not in kept and w.end <= len(quoted)] * has_anchor
    return [("… ", 0)] * (start > 0) + segments(quoted, new, [1.0] * len(new))


def _quote_start(text: str, other: str) -> int:
    """Returns the start of a word a little before the texts part, or 0 if they do so early."""
    pairs = enumerate(zip(text, other, strict=False))
    same = next((i for i, (a, b) in pairs if a != b), min(len(text), len(other)))
    if text == other or same < _QUOTED_CHARACTERS - _LEAD_CHARACTERS // 2:
        return 0
    return text.find(" ", same - _LEAD_CHARACTERS, same) + 1 or same - _LEAD_CHARACTERS


def _shared(own: Sequence[Word], theirs: Sequence[Word]) -> set[int]:
    """Returns the places of the words in `own` that `theirs` has too, in the same order."""
    matcher = difflib.SequenceMatcher(
        None, [word.text for word in own], [word.text for word in theirs], autojunk=False
    )
    return {
        i for first, _, size in matcher.get_matching_blocks() for i in range(first, first + size)
    }
