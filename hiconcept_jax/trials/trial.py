"""A trial is an edit, its control, and the event that is counted. This runs one."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.standards import STANDARDS

BEFORE, AFTER, CONTROL = range(3)
LOOKS = (40, 80, 160, 320, 640, 1280)  # Without any event, 80 texts rule the least effect out.
_AT_ONCE = 4096


class Versions(NamedTuple):
    """One text as it was, as the edit leaves it, and as the control leaves it."""

    before: str
    after: str
    control: str


@dataclasses.dataclass(frozen=True, eq=False)
class Event:
    """A flip or, with a `push`, a change in log-odds of at least that size and sign.

    Without a `label`, any flip counts, and a push is one of each text's own prediction.
    """

    label: int | None = None
    push: float = 0.0
    everywhere: bool = False  # Otherwise it is counted only in texts that lack the label.

    def applies(self, classes: Bool[np.ndarray, "n C"]) -> Bool[np.ndarray, " n"]:
        if self.label is None or self.everywhere:
            return np.ones(len(classes), bool)
        return ~classes[:, self.label]

    def happens(self, outcome: "Outcome", version: int) -> Bool[np.ndarray, " n"]:
        if self.push:
            pushed = outcome.change(outcome.odds, version) / self.push >= 1
            if self.label is None or self.everywhere or not outcome.exclusive:
                return pushed
            # Among many classes, a rise of one that stays out of the running changes nothing.
            after = outcome.probabilities[version]
            return pushed & ((after > after[:, [self.label]]).sum(axis=1) < 2)
        old, new = outcome.classes[[BEFORE, version]]
        return (old != new).any(axis=1) if self.label is None else (new & ~old)[:, self.label]


@dataclasses.dataclass(frozen=True, eq=False)
class Right(Event):
    """The prediction is the gold one. Its control is the text as it was."""

    gold: Bool[np.ndarray, "N C"] = dataclasses.field(kw_only=True)

    def happens(self, outcome: "Outcome", version: int) -> Bool[np.ndarray, " n"]:
        return (outcome.classes[version] == self.gold[outcome.rows]).all(axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    rows: Int[np.ndarray, " n"]  # In the order in which they are tried.
    versions: Callable[[int], Versions | None]  # None where the edit has nothing to do in a row.
    event: Event = dataclasses.field(default_factory=Event)
    least: float = STANDARDS.least_effect
    controlled: bool = True  # Otherwise each control is the text as it was.
    one_per_family: bool = True
    promise: float = 0.0  # The rise in probability that the search saw. First looks follow it.


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """The model's answers to a trial's texts. The first axis is before, after and control."""

    trial: Trial
    rows: Int[np.ndarray, " n"]
    versions: list[Versions]
    probabilities: Float[np.ndarray, "3 n C"]
    odds: Float[np.ndarray, "3 n C"]
    classes: Bool[np.ndarray, "3 n C"]
    exclusive: bool  # Whether a text gets just one of the classes.
    skipped: int  # Texts that are left out, since the model could not score their edit.
    exhausted: bool  # Whether the trial has no more texts.
    weight: float = 1.0  # As in `Evidence`.

    @functools.cached_property
    def evidence(self) -> Evidence:
        trial = self.trial
        own, control = (trial.event.happens(self, version) for version in (AFTER, CONTROL))
        return Evidence(own, control, trial.least, float(trial.controlled), self.weight)

    def change(self, values: Float[np.ndarray, "3 n C"], version: int) -> Float[np.ndarray, " n"]:
        """Returns how the probability or the log-odds of the event's class change in each text."""
        own = (self.probabilities[BEFORE] + self.classes[BEFORE]).argmax(axis=1)
        label = own if self.trial.event.label is None else self.trial.event.label
        return (values[version] - values[BEFORE])[np.arange(len(own)), label]

    def counting(self, event: Event) -> "Outcome":
        """Returns the same texts, as far as another event applies to them."""
        trial = dataclasses.replace(self.trial, event=event)
        return dataclasses.replace(self, trial=trial).only(event.applies(self.classes[BEFORE]))

    def only(self, kept: Bool[np.ndarray, " n"]) -> "Outcome":
        return dataclasses.replace(
            self,
            rows=self.rows[kept],
            versions=list(itertools.compress(self.versions, kept)),
            probabilities=self.probabilities[:, kept],
            odds=self.odds[:, kept],
            classes=self.classes[:, kept],
        )


def run(sample: Sample, trial: Trial, count: float = math.inf) -> Outcome:
    """Runs the first `count` texts that the trial applies to."""
    predictor, offered = sample.predictor, _offered(sample, trial)
    chosen: dict[int, Versions] = {}
    while some := dict(itertools.islice(offered, int(min(count - len(chosen), _AT_ONCE)))):
        before, after, _ = zip(*some.values(), strict=True)
        # An edit that falls beyond the truncation would count as one that the model ignores.
        read = np.not_equal(
            *(np.array(sample.classifier.as_read(t)[0], object) for t in (before, after))
        )
        applies = (read | (not trial.controlled)) & trial.event.applies(predictor.classes(before))
        chosen.update(itertools.compress(some.items(), applies))
    scored = predictor.scored([text for own in chosen.values() for text in own]).reshape(-1, 3)
    kept = {
        row: own if usable[CONTROL] else own._replace(control=own.before)
        for (row, own), usable in zip(chosen.items(), scored, strict=True)
        if usable[BEFORE] and usable[AFTER]
    }
    texts = [own[version] for version in range(3) for own in kept.values()]
    shape = 3, len(kept), len(predictor.class_names)
    probabilities = predictor(texts).reshape(shape)
    return Outcome(
        trial,
        np.array(list(kept), int),
        list(kept.values()),
        probabilities,
        predictor.output.log_odds(probabilities),
        predictor.classes(texts).reshape(shape),
        exclusive=not predictor.output.has_level,
        skipped=len(chosen) - len(kept),
        exhausted=len(chosen) < count,
    )


def prove(
    sample: Sample,
    claims: Sequence[Sequence[Trial]],
    leading: int = 0,
    topics: Sequence[object] = (),
) -> list[list[Outcome]]:
    """Runs each claim's trials until they are decided, or the predictor's budget is spent.

    All get a first look, the likeliest first. Then the promising go on until they are proven,
    first those of whose `topics` no claim is proven yet. Then the others get a second look, the
    proven get enough texts for a good figure, and the rest go on. So many `leading` claims get two
    looks, and more if they promise, before all others.

    Each look has its own part of the level, so that stopping at any of them is allowed.
    """
    outcomes = [[run(sample, trial, 0) for trial in claim] for claim in claims]
    looks = {(i, j): 0 for i, claim in enumerate(claims) for j in range(len(claim))}
    topics, shown = topics or range(len(claims)), set()

    def is_proven(seen: Evidence) -> bool:
        """So small a p-value stands whatever the other claims turn out to be."""
        return seen.p_value <= STANDARDS.level / len(claims)

    def urgency(at: tuple[int, int]) -> tuple[int, float]:
        look, outcome = looks[at], outcomes[at[0]][at[1]]
        seen, proven = outcome.evidence, is_proven(outcome.evidence)
        pressing = bool(seen.deviations) and not proven and LOOKS[look] <= STANDARDS.enough_texts
        turns = [
            at[0] < leading and (pressing or look < 2),
            look == 0,
            pressing and topics[at[0]] not in shown,
            pressing,
            look == 1 and not proven,
            proven,
            True,
        ]
        letters = sum(len(own.before) for own in outcome.versions)  # The next look costs as much.
        worth = seen.deviations / max(letters, 1) if look else outcome.trial.promise
        return turns.index(True), -worth

    while looks:
        i, j = at = min(looks, key=urgency)
        look = looks.pop(at)
        if any(
            o.evidence.is_ruled_out or (o.exhausted and not o.evidence.is_usable)
            for o in outcomes[i]
        ):
            continue
        try:
            outcome = run(sample, claims[i][j], LOOKS[look])
        except OverBudget:
            continue
        last, early = outcome.exhausted or LOOKS[look] == LOOKS[-1], STANDARDS.early_look
        weight = 1 - early * (len(LOOKS) - 1) if last else early
        outcomes[i][j] = outcome = dataclasses.replace(outcome, weight=weight)
        seen = outcome.evidence
        if all(is_proven(one.evidence) for one in outcomes[i]):
            shown.add(topics[i])
        hopeless = not seen.deviations and seen.upper < 2 * seen.least
        if not (last or ((is_proven(seen) or hopeless) and LOOKS[look] >= STANDARDS.enough_texts)):
            looks[at] = look + 1
    return outcomes


def _offered(sample: Sample, trial: Trial) -> Iterator[tuple[int, Versions]]:
    seen = set()
    for row in trial.rows.tolist():
        family = sample.families[row] if trial.one_per_family else row
        if family not in seen and (versions := trial.versions(row)):
            seen.add(family)
            yield row, versions
