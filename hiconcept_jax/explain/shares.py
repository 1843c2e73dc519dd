"""Turns raw relevance into parts of the margin, shares of a text, and pushes toward classes."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.relevance import NO_CLASS, WordRelevance
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import term

NO_CONCEPT = -1
MOST_DENSITY = 8.0  # So that one text can't make a word lead.
_GAIN_RIDGE, _GAIN_RANGE = 3.0, 4.0


def fields_of(one: WordRelevance) -> Int[np.ndarray, " W"]:
    border = one.text.find(PAIR_SEPARATOR)
    return np.array([0 <= border < word.start for word in one.words], int)


def shares_of(one: WordRelevance) -> Float[np.ndarray, " W"]:
    """Returns each word's signed share of its text's absolute relevance."""
    return one.scores / (np.abs(one.scores).sum() or 1)


def toward_classes(
    one: WordRelevance, values: Float[np.ndarray, " W"], class_count: int
) -> Float[np.ndarray, "W C"]:
    """Books each value for the margin's first class, and against its second."""
    sides = np.zeros(class_count, np.float32)
    sides[one.classes[0]] = 1
    if one.classes[1] != NO_CLASS:
        sides[one.classes[1]] = -1
    return values[:, None].astype(np.float32) * sides


def densities(one: WordRelevance) -> Float[np.ndarray, " W"]:
    """Returns each word's relevance beside the mean word's."""
    return shares_of(one) * one.read.sum()


def term_pushes(found: Sequence[WordRelevance], class_count: int) -> dict[str, tuple[int, float]]:
    """Returns the class that each term speaks for most, and how strongly beside the mean word."""
    seen = collections.defaultdict(list)
    for one in found:
        values = toward_classes(one, densities(one), class_count)
        for place in np.flatnonzero(one.read):
            seen[term(one.words[place])].append(values[place])
    nets = {key: np.sum(values, axis=0) for key, values in seen.items() if key}
    # One made-up ordinary occurrence keeps a single sighting from deciding.
    return {
        key: (int(net.argmax()), round((max(float(net.max()), 0) + 1) / (len(seen[key]) + 1), 2))
        for key, net in nets.items()
    }


def fit_gains(
    found: Sequence[WordRelevance], output: Output, class_count: int
) -> Float[np.ndarray, " C+1"]:
    """Scales relevance to the margin, by ridge regression toward one common factor.

    The biases inside a model absorb relevance, and more for one class than for another. So the
    raw sum can be several times the margin, and lean to one side.
    """
    sums, margins = np.zeros((len(found), class_count + 1)), np.array([o.margin for o in found])
    for row, one in enumerate(found):
        sums[row, list(one.classes)] = one.scores.clip(0).sum(), one.scores.clip(None, 0).sum()
    if output.has_level:
        sums, margins = sums - sums.mean(axis=0), margins - margins.mean()
    totals = sums.sum(axis=1)
    if totals @ margins <= 0:
        return np.ones(class_count + 1)
    common = totals @ margins / (totals @ totals)
    ridge = _GAIN_RIDGE * np.mean(totals**2) * np.eye(class_count + 1)
    own = np.linalg.solve(sums.T @ sums + ridge, sums.T @ (margins - common * totals))
    return (common + own).clip(common / _GAIN_RANGE, common * _GAIN_RANGE)


def with_gains(one: WordRelevance, gains: Float[np.ndarray, " C+1"]) -> WordRelevance:
    return one._replace(scores=one.scores * np.where(one.scores > 0, *gains[list(one.classes)]))
