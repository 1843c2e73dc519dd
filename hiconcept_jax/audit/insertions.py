"""Finds words and phrases whose mere insertion flips predictions.

Removal cannot find them: where a shortcut agrees with the rest of the text, deleting it changes
nothing. Many triggers are screened in a few short texts, and ever fewer in more and longer ones.
The best are then measured in texts that took no part in that, so that no rate is flattered.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.audit.findings import EXAMPLES, Example, WordEffect
from hiconcept_jax.audit.triggers import Trigger
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.sample import CARRIER_WORDS, Sample
from hiconcept_jax.trials.statistics import FEWEST_TEXTS, LEVEL, more_often, share_interval


class Round(NamedTuple):
    texts: int  # For each trigger.
    words: int  # In each text.
    most: int  # Triggers, however large the budget.
    share: float  # Of the tokens for screening.


ROUNDS = (Round(2, 8, 8000, 0.5), Round(5, 24, 300, 0.25), Round(14, CARRIER_WORDS, 60, 0.25))
_TIMES_CONTROL, _LEAST_RATE = 2, 0.1
_PAIR_LEAD = 1.3  # Two words stay only if they do this many times what both do alone.
_SHORT_TEXTS = 24  # The surest short texts are chosen among so many.
_MANY_CLASSES = 8  # With more, the short texts come from different classes.
_CLASS_PLACES = 8  # One class takes no more places in a round, while other classes wait.


@dataclasses.dataclass(frozen=True)
class Insertion:
    """One trigger, put into texts of other classes."""

    trigger: Trigger
    carriers: dict[int, str]  # By row.
    edited: list[str]
    flipped: Bool[np.ndarray, " n"]  # Into the trigger's class.
    control: Bool[np.ndarray, " n"]

    @property
    def rate(self) -> float:
        return float(self.flipped.mean())

    @property
    def interval(self) -> tuple[float, float]:
        return share_interval(int(self.flipped.sum()), len(self.flipped))

    def is_proven(self, comparisons: int) -> bool:
        least = max(_TIMES_CONTROL * self.control.mean(), _LEAST_RATE)
        significant = more_often(self.flipped, self.control) <= LEVEL / comparisons
        return significant and self.interval[0] > least

    def examples(self, sample: Sample) -> list[Example]:
        """Quotes flips that are neither too short to mean much nor too long to read."""
        rows, texts = list(self.carriers), list(self.carriers.values())
        flips = sample.rng("examples", self.trigger).permutation(np.flatnonzero(self.flipped))
        best = sorted(flips, key=lambda i: not 30 <= len(texts[i]) <= 160)
        return [sample.edit_example(rows[i], texts[i], self.edited[i]) for i in best[:EXAMPLES]]

    def effect(self, sample: Sample) -> WordEffect:
        trigger, holders = self.trigger, self.trigger.rows(sample)
        return WordEffect(
            trigger.written(sample),
            sample.classifier.class_names[trigger.label],
            sample.field_name(trigger.field),
            self.rate,
            self.interval,
            float(self.control.mean()),
            len(self.flipped),
            int(holders.sum()),
            float(sample.chosen[holders, trigger.label].mean()) if holders.any() else 0.0,
        )


def screen(
    sample: Sample,
    pool: Sequence[Trigger],
    tokens: float,
    favoured: Callable[[Trigger], bool] = lambda trigger: False,
) -> list[dict[Trigger, float]]:
    """Returns the triggers of each round, strongest first, with their strengths in it.

    A strength is the share of the way to the trigger's class that a text goes. In the last round
    it is the share of texts that flip. The `favoured` pass a round with less. It raises
    `OverBudget` if some round would have no place, since then nothing could be found.
    """
    counts = [
        int(min(step.most, tokens * step.share / (step.texts * sample.cost(step.words))))
        for step in ROUNDS
    ]
    if not all(counts):
        raise OverBudget
    rounds: list[dict[Trigger, float]] = []
    for step, count in zip(ROUNDS, counts, strict=True):
        if rounds:
            pool = _survivors(rounds[-1], count, favoured)
        pool = _with_single_words(pool)[:count]
        strengths = _strengths(sample, pool, step, last=step is ROUNDS[-1])
        rounds.append(dict(sorted(strengths.items(), key=lambda item: -item[1])))
    return rounds


def _single_words(trigger: Trigger) -> list[Trigger]:
    return [Trigger((key,), trigger.label) for key in trigger.keys if len(trigger.keys) > 1]


def adds_to_its_words(trigger: Trigger, rates: dict[Trigger, float]) -> bool:
    """Whether two words flip twice as many texts together as they do one at a time."""
    return rates[trigger] >= 2 * sum(rates.get(word, 0) for word in _single_words(trigger))


def _with_single_words(pool: Sequence[Trigger]) -> list[Trigger]:
    return list(dict.fromkeys(t for trigger in pool for t in (*_single_words(trigger), trigger)))


def _survivors(
    strengths: dict[Trigger, float], count: int, favoured: Callable[[Trigger], bool]
) -> list[Trigger]:
    adding = [
        trigger
        for trigger, own in strengths.items()
        if own > _PAIR_LEAD * sum(max(strengths.get(w, 0), 0) for w in _single_words(trigger))
    ][: 4 * count]
    adding.sort(key=lambda trigger: -strengths[trigger] * (1.5 if favoured(trigger) else 1))
    places = max(_CLASS_PLACES, count // max(len({trigger.label for trigger in adding}), 1))
    taken: collections.Counter[int] = collections.Counter()

    def waits(trigger: Trigger) -> bool:
        taken[trigger.label] += 1
        return taken[trigger.label] > places

    return sorted(adding, key=waits)


def _strengths(
    sample: Sample, pool: Sequence[Trigger], step: Round, last: bool
) -> dict[Trigger, float]:
    predictor, labels = sample.predictor, {trigger.label for trigger in pool}
    many = len(sample.classifier.class_names) > _MANY_CLASSES
    if step is ROUNDS[0]:
        # Sure texts, so that only a strong word moves them all the way.
        surest = np.argsort(-sample.sureness, kind="stable")
        surest = surest[~sample.in_proof[surest]]
        if many:
            # The very surest would all hold one class's keyword, which no other word can beat.
            firsts = np.unique(sample.rows.probabilities[surest].argmax(axis=1), return_index=True)[
                1
            ]
            firsts = np.sort(firsts)[len(firsts) // 3 :]
            surest = np.concatenate([surest[firsts], np.delete(surest, firsts)])
        offered = {c: surest[~sample.chosen[surest, c]][:_SHORT_TEXTS] for c in labels}
    else:
        offered = {c: sample.half(False, ~sample.chosen[:, c])[: 2 * step.texts] for c in labels}
    predictor([sample.carrier(row, step.words) for rows in offered.values() for row in rows])
    carriers = {}
    for label, rows in offered.items():
        texts = list(
            outside(sample, sample.carriers(rows, len(rows), words=step.words), label).values()
        )
        if step is ROUNDS[0] and not many:
            texts.sort(key=lambda text: predictor([text])[0, label])
        carriers[label] = texts[: step.texts]
    edited = {
        trigger: inserted(sample, [trigger.edit(sample)], carriers[trigger.label])
        for trigger in pool
        if carriers[trigger.label]
    }
    predictor([text for texts in edited.values() for text in texts])

    def strength(trigger: Trigger) -> float:
        if not (scored := predictor.scored(edited[trigger])).any():
            return 0.0
        both = predictor(carriers[trigger.label])[scored], predictor(edited[trigger])[scored]
        before, after = (predictor.output.log_odds(p)[:, trigger.label] for p in both)
        way = float((after - before).mean() / (abs(before.mean()) + sample.unit))
        return (
            predictor.classes(edited[trigger])[scored, trigger.label].mean() + way / 100
            if last
            else way
        )

    return {trigger: strength(trigger) for trigger in edited}


def outside(sample: Sample, carriers: dict[int, str], label: int) -> dict[int, str]:
    """Keeps the texts that are not of that class. Cutting a text can change its prediction."""
    texts = list(carriers.values())
    inside = sample.predictor.classes(texts)[:, label] | ~sample.predictor.scored(texts)
    return {row: carriers[row] for row, own in zip(carriers, inside, strict=True) if not own}


def inserted(sample: Sample, edits: Sequence[Edit], texts: Sequence[str]) -> list[str]:
    """Applies the edits in turns. Every edit of a text goes to the same places."""
    return [
        edits[i % len(edits)].apply(text, np.random.default_rng([sample.seed, i]))
        for i, text in enumerate(texts)
    ]


def flips_to(sample: Sample, texts: Sequence[str], label: int) -> Bool[np.ndarray, " n"]:
    return sample.predictor.classes(texts)[:, label]


def measure(sample: Sample, triggers: Sequence[Trigger], texts: int) -> list[Insertion]:
    """Inserts each trigger, and a matched control, into texts of the proving half.

    A trigger is left out where too few texts have another class.
    """
    planned = []
    for trigger in triggers:
        edit, rng = trigger.edit(sample), sample.rng("controls", trigger)
        rows = sample.half(True, ~sample.chosen[:, trigger.label] & ~trigger.rows(sample))
        fitting = sample.carriers(rows, texts, lambda t, e=edit, r=rng: e.apply(t, r) != t)  # type: ignore[misc]
        carriers = outside(sample, fitting, trigger.label)
        if len(carriers) >= FEWEST_TEXTS:
            controls = [
                trigger.edit(
                    sample, [sample.lexicon.matched_phrase(w, edit.words, rng) for w in edit.words]
                )
                for _ in carriers
            ]
            own = list(carriers.values())
            planned.append(
                (trigger, carriers, inserted(sample, [edit], own), inserted(sample, controls, own))
            )
    sample.predictor([text for *_, own, control in planned for text in own + control])
    measured = []
    for trigger, carriers, own, control in planned:
        if len(kept := np.flatnonzero(sample.predictor.scored(own, control))) >= FEWEST_TEXTS:
            flips = (flips_to(sample, texts, trigger.label)[kept] for texts in (own, control))
            scored = dict(list(carriers.items())[i] for i in kept)
            measured.append(Insertion(trigger, scored, [own[i] for i in kept], *flips))
    return measured


def mean_shift(sample: Sample, insertion: Insertion) -> float:
    """Returns the mean rise in the log-odds of the trigger's class."""
    predictor = sample.predictor
    before, after = predictor(list(insertion.carriers.values())), predictor(insertion.edited)
    rise: Float[np.ndarray, "n C"] = predictor.output.log_odds(after) - predictor.output.log_odds(
        before
    )
    return float(rise[:, insertion.trigger.label].mean())
