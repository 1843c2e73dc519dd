"""`verify`'s list: every word whose insertion flips texts, whether or not it should."""

import dataclasses
import itertools
import math

import numpy as np

from hiconcept_jax.audit import insertions
from hiconcept_jax.audit.triggers import Trigger, candidates
from hiconcept_jax.trials.sample import Sample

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
    pool = list(itertools.islice(candidates(sample), most))
    best = insertions.screen(sample, pool, math.inf)[-1]
    ranked = sorted(best, key=lambda trigger: -best[trigger] * _rarity(_share(sample, trigger)))
    adding = [trigger for trigger in ranked if insertions.adds_to_its_words(trigger, best)]
    measured = insertions.measure(sample, adding[:_MEASURED], texts)
    found = [_record(sample, one) for one in measured if one.is_proven(len(measured))]
    return sorted(found, key=lambda record: -record.score)


def _share(sample: Sample, trigger: Trigger) -> float:
    return float(trigger.rows(sample)[~sample.in_proof].mean())


def _rarity(share: float) -> float:
    """A model is right to learn a common word of its task, and a rare one is more suspect."""
    return -math.log(min(max(share, 0.01), 0.9))


def _record(sample: Sample, one: insertions.Insertion) -> Shortcut:
    effect, share, label = one.effect(sample), _share(sample, one.trigger), one.trigger.label
    before, after = sample.predictor(list(one.carriers.values())), sample.predictor(one.edited)
    return Shortcut(
        word=" … ".join(effect.words),
        label=effect.label,
        flip_rate=effect.rate,
        flip_interval=effect.interval,
        control_rate=effect.control_rate,
        texts=effect.texts,
        share_of_texts=share,
        rare=share < _RARE_SHARE,
        score=(effect.rate - effect.control_rate) * _rarity(share),
        examples=[
            FlippedText(one.edited[i], float(before[i, label]), float(after[i, label]))
            for i in sorted(np.flatnonzero(one.flipped), key=lambda i: len(one.edited[i]))[:2]
        ],
    )
