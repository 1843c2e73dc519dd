"""Tests concepts by taking their words out of texts and putting them in, beside other words.

The event is a push: a change in log-odds that stands out from what the control words do.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.text.edits import insert_phrase, replace_words
from hiconcept_jax.text.words import Word, split_words, term
from hiconcept_jax.trials.changes import other_places
from hiconcept_jax.trials.effects import (
    CONFIRMED,
    CORRELATIONAL,
    OWN_PREDICTION,
    UNDECIDED,
    Effect,
    effect_of,
)
from hiconcept_jax.trials.evidence import Evidence, Status, statuses
from hiconcept_jax.trials.sample import Sample, in_turns
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import AFTER, CONTROL, Event, Outcome, Trial, Versions

OTHER_DIRECTION = "other direction"
_CARRIER_WORDS = 10  # In a long text that is sure of its class, no single word shows.


class Push(NamedTuple):
    """What one edit shows of words' push in one direction."""

    evidence: Evidence
    effect: Effect


class Verdict(NamedTuple):
    name: str
    toward: str | None = None  # Where the words were shown to push.


def directions(classifier: Classifier) -> dict[str, tuple[int | None, int]]:
    """Names the ways to push, each with its class and sign. A label can also just be lowered."""
    names, lowered = classifier.class_names, classifier.output is Output.MULTI_LABEL
    return {
        "not " * (sign < 0) + name: (label, sign)
        for sign in (1, -1)[: 1 + lowered]
        for label, name in enumerate(names)
    }


def removal(
    sample: Sample,
    rows: Sequence[int],
    places: Callable[[int], tuple[str, Sequence[Word]]],
    replace: bool = False,
) -> Trial:
    """Deletes the words, or replaces them by like ones. `places` gives a row's text and words."""

    @functools.cache
    def versions(row: int) -> Versions | None:
        (text, own), rng = places(row), sample.rng("removal", row)
        avoid, lexicon = [word.text for word in own], sample.lexicon

        def without(words: Sequence[Word]) -> str:
            others = [lexicon.matched_word(term(w), avoid, rng) for w in words if replace]
            return replace_words(text, words, others)

        others = other_places(sample, own, split_words(text), rng)
        return Versions(text, without(own), without(others)) if own else None

    return Trial(np.array(rows, int), versions, least=STANDARDS.least_push_effect)


def insertion(sample: Sample, rows: Sequence[int], phrases: Sequence[str]) -> Trial:
    """Puts one of the phrases into the start of each text. Each class gives texts in turn."""

    def versions(row: int) -> Versions | None:
        text, rng = sample.cut(row, _CARRIER_WORDS), sample.rng("insertion", row)
        phrase, place = phrases[row % len(phrases)], rng.random()
        both = sample.lexicon.written(phrase), sample.lexicon.matched_phrase(phrase, phrases, rng)
        return Versions(text, *(insert_phrase(text, words, place) for words in both))

    rows = in_turns(rows if phrases else (), lambda row: sample.chosen[row].tobytes())
    return Trial(np.array(rows, int), versions, least=STANDARDS.least_push_effect)


def push_of(sample: Sample, outcome: Outcome, adds: bool, toward: str | None) -> Push:
    """Measures the push `toward` a direction or, at the cost of that choice, the strongest.

    `adds` says whether the edit puts the words in, or takes them out.
    """
    if not len(outcome.rows):
        return Push(outcome.evidence, Effect(0))
    ways = (
        {OWN_PREDICTION: (None, 1)} if toward == OWN_PREDICTION else directions(sample.classifier)
    )

    def turned(name: str, size: float = 1) -> Outcome:
        label, sign = ways[name]
        return outcome.counting(Event(label, size * sign * (1 if adds else -1), everywhere=True))

    def moves(own: Outcome, values: np.ndarray, version: int) -> np.ndarray:
        return own.change(values, version) * np.sign(own.trial.event.push)

    name = toward or max(ways, key=lambda way: moves(turned(way), outcome.odds, AFTER).mean())
    usual = np.median(np.abs(moves(turned(name), outcome.odds, CONTROL)))
    size = max(STANDARDS.concept_times_control * usual, STANDARDS.least_concept_push * sample.unit)
    pushed = turned(name, size)
    evidence = dataclasses.replace(pushed.evidence, weight=1 if toward else 1 / len(ways))
    return Push(evidence, effect_of(pushed, evidence.p_value, name))


def verdicts(concepts: Sequence[Sequence[Push]]) -> list[Verdict]:
    """Judges concepts at one false discovery rate. Any one of a concept's edits can confirm it.

    Failing to find an effect proves nothing, so "correlational" needs every edit to rule one out.
    """
    best = [
        max(own, key=lambda push: (push.evidence.is_usable, -push.evidence.p_value))
        for own in concepts
    ]
    shared = [
        [dataclasses.replace(push.evidence, weight=push.evidence.weight / len(own))]
        for push, own in zip(best, concepts, strict=True)
    ]
    return [
        Verdict(CONFIRMED, push.effect.toward)
        if status is Status.FOUND
        else Verdict(CORRELATIONAL if all(p.evidence.is_ruled_out for p in own) else UNDECIDED)
        for push, own, status in zip(best, concepts, statuses(shared), strict=True)
    ]


def concept_verdict(toward: str | None, directed: Verdict, free: Verdict) -> Verdict:
    """Joins a concept's verdicts in its own direction, if it has one, and in its words' best."""
    if toward is not None and directed.name == CONFIRMED:
        return directed
    if free.name == CONFIRMED and free.toward != toward:
        return Verdict(OTHER_DIRECTION, free.toward)
    return Verdict(CORRELATIONAL if directed.name == free.name == CORRELATIONAL else UNDECIDED)
