"""Tests an explanation by deleting the words that it names, against as many random words."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.explain.relevance import WordRelevance, margins_of
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.text.words import term

LEADING = 3


def side_of(one: WordRelevance, middle: float) -> int:
    """Returns -1 for a value below the middle or a label that is off, and otherwise 1."""
    return 1 if one.margin >= middle else -1


def contributions_of(
    one: WordRelevance, members: Int[np.ndarray, " W"], count: int
) -> Float[np.ndarray, " K"]:
    return np.bincount(members + 1, one.scores, count + 1)[1:]


def leading_words(
    support: Float[np.ndarray, " K"], members: Int[np.ndarray, " W"]
) -> Bool[np.ndarray, " W"]:
    """Marks the words of the three concepts that support the prediction most."""
    best = np.argsort(-support, kind="stable")[:LEADING]
    return np.isin(members, best[support[best] > 0])


def random_words(
    one: WordRelevance, count: int, rng: np.random.Generator
) -> Bool[np.ndarray, " W"]:
    """Marks that many words among those that the model read. Plain punctuation is none."""
    places = [i for i, word in enumerate(one.words) if term(word) and one.read[i]]
    return np.isin(np.arange(len(one.words)), rng.permutation(places)[:count])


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
