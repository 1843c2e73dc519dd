"""The methods that only hide words, against brute force on made-up scoring functions."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.explain.phrases import perturbation
from hiconcept_jax.explain.phrases.acd import acd
from hiconcept_jax.explain.phrases.game import Game
from hiconcept_jax.explain.phrases.hedge import cut_at, hedge, interaction
from hiconcept_jax.explain.phrases.perturbation import partition_shap

quick = settings(max_examples=8, deadline=None, derandomize=True)


def arbitrary(count, seed):
    """A scoring function with an unrelated value for each mask, and the same by set."""
    table = np.random.default_rng(seed).random(2**count)
    return (
        lambda masks: table[masks @ (1 << np.arange(count))],
        lambda words: table[sum(1 << word for word in words)],
    )


def over_all_orders(value, players, word):
    before = [order[: order.index(word)] for order in itertools.permutations(players)]
    return np.mean([value([*seen, word]) - value(seen) for seen in before])


def plain_interaction(value, partition, index, point):
    """The two halves arrive together, at a random place among their neighbours."""
    start, end = partition[index]
    left, right = [*range(start, point)], [*range(point, end)]
    near = [span for i, span in enumerate(partition) if 0 < abs(i - index) <= 2]
    gains = []
    for order in itertools.permutations([*near, None]):
        seen = [word for span in order[: order.index(None)] for word in range(*span)]
        both = value(seen + left + right)
        gains.append(both - value(seen + left) - value(seen + right) + value(seen))
    return np.mean(gains)


@quick
@given(st.integers(1, 8), st.integers(0, 99))
def test_hedge_makes_the_cuts_of_brute_force(count, seed):
    score, value = arbitrary(count, seed)
    partition, expected, game = [(0, count)], [(0, count)], Game(score, count)
    while len(partition) < count:
        cuts = [(i, point) for i, (a, b) in enumerate(partition) for point in range(a + 1, b)]
        phis = [plain_interaction(value, partition, *cut) for cut in cuts]
        ours = [interaction(game, cut_at(partition, *cut)) for cut in cuts]
        np.testing.assert_allclose(ours, phis, atol=1e-12)
        i, point = cuts[np.argmin(phis)]
        partition[i : i + 1] = [(partition[i][0], point), (point, partition[i][1])]
        expected += partition[i : i + 2]
    assert [span[:2] for span in hedge(score, count).spans] == expected


def test_hedge_parts_interacting_words_last_and_scores_the_margin():
    def score(masks):
        p = 0.3 + 0.1 * masks[:, 0] + 0.4 * (masks[:, 1] & masks[:, 2])
        return np.stack([p, 0.75 * (1 - p), 0.25 * (1 - p)], axis=1)

    found = hedge(score, 4)
    assert [span[:2] for span in found.spans[-2:]] == [(1, 2), (2, 3)]
    assert {span[:2]: span.score for span in found.spans}[1, 3] == pytest.approx(0.7 - 0.225)
    np.testing.assert_allclose(found.scores, [-0.05, -0.225, -0.225, -0.225])


def test_a_long_text_keeps_its_sentences_and_its_budget_and_repeats_no_mask():
    weights, seen = np.random.default_rng(0).normal(size=120), []

    def score(masks):
        seen.extend(mask.tobytes() for mask in masks)
        return np.sin(masks @ weights)

    found = hedge(score, 120, range(15, 120, 15), max_calls=1500)
    assert len(set(seen)) == len(seen) <= 1500 and not found.complete
    bounds = {span[:2] for span in found.spans}
    assert {(start, start + 15) for start in range(0, 120, 15)} <= bounds
    strongest = 15 * np.sin(weights.reshape(8, 15).sum(axis=1)).argmax()
    assert {(word, word + 1) for word in range(strongest, strongest + 15)} <= bounds
    assert not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(bounds, 2))


@quick
@given(st.integers(1, 6), st.integers(0, 99))
def test_the_shapley_methods_equal_brute_force(count, seed):
    score, value = arbitrary(count, seed)
    words = range(count)
    exact = [over_all_orders(value, words, word) for word in words]
    local = [over_all_orders(value, words[max(0, i - 2) : i + 3], i) for i in words]
    np.testing.assert_allclose(perturbation.kernel_shap(score, count), exact, atol=1e-9)
    np.testing.assert_allclose(perturbation.l_shapley(score, count), local, atol=1e-9)
    np.testing.assert_allclose(perturbation.l_shapley(score, count, count), exact, atol=1e-9)
    np.testing.assert_allclose(perturbation.sample_shapley(score, count, 20_000), exact, atol=0.03)


def test_sampled_kernel_shap_nears_the_exact_values():
    score, _ = arbitrary(12, 0)
    exact = perturbation.l_shapley(score, 12, radius=12)
    np.testing.assert_allclose(perturbation.kernel_shap(score, 12, 4000), exact, atol=0.04)


def test_an_additive_score_gives_its_coefficients():
    weights = np.random.default_rng(0).normal(size=70)  # More words than an int64 has bits.
    for name in ("leave_one_out", "l_shapley", "sample_shapley", "kernel_shap"):
        found = getattr(perturbation, name)(lambda masks: masks @ weights + 1, 70)
        np.testing.assert_allclose(found, weights, atol=1e-9)
    connected = perturbation.c_shapley(lambda masks: masks @ weights, 70)
    np.testing.assert_allclose(connected[2:-2], 9 / 14 * weights[2:-2])


def test_lime_is_scikit_learns_ridge_regression():
    weights, seen = np.random.default_rng(0).normal(size=200), []

    def score(masks):
        seen.extend(masks)
        return np.tanh(masks @ weights)

    found = perturbation.lime(score, 200, samples=12)
    masks = np.array([mask for mask in seen if mask.any()])
    assert len(masks) == 12
    distances = 100 * (1 - masks.sum(axis=1) / np.linalg.norm(masks, axis=1) / 200**0.5)
    ridge = Ridge(1).fit(1.0 * masks, np.tanh(masks @ weights), np.exp(-(distances**2) / 1250))
    np.testing.assert_allclose(found, ridge.coef_, atol=1e-9)


def test_acd_grows_from_the_strongest_word():
    weights = np.array([0.1, -3.0, 1.0])
    found = acd(lambda bounds: np.array([weights[a:b].sum() for a, b in bounds]), 3)
    assert [span[:2] for span in found.spans] == [(0, 3), (1, 3), (0, 1), (1, 2), (2, 3)]


def test_a_broken_scoring_function_is_refused():
    with pytest.raises(UserError, match="finite"):
        hedge(lambda masks: np.full(len(masks), np.nan), 3)


def test_shaps_partition_explainer_reads_our_masks():
    pytest.importorskip("shap")
    words, weights = ["not", "it #39;s", ",", "▁", "bad"], np.array([1.0, -2, 3, 0.5, 4])
    np.testing.assert_allclose(partition_shap(lambda masks: masks @ weights, words, 500), weights)
