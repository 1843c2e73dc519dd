"""Text as pages quote it: cut to length, and in highlighted stretches."""

import re
from collections.abc import Sequence

from hiconcept_jax.text.pairs import PAIR_SEPARATOR

_LINE_BREAKS = re.compile(r"(?:<br\s*/?>)+")
_LEVELS = 3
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


def readable(text: str) -> str:
    return _LINE_BREAKS.sub(" ", text).replace(PAIR_SEPARATOR, " ‖ ")


def clip(text: str, length: int = 48) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
