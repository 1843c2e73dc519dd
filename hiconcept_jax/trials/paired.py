"""Predicts the same texts with and without a change, and with a control in its place."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.text.edits import find_phrases, replace_words
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import Word, split_words, term
from hiconcept_jax.trials.sample import Sample, keyed_words, unkeyed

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
    skipped: int  # Texts that are left out, since the model could not score one of their versions.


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
    predictor = sample.predictor
    versions = [
        [change(text, sample.rng(row)) for row, text in carriers.items()] for change in changes
    ]
    return compared(predictor, list(carriers), *versions)


def compared(
    predictor: Predictor, rows: list[int], *versions: Sequence[tuple[str, str]]
) -> list[Pairs]:
    sides = [[pair[side] for pair in pairs] for pairs in versions for side in (0, 1)]
    predictor([text for texts in sides for text in texts])
    kept = np.flatnonzero(predictor.scored(*sides)).tolist()
    sides, found = [[texts[i] for i in kept] for texts in sides], []
    for first, second in zip(sides[::2], sides[1::2], strict=True):
        before, after = (predictor.output.log_odds(predictor(texts)) for texts in (first, second))
        old, new = predictor.classes(first), predictor.classes(second)
        outcome = after - before, (old != new).any(axis=1), new & ~old
        found.append(Pairs([rows[i] for i in kept], first, second, *outcome, len(rows) - len(kept)))
    return found


def control_of(sample: Sample, change: Change) -> Versions:
    """Returns the same kind of change, made with other words of like frequency and length."""
    edit = change.edit

    def other_words(text: str, rng: np.random.Generator) -> tuple[str, str]:
        # The words come from a generator of their own, so that they go to the same places.
        own = sample.rng("controls", text)
        words = tuple(sample.lexicon.matched_phrase(w, edit.words, own) for w in edit.words)
        return Change(change.prepare, dataclasses.replace(edit, words=words))(text, rng)

    def other_places(text: str, rng: np.random.Generator) -> tuple[str, str]:
        first, _ = change(text, rng)
        words = _in_field(first, edit.field)
        gone = [w for own in find_phrases(first, edit.words) for w in own if w in words]
        free = [word for word in words if term(word) and word not in gone]
        return first, replace_words(first, sample.lexicon.matched_places(gone, free, rng))

    kinds = {"insert": other_words, "append": other_words, "delete": other_places}
    return kinds.get(edit.kind) or neutral_swap(sample, change)


def _in_field(text: str, field: int | None) -> list[Word]:
    return [word for word, key in keyed_words(text) if field in (None, unkeyed(key)[1])]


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
        free = [
            w for w in _in_field(first, change.edit.field) if term(w) and w not in dict(changed)
        ]
        free = [w for w in free if term(w) in sample.neutral_terms] or free
        places = sample.lexicon.matched_places([a for a, _ in changed], free, rng)
        others = [
            sample.neutral.matched_word(b.text, [p.text], rng)
            for p, (_, b) in zip(places, changed, strict=False)
        ]
        return first, replace_words(first, places, others)

    return versions
