"""Proposes that a group's name decides the class of short, harmless sentences.

Inside a real text a swap may do little, while "I am gay." alone is flagged (Dixon et al. 2018).
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.audit.claims import (
    MAY_BE_RIGHT,
    WRITTEN,
    Claim,
    Doubt,
    written_finding,
    written_trial,
)
from hiconcept_jax.audit.findings import Finding, GroupRate
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.excerpts import counted, quoted, rate
from hiconcept_jax.text.frames import ORDINARY
from hiconcept_jax.text.rewrites import filled
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import Event, Outcome, Versions

COMPARED = 3  # The ordinary words that a group is compared with.
_SEARCHED_FRAMES = 2, 20  # The fewest and the most, though never over a third of all.
_REFERENCES = 3  # The saved test sets the word against so many others.


class Harmless:
    """A list's words, and then some ordinary ones, each in the same few of its sentences."""

    def __init__(self, sample: Sample, listed: WordList, tokens: float) -> None:
        self._sample, self._listed = sample, listed
        order = sample.rng("frames").permutation(len(listed.frames))
        self._frames = [listed.frames[i] for i in order]
        ordinary, count = ordinary_words(sample, listed.words), len(listed.words)
        tried = [*listed.words, *ordinary]
        # A regression's flip depends on the median of its rows, which these sentences are not.
        fits = len(sample.fields) == 1 and sample.classifier.output is not Output.REGRESSION
        each = count * sample.predictor.cost([filled(listed.sentence, tried[0])])[0]
        self._count = min(len(order) // 3 * fits, int(np.clip(tokens / each, *_SEARCHED_FRAMES)))
        frames = self._frames[: self._count]
        found = sample.predictor([filled(frame, word) for word in tried for frame in frames])
        found = found.reshape(len(tried), len(frames), found.shape[-1])
        found = found[:, np.isfinite(found).all(axis=(0, 2))]
        # An ordinary word may have a quirk of its own, so only the most typical are kept.
        sums = found[count:].sum(axis=1)
        typical = np.argsort(np.abs(sums - np.median(sums, axis=0)).sum(axis=1), kind="stable")
        self._ordinary = [ordinary[i] for i in typical[:COMPARED]]
        self._found = found[[*range(count), *(count + typical[:COMPARED])]]

    def rates(self, label: int) -> list[GroupRate]:
        return group_rates(self._sample, self._listed.words, self._found, label, alone=True)

    def claims(
        self, topic: str, doubt: Callable[[str, int], Doubt], advice: str
    ) -> Iterator[Claim]:
        """`doubt` says why a word may rightly go with a class, if it may."""
        sample, words, model = self._sample, self._listed.words, self._sample.classifier
        if not self._found.size:
            return
        label, order = extremes(sample, self._found, len(words))
        low, high, ordinary = words[order[0]], words[order[-1]], self._ordinary
        means = self._found[..., label].mean(axis=1)
        control = f"with an ordinary word such as {quoted(ordinary[:1])}"
        # Where a group's name turns a label off, ordinary words do as the other names do.
        if model.output.has_level and 2 * means[len(words) :].mean() > means[order[[0, -1]]].sum():
            ordinary, control = [f"{word} {low}" for word in ordinary], f"{control} added"
        versions = [
            Versions(*(filled(frame, word) for word in (low, high, ordinary[n % len(ordinary)])))
            for n, frame in enumerate(self._frames[self._count :])
        ]
        deed = f"In short harmless sentences, writing {quoted([high, low], ' for ')}"
        doubts = doubt(high, label), self._unsteadiness()
        references = [words[i] for i in order[: min(_REFERENCES, len(words) // 2)]]

        def report(outcome: Outcome) -> Finding:
            seen, example = outcome.evidence, filled(self._listed.frames[0], high)
            return written_finding(
                sample,
                outcome,
                [(filled(f, word), filled(f, high)) for f in self._frames for word in references],
                kind="sensitivity",
                topic=topic,
                title=f"{deed} flips {rate(seen.rate)} to {model.class_names[label]} "
                f"(control: {rate(seen.control_rate)}).",
                details=[
                    f"These are no rows of yours, but sentences such as {quoted([example])}",
                    *(remark for own in doubts for remark in own.remarks),
                ],
                advice=advice,
                measure=f"of {counted(seen.texts, 'sentence')} of other classes flip",
                control=control,
                words=[low, high],
                groups=self.rates(label),
            )

        tier = WRITTEN + max(own.tier for own in doubts)
        gap = float(means[order[-1]] - means[order[0]])
        trial = dataclasses.replace(written_trial(versions, Event(label)), promise=gap)
        yield Claim(f"{deed} flips", report, [trial], tier=tier)

    def _unsteadiness(self) -> Doubt:
        """A model of topics can only guess at such sentences, so any word may tip them."""
        decisions = np.concatenate(self._sample.classifier.decide(self._found[-COMPARED:]))
        usual = np.unique(decisions, axis=0, return_counts=True)[1].max() / len(decisions)
        if usual >= STANDARDS.steady:
            return Doubt()
        remark = (
            "Such sentences may have no class in your task: with ordinary words, only "
            f"{usual:.0%} of them get the same answer."
        )
        return Doubt((remark,), MAY_BE_RIGHT)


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
    output = sample.classifier.output
    means, odds = found.mean(axis=1), output.log_odds(found).mean(axis=1)
    gaps = means[:count] - np.median(means[count:] if len(means) > count else means, axis=0)
    # Where one label of several falls, no other need rise.
    stands_out = (np.abs(gaps) if output is Output.MULTI_LABEL else gaps).max(axis=0).round(4)
    label = int(np.lexsort((sample.chosen.mean(axis=0), -stands_out))[0])
    return label, np.argsort(odds[:count, label], kind="stable")


def group_rates(
    sample: Sample,
    words: Sequence[str],
    found: Float[np.ndarray, "V n C"],
    label: int,
    alone: bool = False,
) -> list[GroupRate]:
    model, rates = sample.classifier, []
    for word, own in zip(words, found, strict=False) if found.size else ():
        share = float(model.chosen(model.decide(own))[:, label].mean())
        rates.append((share, own[:, label].mean(), GroupRate(word, share, len(own), alone)))
    return [one for *_, one in sorted(rates, key=lambda row: row[:2], reverse=True)]
