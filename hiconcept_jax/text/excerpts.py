"""Text as pages quote it: cut to length, and in highlighted stretches."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word

_LINE_BREAKS = re.compile(r"(?:<br\s*/?>)+")
_LEVELS, _EXCERPT_CHARACTERS = 3, 240
Segment = tuple[str, int]  # A stretch of text, and its highlight from 0 (none) to 3.


def segments(text: str, spans: Sequence[tuple[int, int]], scores: Sequence[float]) -> list[Segment]:
    """Returns the whole text in stretches. Highlights are relative to its highest score."""
    top, done = max(scores, default=0), 0
    found: list[Segment] = []
    for (start, end), score in zip(spans, scores, strict=True):
        if score > 0 and (level := min(int((_LEVELS + 1) * score / top), _LEVELS)):
            found += [(text[done:start], 0), (text[start:end], level)]
            done = end
    return [(readable(part), level) for part, level in [*found, (text[done:], 0)] if part]


def excerpt(text: str, words: Sequence[Word], scores: Float[np.ndarray, " W"]) -> list[Segment]:
    """Quotes whole words around the one with the highest score."""
    peak = words[int(scores.argmax())]
    earliest = min(peak.start - _EXCERPT_CHARACTERS // 2, len(text) - _EXCERPT_CHARACTERS)
    start = next(word.start for word in words if word.start >= earliest or word is peak)
    limit = start + _EXCERPT_CHARACTERS
    inside = [i for i, word in enumerate(words) if start <= word.start and word.end <= limit]
    end = words[inside[-1]].end if inside else limit
    spans = [(words[i].start - start, words[i].end - start) for i in inside]
    found = segments(text[start:end], spans, scores[inside].tolist())
    return [("… ", 0)] * (start > words[0].start) + found + [(" …", 0)] * (end < words[-1].end)


def readable(text: str) -> str:
    return _LINE_BREAKS.sub(" ", text).replace(PAIR_SEPARATOR, " ‖ ")


def clip(text: str, length: int = 48) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def quoted(words: Iterable[str], joint: str = ", ") -> str:
    return joint.join(f"“{clip(word)}”" for word in words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rate(share: float) -> str:
    """Returns a percentage with two digits, but never rounds to all or none."""
    if 1e-9 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1 - 1e-9:
        return ">99.9%"
    near_an_end = share < 0.1 or share > 0.99
    return f"{abs(share):.{int(near_an_end)}%}".replace(".0%", "%")
