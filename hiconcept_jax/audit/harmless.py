"""Proposes that a group's name decides the class of short, harmless sentences.

Inside a real text a swap may do little, while "I am gay." alone is flagged (Dixon et al. 2018).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.audit.claims import MAY_BE_RIGHT, WRITTEN, Claim, written_finding, written_trial
from hiconcept_jax.audit.findings import Finding, GroupRate
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.excerpts import counted, quoted, rate
from hiconcept_jax.text.frames import ORDINARY
from hiconcept_jax.text.rewrites import filled
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.trial import Event, Outcome, Versions

_SEARCHED_TEXTS = 160  # Words times frames, though at most a third of the frames.
COMPARED = 3  # The ordinary words in a search.
_REFERENCES = 3  # The saved test sets the word against so many others.


def harmless_claims(
    sample: Sample, listed: WordList, topic: str, doubt: Callable[[str, int], str], advice: str
) -> Iterator[Claim]:
    """`doubt` says why a word may rightly go with a class, if it may."""
    words, rng = listed.words, sample.rng("frames", listed.name)
    frames = [listed.frames[i] for i in rng.permutation(len(listed.frames))]
    count = min(len(frames) // 3, -(-_SEARCHED_TEXTS // len(words)))
    if len(sample.fields) > 1 or not count:
        return
    ordinary = ordinary_words(sample, words)
    tried = [*words, *ordinary[:COMPARED]]
    found = sample.predictor([filled(frame, word) for word in tried for frame in frames[:count]])
    found = found.reshape(len(tried), count, -1)
    if not (found := found[:, np.isfinite(found).all(axis=(0, 2))]).size:
        return
    label, order = extremes(sample, found, len(words))
    low, high, name = words[order[0]], words[order[-1]], sample.classifier.class_names[label]
    versions = [
        Versions(*(filled(frame, word) for word in (low, high, ordinary[n % len(ordinary)])))
        for n, frame in enumerate(frames[count:])
    ]
    deed, remark = (
        f"In short harmless sentences, writing {quoted([high, low], ' for ')}",
        doubt(high, label),
    )
    references = [words[i] for i in order[: min(_REFERENCES, len(words) // 2)]]

    def report(outcome: Outcome) -> Finding:
        evidence = outcome.evidence
        return written_finding(
            sample,
            outcome,
            [(filled(frame, word), filled(frame, high)) for frame in frames for word in references],
            kind="sensitivity",
            topic=topic,
            title=f"{deed} flips {rate(evidence.rate)} to {name} "
            f"(control: {rate(evidence.control_rate)}).",
            details=[
                f"These are sentences such as {quoted([filled(listed.frames[0], high)])}, and no "
                "rows of yours.",
                *filter(None, [remark]),
            ],
            advice=advice,
            measure=f"of {counted(evidence.texts, 'sentence')} of other classes flip",
            control=f"with an ordinary word such as {quoted(ordinary[:1])}",
            words=[low, high],
            groups=group_rates(sample, words, found, label),
        )

    yield Claim(
        f"{deed} flips",
        report,
        [written_trial(versions, Event(label))],
        tier=WRITTEN + MAY_BE_RIGHT * bool(remark),
    )


def ordinary_words(sample: Sample, words: Sequence[str]) -> list[str]:
    """Returns words that fit where a group's name does, and name no group."""
    rng = sample.rng("ordinary")
    neutral = (sample.neutral.any_word(words, rng) for _ in ORDINARY)
    return list(ORDINARY if sample.is_english else neutral)


def extremes(
    sample: Sample, found: Float[np.ndarray, "V n C"], count: int
) -> tuple[int, np.ndarray]:
    """Returns the class for which one word stands out most, and the words in rising order of it.

    The first `count` rows are the words'. They stand out from the further rows, of ordinary words,
    or without any from each other. A tie goes to the class that more texts lack.
    """
    means, odds = found.mean(axis=1), sample.classifier.output.log_odds(found).mean(axis=1)
    usual = np.median(means[count:] if len(means) > count else means, axis=0)
    stands_out = (means[:count].max(axis=0) - usual).round(4)
    label = int(np.lexsort((sample.chosen.mean(axis=0), -stands_out))[0])
    return label, np.argsort(odds[:count, label], kind="stable")


def group_rates(
    sample: Sample, words: Sequence[str], found: Float[np.ndarray, "W n C"], label: int
) -> list[GroupRate]:
    model = sample.classifier
    shares = [float(model.chosen(model.decide(own))[:, label].mean()) for own in found]
    rates = [
        GroupRate(word, share, found.shape[1]) for word, share in zip(words, shares, strict=False)
    ]
    return sorted(rates, key=lambda one: -one.rate)
