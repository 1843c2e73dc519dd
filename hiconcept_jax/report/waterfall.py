"""Lays out a text's account: its coloured words, and the steps from nothing to the margin."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hiconcept_jax.text.excerpts import clip, readable

if TYPE_CHECKING:  # It imports JAX, which checking a plain function must not.
    from hiconcept_jax.explain.text_account import Contribution, TextAccount

_CONCEPTS_SHOWN, _WORDS_SHOWN, _LEVELS = 6, 4, 3
_DECIMALS = 2, 6


class Step(NamedTuple):
    label: str
    value: float
    # The bar's ends, from 0 to 1 across the chart.
    left: float
    right: float
    concept: Contribution | None
    words: str  # The concept's strongest words in this text.
    decimals: int


def steps(account: TextAccount) -> list[Step]:
    """Returns a step for each part, and last the margin, which is their sum."""
    largest = sorted(account.concepts, key=lambda part: -abs(part.contribution))[:_CONCEPTS_SHOWN]
    others = [part.contribution for part in account.concepts if part not in largest]
    parts: list[tuple[str, float, Contribution | None]] = [("Baseline", account.baseline, None)]
    parts += [
        (
            clip(part.title, 60),
            part.contribution,
            part,
        )
        for part in account.concepts
        if part in largest
    ]
    if others:
        parts.append((f"{len(others)} more concept{'s' * (len(others) > 1)}", sum(others), None))
    parts.append(("Other words", account.remainder, None))
    levels = np.cumsum([0, *(value for _, value, _ in parts)])
    places = ((levels - levels.min()) / (np.ptp(levels) or 1)).tolist()
    ends = [*itertools.pairwise(places), (places[0], places[-1])]
    digits = _decimals(account)
    return [
        Step(label, value, min(span), max(span), part, _strongest(account, part), digits)
        for (label, value, part), span in zip(
            [*parts, ("Margin", account.margin, None)], ends, strict=True
        )
    ]


def third_class(account: TextAccount, part: Contribution) -> bool:
    """Whether a deletion that flips leaves the margin's own two classes in their order."""
    has_rival = account.against != f"not {account.toward}" and account.predicted == account.toward
    return has_rival and account.margin > (part.measured or 0)


def _decimals(account: TextAccount) -> int:
    """Returns enough places for two digits of the words' largest part, whatever the units."""
    largest = max(map(abs, [account.remainder, *(p.contribution for p in account.concepts)]))
    return int(np.clip(1 - np.floor(np.log10(largest or 1)), *_DECIMALS))


def shaded(account: TextAccount, characters: int | None = None) -> Iterator[tuple[str, int]]:
    """Yields the text, or its first characters, in stretches with a signed level from -3 to 3."""
    text = account.text if characters is None else clip(account.text, characters)
    largest, done = max(map(abs, account.scores), default=0) or 1, 0
    for (start, end), score in zip(account.offsets, account.scores, strict=True):
        if end > len(text):
            break
        if level := min(int(np.sqrt(abs(score) / largest) * (_LEVELS + 0.5)), _LEVELS):
            yield readable(text[done:start]), 0
            yield text[start:end], level if score > 0 else -level
            done = end
    yield readable(text[done:]), 0


def _strongest(account: TextAccount, part: Contribution | None) -> str:
    if not part:
        return ""
    ranked = sorted(part.words, key=lambda place: -abs(account.scores[place]))
    return clip(", ".join(list(dict.fromkeys(account.words[i] for i in ranked))[:_WORDS_SHOWN]), 60)
