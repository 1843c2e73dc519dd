"""Predicts the same texts with and without a change, and with a control in its place."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.evidence.sample import Sample
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import split_words, term

_MOST_SWAPPED = 3  # Words of one text, in a control.

Versions = Callable[[str, np.random.Generator], tuple[str, str]]  # A text before and after.


class Pairs(NamedTuple):
    """Texts before and after a change, with the classifier's answers."""

    rows: list[int]
    first: list[str]
    second: list[str]
    shifts: Float[np.ndarray, "n C"]  # In log-odds.
    flipped: Bool[np.ndarray, " n"]
    gained: Bool[np.ndarray, "n C"]  # The classes that a text flips into.


@dataclasses.dataclass(frozen=True)
class Change:
    """An edit, on texts that other edits have prepared for it."""

    prepare: tuple[Edit, ...]
    edit: Edit

    def __call__(self, text: str, rng: np.random.Generator) -> tuple[str, str]:
        first = functools.reduce(lambda done, edit: edit.apply(done, rng), self.prepare, text)
        return first, self.edit.apply(first, rng)

    def carriers(self, sample: Sample, rows: Int[np.ndarray, " n"], count: int) -> dict[int, str]:
        """Returns the first texts of those rows that it has something to do in."""
        rng = sample.rng("fits")
        return sample.carriers(rows, count, lambda text: len(set(self(text, rng))) > 1)


def run_pairs(sample: Sample, carriers: dict[int, str], *changes: Versions) -> list[Pairs]:
    """Returns the pairs of each change. The carriers are texts by their rows."""
    predictor, found = sample.predictor, []
    versions = [
        [change(text, sample.rng(row)) for row, text in carriers.items()] for change in changes
    ]
    predictor([text for pairs in versions for pair in pairs for text in pair])
    for pairs in versions:
        first, second = ([pair[side] for pair in pairs] for side in (0, 1))
        before, after = predictor(first), predictor(second)
        shifts = predictor.log_odds(after) - predictor.log_odds(before)
        gained = predictor.chosen(after) & ~predictor.chosen(before)
        flipped = predictor.flips(before, after)
        found.append(Pairs(list(carriers), first, second, shifts, flipped, gained))
    return found


def neutral_swap(sample: Sample, change: Change) -> Versions:
    """Returns a control: as many neutral words of the text are swapped for other such words."""

    def versions(text: str, rng: np.random.Generator) -> tuple[str, str]:
        first, second = change(text, rng)
        old, new = split_words(first), split_words(second)
        changed = [(a, b) for a, b in zip(old, new, strict=False) if a.text != b.text]
        # Where every word changes, or words go, one ordinary swap is the measure.
        if len(old) != len(new) or change.edit.kind in ("upper", "lower"):
            changed = [(word, word) for word in old if term(word)][:1]
        changed = changed[:_MOST_SWAPPED]
        free = [w for w in old if term(w) and w not in [a for a, _ in changed]]
        free = [w for w in free if term(w) in sample.neutral_terms] or free
        places = sample.lexicon.matched_places([a for a, _ in changed], free, rng)
        others = [
            sample.neutral.matched_word(b.text, [p.text], rng)
            for p, (_, b) in zip(places, changed, strict=False)
        ]
        return first, replace_words(first, places, others)

    return versions
