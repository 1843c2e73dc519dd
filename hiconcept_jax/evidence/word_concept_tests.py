"""Tests word concepts by deleting their words, beside other words of the same texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hiconcept_jax.evidence.sample import Sample, keyed_words
from hiconcept_jax.evidence.statistics import Effect, Pushes, directed_effect, verdicts
from hiconcept_jax.evidence.word_tests import WordSet, WordTester, directions
from hiconcept_jax.text.words import Word

OWN_PREDICTION = "the text's own prediction"
_TEXTS = 14, 40  # The fewest and the most for one concept.


class Claim(NamedTuple):
    keys: Sequence[str]
    toward: str | None  # None: it supports whichever class is predicted where it stands.


def judge_claims(
    sample: Sample, claims: Sequence[Claim], tokens: float
) -> list[tuple[str, Effect]]:
    """Returns each claim's verdict and effect. If tokens are short, the last go untested."""
    affordable = int(tokens / (3 * sample.text_cost))  # A text, its edit and its control.
    each = int(np.clip(affordable // max(len(claims), 1), *_TEXTS))
    tests = [_test(sample, claim, each) for claim in claims[: affordable // each]]
    sample.predictor(
        [t for tester, words in tests for t in (*tester.texts, *tester.removal_texts(words)[1])]
    )
    effects = [_effect(sample, claim, *test) for claim, test in zip(claims, tests, strict=False)]
    effects += [Effect(0)] * (len(claims) - len(effects))
    found = verdicts([[effect] for effect in effects])
    return [(verdict.name, effect) for verdict, effect in zip(found, effects, strict=True)]


def _test(sample: Sample, claim: Claim, count: int) -> tuple[WordTester, WordSet]:
    keys = set(claim.keys)

    def places(text: str) -> list[Word]:
        return [word for word, key in keyed_words(text) if key in keys]

    rows = sample.half(True, sample.table.holding(keys))
    texts = list(sample.carriers(rows, count, places).values())
    tester = WordTester(sample.predictor, texts, sample.lexicon, False, 0, sample.seed)
    return tester, WordSet(list(map(places, texts)), ())


def _effect(sample: Sample, claim: Claim, tester: WordTester, words: WordSet) -> Effect:
    removal, classifier = tester.removal(words), sample.classifier
    if claim.toward is not None:
        return directed_effect(
            *removal.changes, directions(classifier.output, classifier.class_names), claim.toward
        )
    own = sample.predictor(tester.texts).argmax(axis=1)[removal.fair, None]
    pushes = (
        Pushes(*(np.take_along_axis(side, own, 1) for side in both)) for both in removal.changes
    )
    return directed_effect(next(pushes), next(pushes), [OWN_PREDICTION], OWN_PREDICTION)
