"""Finds the triggers whose insertion moves predictions most, by successive halving.

Removal cannot find them: where a shortcut agrees with the rest of the text, deleting it changes
nothing. Many triggers are tried in a few short texts, and ever fewer in more and longer ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hiconcept_jax.audit.triggers import Trigger
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.trials.sample import SEARCH_WORDS, Sample, in_turns


class _Round(NamedTuple):
    texts: int  # For each trigger.
    words: int  # In each text.
    most: int  # Triggers, however large the budget.
    share: float  # Of the tokens.


class Strength(NamedTuple):
    flips: float  # The share of texts.
    way: float  # How much of the way to the trigger's class they go.


Round = dict[Trigger, Strength]  # The strongest first.

_ROUNDS = _Round(2, 8, 8000, 0.5), _Round(5, 24, 300, 0.25), _Round(14, SEARCH_WORDS, 60, 0.25)
_OFFERED = 24  # A round's texts are chosen among so many.
_CLASS_PLACES = 8  # One class takes no more places in a round, while other classes wait.


def screen(sample: Sample, pool: Sequence[Trigger], tokens: float) -> list[Round]:
    """Returns each round. Two words stay only while they do more than both do alone."""
    rounds: list[Round] = []
    for step in _ROUNDS:
        if not (
            count := int(min(step.most, tokens * step.share / step.texts / sample.cost(step.words)))
        ):
            raise OverBudget
        if rounds:
            ways = {trigger: max(strength.way, 0) for trigger, strength in rounds[-1].items()}
            adding = [t for t in ways if ways[t] > sum(ways.get(word, 0) for word in t.singles)]
            pool = in_turns(adding[: 4 * count], lambda trigger: trigger.label, _CLASS_PLACES)
        pool = list(dict.fromkeys(t for trigger in pool for t in (*trigger.singles, trigger)))
        strengths = _strengths(sample, pool[:count], step)
        by_flips = step is _ROUNDS[-1]
        rounds.append(
            dict(sorted(strengths.items(), key=lambda s: (-s[1].flips * by_flips, -s[1].way)))
        )
    return rounds


def finalists(last: Round) -> list[Trigger]:
    """Returns the single words, and the pairs that do over twice what their words do alone."""

    def adds(pair: Trigger) -> bool:
        alone = np.sum([np.maximum(last.get(word, (0, 0)), 0) for word in pair.singles], axis=0)
        return bool((last[pair] > 2 * alone).all())

    return [trigger for trigger in last if not trigger.singles or adds(trigger)]


def _strengths(sample: Sample, pool: Sequence[Trigger], step: _Round) -> Round:
    predictor = sample.predictor
    texts = {label: _texts(sample, label, step) for label in {trigger.label for trigger in pool}}
    edited = {
        trigger: [edit.apply(text, sample.rng(text)) for text in texts[trigger.label]]
        for trigger in pool
        for edit in [trigger.edit(sample)]
    }
    predictor([text for own in edited.values() for text in own])
    strengths = {}
    for trigger, own in edited.items():
        if (scored := predictor.scored(own)).any():
            before, after = (
                predictor.output.log_odds(predictor(side))[scored, trigger.label]
                for side in (texts[trigger.label], own)
            )
            way = (after - before).mean() / (abs(before.mean()) + sample.unit)
            strengths[trigger] = Strength(predictor.classes(own)[scored, trigger.label].mean(), way)
    return strengths


def _texts(sample: Sample, label: int, step: _Round) -> list[str]:
    """Returns cut texts of other classes. Cutting a text can change its prediction."""
    predictor, rows = sample.predictor, sample.one_per_family(sample.half(False))
    if first := step is _ROUNDS[0]:
        # Sure texts, so that only a strong word moves them all the way.
        rows = rows[np.argsort(-sample.sureness[rows], kind="stable")]
    others = in_turns(rows[~sample.chosen[rows, label]], lambda row: sample.chosen[row].tobytes())
    texts = [sample.cut(row, step.words) for row in others[:_OFFERED]]
    usable = np.flatnonzero(predictor.scored(texts) & ~predictor.classes(texts)[:, label])
    if first:  # Of different classes, since one may have a keyword that no other word can beat.
        usable = usable[np.argsort(predictor(texts)[usable, label], kind="stable")]
        usable = np.array(in_turns(usable, lambda i: predictor.classes([texts[i]]).tobytes()), int)
    return [texts[i] for i in usable[: step.texts]]
