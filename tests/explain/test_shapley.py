import itertools

import numpy as np
import pytest

from hiconcept_jax.core.arrays import as_set
from hiconcept_jax.explain.fitted.shapley import concept_shapley
from tests.support.arrays import clustered, probabilities_by_hand, random_bottleneck


def test_shapley_values_match_the_mean_over_all_orders():
    values, head = clustered(rows=60)
    model, rows = random_bottleneck(count=4), as_set(values, head)
    gold = rows.probabilities.argmax(axis=1)
    gold[::10] = (gold[::10] + 1) % 3

    def completeness(kept):
        predicted = probabilities_by_hand(model, head, values, set(range(4)) - set(kept)).argmax(1)
        shares = [
            np.mean((predicted == gold) & (gold == k)) - np.mean(gold == k) / 3 for k in range(3)
        ]
        return np.array(shares) / (0.9 - 1 / 3)

    expected = np.zeros((4, 3))
    for order in itertools.permutations(range(4)):
        for place, i in enumerate(order):
            expected[i] += (completeness(order[: place + 1]) - completeness(order[:place])) / 24

    exact = concept_shapley(model, head, rows, gold[:, None], budget=16)
    sampled = concept_shapley(model, head, rows, gold[:, None], budget=15)
    assert exact.exact and not sampled.exact and np.abs(expected).max() > 0.05
    np.testing.assert_allclose(exact.per_class, expected, atol=1e-6)
    np.testing.assert_allclose(exact.overall, expected.sum(axis=1), atol=1e-6)
    assert sum(sampled.overall) == pytest.approx(expected.sum(), abs=1e-6)


def test_sampling_comes_close_to_the_exact_values():
    values, head = clustered(rows=60)
    arguments = (random_bottleneck(count=11), head, as_set(values, head), None)
    exact, sampled = (concept_shapley(*arguments, budget) for budget in (2048, 2047))
    assert exact.reference == "predictions"
    np.testing.assert_allclose(sampled.overall, exact.overall, atol=0.06)
