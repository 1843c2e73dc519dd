"""Tests concepts by deleting their units from unseen texts, against as many other units."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.explain.relevance import NO_CLASS, WordRelevance, margins_of
from hiconcept_jax.explain.units import Unit
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.trials.effects import OWN_PREDICTION, Effect, effect_of
from hiconcept_jax.trials.evidence import Evidence, Status, statuses
from hiconcept_jax.trials.sample import Rows, Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import mean_interval
from hiconcept_jax.trials.trial import AFTER, CONTROL, Event, Outcome, Trial, Versions, run

LEADING = {Unit.PASSAGE: 1, Unit.WORD: 3}  # The concepts of a text that together should flip it.
_ROUNDING = 1e-3


class Measured(NamedTuple):
    """What deleting one concept does. A shift is the fall in the log-odds of its class."""

    status: Status
    shift: float | None
    shift_interval: tuple[float, float] | None
    control_shift: float | None
    removal: Effect


def side_of(one: WordRelevance, middle: float) -> int:
    """Returns -1 for a value below the middle or a label that is off, and otherwise 1."""
    return 1 if one.margin >= middle else -1


def contributions_of(
    one: WordRelevance, members: Int[np.ndarray, " W"], count: int
) -> Float[np.ndarray, " K"]:
    return np.bincount(members + 1, one.scores, count + 1)[1:]


def leading_words(
    support: Float[np.ndarray, " K"], members: Int[np.ndarray, " W"], count: int
) -> Bool[np.ndarray, " W"]:
    """Marks the words of that many concepts which support the prediction most."""
    best = np.argsort(-support, kind="stable")[:count]
    return np.isin(members, best[support[best] > 0])


class Deletions:
    """Unseen texts to delete units from. All trials share their controls where they can."""

    def __init__(
        self,
        classifier: Classifier,
        found: Sequence[WordRelevance],
        unit: Unit,
        middle: float,
        seed: int,
    ) -> None:
        texts = [one.without(~one.read) for one in found]
        answers = Answers(*map(np.array, zip(*(one[-2:] for one in found), strict=True)))
        rows = Rows(texts, answers.centred(middle), np.arange(len(found)))
        self._sample = Sample(classifier, Predictor(classifier, middle), rows, seed=seed)
        self._found, self._unit = found, unit

    def of_concepts(
        self,
        members: Sequence[Int[np.ndarray, " W"]],
        classes: Sequence[int],
        labels: Sequence[int | None],
        sizes: Sequence[int],
    ) -> list[Measured]:
        """Tests each concept on at most so many texts, for its label or else for a text's own.

        A control takes units of other concepts of the same class last, since those are evidence
        for it too. It does take them, or a model that only counts words would prove any concept.
        """
        outcomes, class_of = [], np.array([*classes, NO_CLASS])
        for concept, (label, size) in enumerate(zip(labels, sizes, strict=True)):
            gone = [own == concept for own in members]
            last = [1 * (class_of[own] == classes[concept]) + (own == concept) for own in members]
            event = Event(label, -STANDARDS.push, everywhere=True)
            outcomes.append(run(self._sample, self._trial(gone, last, event), size))
        evidence = list(map(self._lead, outcomes))
        # The false discovery rate is weighted as the tests are. Otherwise the many minor concepts,
        # which have too few texts to be decided, would keep the leading ones from being proven.
        usable = [size for size, one in zip(sizes, evidence, strict=True) if one.is_usable]
        weights = np.divide(sizes, np.mean(usable or 1))
        claims = [
            [dataclasses.replace(e, weight=w)] for e, w in zip(evidence, weights, strict=True)
        ]
        return list(map(self._measured, outcomes, evidence, statuses(claims)))

    def of_leading(self, gone: Sequence[Bool[np.ndarray, " W"]]) -> Outcome:
        """Counts the flips without those words, and without as many random units of any kind."""
        trial = self._trial(gone, [0 * own for own in gone], Event())
        return run(self._sample, dataclasses.replace(trial, one_per_family=False))

    def _trial(
        self,
        gone: Sequence[Bool[np.ndarray, " W"]],
        last: Sequence[Int[np.ndarray, " W"]],
        event: Event,
    ) -> Trial:
        """A control takes units whose `last` is 0, then those with 1, and never those with 2."""

        def versions(row: int) -> Versions | None:
            one, units, rank = self._found[row], self._shuffled[row], last[row]
            count = sum(gone[row][words[0]] for words in units)
            others = [words for turn in (0, 1) for words in units if rank[words[0]] == turn][:count]
            if not 0 < count == len(others):
                return None
            control = np.isin(np.arange(len(one.words)), np.concatenate(others))
            return Versions(self._sample.rows.texts[row], *map(one.without, (gone[row], control)))

        return Trial(np.arange(len(gone)), versions, event, least=0.0)

    @functools.cached_property
    def _shuffled(self) -> list[list[Int[np.ndarray, " w"]]]:
        places = enumerate(map(self._unit.places, self._found))
        return [[own[i] for i in self._sample.rng(r).permutation(len(own))] for r, own in places]

    def _lead(self, outcome: Outcome) -> Evidence:
        """Counts the texts in which the concept's deletion shifts more, and those where the other.

        Most shifts are small and a few are flips, so a test of their mean would need many texts.
        """
        own, control = (-outcome.change(outcome.odds, version) for version in (AFTER, CONTROL))
        least = STANDARDS.least_concept_push * self._sample.unit
        wins, losses = (
            (a >= least) & (a > b + _ROUNDING) for a, b in ((own, control), (control, own))
        )
        return Evidence(wins, losses, STANDARDS.least_push_effect)

    def _measured(self, outcome: Outcome, evidence: Evidence, status: Status) -> Measured:
        if len(outcome.rows) < 2:
            return Measured(status, None, None, None, Effect(0))
        own, control = (-outcome.change(outcome.odds, version) for version in (AFTER, CONTROL))
        label = outcome.trial.event.label
        toward = OWN_PREDICTION if label is None else self._sample.classifier.class_names[label]
        effect = effect_of(outcome, evidence.p_value, toward)
        return Measured(
            status, float(own.mean()), mean_interval(own), float(control.mean()), effect
        )


def after_deleting(
    classifier: Classifier,
    found: Sequence[WordRelevance],
    gone: Sequence[Bool[np.ndarray, " W"]],
    middle: float = 0.0,
) -> tuple[Float[np.ndarray, " N"], Bool[np.ndarray, " N"]]:
    """Returns the real model's margins without those words, and whether each prediction flips.

    The margin of a text that it can't score is NaN.
    """
    if not found:
        return np.empty(0), np.empty(0, bool)
    texts = [one.without(words) for one, words in zip(found, gone, strict=True)]
    margins, answers = margins_of(classifier, texts, np.array([o.classes for o in found]))
    if classifier.output.has_level:
        return margins, (margins >= middle) != [one.margin >= middle for one in found]
    return margins, answers.decisions[:, 0] != [one.decisions[0] for one in found]
