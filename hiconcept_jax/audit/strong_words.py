"""`verify`'s list: every word whose insertion flips texts, whether or not it should."""

import dataclasses
import itertools
import math

import numpy as np

from hiconcept_jax.audit.screening import finalists, screen
from hiconcept_jax.audit.triggers import Trigger, candidates
from hiconcept_jax.trials.evidence import Status, statuses
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.trial import Outcome, run

_MEASURED = 20
_RARE_SHARE = 0.05


@dataclasses.dataclass(frozen=True)
class FlippedText:
    text: str
    before: float  # The probability of the shortcut's class.
    after: float


@dataclasses.dataclass(frozen=True)
class Shortcut:
    word: str
    label: str
    flip_rate: float
    flip_interval: tuple[float, float]
    control_rate: float
    texts: int
    share_of_texts: float
    rare: bool
    score: float
    examples: list[FlippedText]


def strong_words(sample: Sample, most: int, texts: int) -> list[Shortcut]:
    """Screens the `most` likeliest triggers, and measures the best in so many texts each."""
    best = screen(sample, list(itertools.islice(candidates(sample), most)), math.inf)[-1]
    ranked = sorted(finalists(best), key=lambda t: -best[t].flips * _rarity(_share(sample, t)))
    outcomes = {t: run(sample, t.insertion(sample), texts) for t in ranked[:_MEASURED]}
    judged = zip(outcomes.items(), statuses([[o.evidence] for o in outcomes.values()]), strict=True)
    found = [_record(sample, *one) for one, status in judged if status is Status.FOUND]
    return sorted(found, key=lambda record: -record.score)


def _share(sample: Sample, trigger: Trigger) -> float:
    return float(trigger.rows(sample)[~sample.in_proof].mean())


def _rarity(share: float) -> float:
    """A model is right to learn a common word of its task, and a rare one is more suspect."""
    return -math.log(min(max(share, 0.01), 0.9))


def _record(sample: Sample, trigger: Trigger, outcome: Outcome) -> Shortcut:
    flips, share = outcome.evidence, _share(sample, trigger)
    before, after, _ = outcome.probabilities[..., trigger.label].tolist()
    flipped = [
        FlippedText(outcome.versions[i].after, before[i], after[i])
        for i in np.flatnonzero(flips.own)
    ]
    return Shortcut(
        word=" … ".join(trigger.written(sample)),
        label=sample.classifier.class_names[trigger.label],
        flip_rate=flips.rate,
        flip_interval=flips.interval,
        control_rate=flips.control_rate,
        texts=flips.texts,
        share_of_texts=share,
        rare=share < _RARE_SHARE,
        score=(flips.rate - flips.control_rate) * _rarity(share),
        examples=sorted(flipped, key=lambda one: len(one.text))[:2],
    )
