"""Tests word concepts by deleting their words, beside other words of the same texts.

Most texts give several reasons for their class, so that the loss of one changes nothing. A concept
is therefore tested where the account gives it most weight, in whichever direction.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from hiconcept_jax.audit.word_tests import WordSet, WordTester, directions
from hiconcept_jax.text.words import Word, terms
from hiconcept_jax.trials.sample import Sample, keyed_words
from hiconcept_jax.trials.statistics import Effect, Pushes, directed_effect, verdicts

OWN_PREDICTION = "the text's own prediction"
_TEXTS = 12, 40  # The fewest and the most for one concept.


class Claim(NamedTuple):
    keys: Sequence[str]
    toward: str | None  # None: it supports whichever class is predicted where it stands.


def judge_claims(
    sample: Sample, claims: Sequence[Claim], tokens: float
) -> list[tuple[str, Effect]]:
    """Returns each claim's verdict and effect. If tokens are short, the last go untested."""
    offered = [_weightiest(sample, set(claim.keys)) for claim in claims]
    costs = np.zeros((len(claims), _TEXTS[1]))
    for cost, texts in zip(costs, offered, strict=True):
        # An edit and its control, and the text itself if it was cut.
        cost[: len(texts)] = sample.predictor.cost(texts) * (2 + sample.predictor.is_new(texts))
    each = max(int((costs.sum(axis=0).cumsum() <= tokens).sum()), _TEXTS[0])
    affordable = int((costs[:, :each].sum(axis=1).cumsum() <= tokens).sum())
    tests = [
        (
            WordTester(sample.predictor, texts[:each], sample.lexicon, False, 0, sample.seed),
            WordSet([_places(set(claim.keys), text) for text in texts[:each]], ()),
        )
        for claim, texts in zip(claims[:affordable], offered, strict=False)
    ]
    sample.predictor(
        [t for tester, words in tests for t in (*tester.texts, *tester.removal_texts(words)[1])]
    )
    effects = [_effect(sample, claim, *test) for claim, test in zip(claims, tests, strict=False)]
    effects += [Effect(0)] * (len(claims) - len(effects))
    found = verdicts([[effect] for effect in effects])
    return [(verdict.name, effect) for verdict, effect in zip(found, effects, strict=True)]


def _places(keys: Collection[str], text: str) -> list[Word]:
    return [word for word, key in keyed_words(text) if key in keys]


def _weightiest(sample: Sample, keys: Collection[str]) -> list[str]:
    """Returns the texts in which those words hold the largest share of the relevance."""

    def weight(row: int) -> float:
        densities = sample.densities.get(row, {})
        own = sum(density for key, density in densities.items() if key in keys)
        return abs(own) / (sum(map(abs, densities.values())) or 1)

    def has_controls(text: str) -> bool:
        return 0 < 2 * len(_places(keys, text)) <= len(terms(text))

    rows = sorted(np.flatnonzero(sample.table.holding(keys)).tolist(), key=lambda row: -weight(row))
    # Near-copies are no separate evidence.
    firsts = np.sort(np.unique(sample.families[rows], return_index=True)[1])
    return list(sample.carriers(np.array(rows, int)[firsts], _TEXTS[1], has_controls).values())


def _effect(sample: Sample, claim: Claim, tester: WordTester, words: WordSet) -> Effect:
    removal, classifier = tester.removal(words), sample.classifier
    if claim.toward is not None:
        return directed_effect(
            *removal.changes, directions(classifier.output, classifier.class_names), claim.toward
        )
    own = (sample.predictor(tester.texts) + sample.predictor.classes(tester.texts)).argmax(axis=1)[
        removal.fair, None
    ]
    pushes = (
        Pushes(*(np.take_along_axis(side, own, 1) for side in both)) for both in removal.changes
    )
    return directed_effect(next(pushes), next(pushes), [OWN_PREDICTION], OWN_PREDICTION)
