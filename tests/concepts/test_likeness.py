"""Likeness as the head measures it, against linear algebra on paper."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import hiconcept_jax as hc
from hiconcept_jax.concepts.likeness import Stretched, head_view, leading_eigenvectors, with_blends
from hiconcept_jax.concepts.methods import METHODS, stored_classes
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core.arrays import as_head, as_set
from hiconcept_jax.networks.checkpoints import load_module, save_module

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
# As in a prompted model: the head reads two of twelve directions, which have almost no variance.
TURN = np.linalg.qr(RNG.normal(size=(12, 12)))[0]
VALUES = (3 + (RNG.normal(size=(480, 12)) * [0.1, 0.1, *np.linspace(2, 0.5, 10)]) @ TURN).astype(
    "f"
)
WEIGHT = TURN[:2].T @ (30 * np.array([[1, -0.5, -0.5], [0, 0.87, -0.87]]))
HEAD = hc.LinearHead(WEIGHT, -VALUES.mean(axis=0) @ WEIGHT)
TRAIN, TEST = VALUES[:240], VALUES[240:]


def probabilities(values):
    return softmax(values @ WEIGHT + np.asarray(HEAD.bias), axis=1)


def test_the_metric_is_the_mean_of_the_fisher_matrix_pulled_back():
    view, p = head_view(KEY, as_set(VALUES, HEAD), HEAD), probabilities(VALUES)
    exact = WEIGHT @ (np.diag(p.mean(axis=0)) - p.T @ p / len(p)) @ WEIGHT.T
    found = view.axes.T * view.strengths @ view.axes
    np.testing.assert_allclose(found / np.trace(found), exact / np.trace(exact), atol=0.02)
    assert len(view.axes) == 2 and view.explained < 0.02


def test_a_deep_head_on_padded_rows_shows_the_same_plane():
    mask = np.arange(3) <= np.arange(160)[:, None] % 3
    rows = hc.Activations(np.where(mask[..., None], VALUES.reshape(160, 3, 12), np.nan), mask)
    head = as_head(lambda x, mask: jnp.tanh(HEAD(x, mask) / 4), rows, None)
    axes = head_view(KEY, as_set(rows, head), head).axes
    np.testing.assert_allclose(axes.T @ axes, TURN[:2].T @ TURN[:2], atol=1e-3)


def test_a_head_without_slope_or_that_reads_enough_is_left_alone():
    flat = hc.LinearHead(np.zeros((12, 3)))
    loud = hc.LinearHead(np.eye(12))
    for head in (flat, loud):
        assert not isinstance(hc.fit(KEY, TRAIN, head, "pca", 4, head_share=0.8), Stretched)


def test_stretched_pca_keeps_the_answers_and_its_removal_is_still_erasure():
    plain, stretched = (hc.fit(KEY, TRAIN, HEAD, "pca", 4, head_share=s) for s in (0, 0.8))
    assert hc.score(plain, HEAD, TEST).recovering_accuracy < 0.6
    assert hc.score(stretched, HEAD, TEST).recovering_accuracy > 0.98
    centred = np.asarray(stretched.stretched(TRAIN - TRAIN.mean(axis=0)))
    assert (centred @ TURN[:2].T).var(0).sum() / centred.var(0).sum() == pytest.approx(
        0.8, abs=0.02
    )

    complete = hc.fit(KEY, TRAIN, HEAD, "pca", 12, head_share=0.8)
    np.testing.assert_allclose(complete.decode(complete.encode(TEST)), TEST, atol=1e-3)
    scores = hc.score(complete, HEAD, TEST)
    assert scores.concept_erasure == pytest.approx(scores.concept_cace, abs=1e-4)


def test_hiconcept_is_faithful_only_with_the_stretch(tmp_path):
    paper, ours = (hc.fit(KEY, TRAIN, HEAD, count=8, steps=800, head_share=s) for s in (0, -1))
    scores = hc.score(ours, HEAD, TEST)
    assert (
        scores.recovering_accuracy > 0.88 and hc.score(paper, HEAD, TEST).recovering_accuracy < 0.6
    )
    save_module(tmp_path / "concepts", ours)
    loaded = load_module(tmp_path / "concepts", stored_classes())
    assert loaded.has_context and hc.score(loaded, HEAD, TEST) == scores
    # Highlights follow these cosines, so they must be the ones that the codes come from.
    centred = np.asarray(ours.stretched(TEST - ours.mean))
    cosines = centred / np.linalg.norm(centred, axis=1, keepdims=True) @ ours.axes.T
    np.testing.assert_allclose(ours.encode(TEST), cosines * (cosines > 0.1), atol=1e-4)


@pytest.mark.parametrize("copies", [1, 21, 100])
def test_blends_have_the_heads_own_answers_and_their_share(copies):
    rows = as_set(np.tile(TRAIN, (copies, 1)), HEAD)
    blended = with_blends(0, rows, HEAD, head_view(KEY, rows, HEAD), 0.3)
    values = blended.take(np.arange(len(blended))).values[:, 0]
    np.testing.assert_allclose(blended.probabilities, probabilities(values), atol=1e-3)
    assert np.mean(blended.shard_of == 1) == pytest.approx(0.3, abs=0.01)


def test_a_method_that_follows_gradients_is_never_stretched():
    shares = {
        ConceptSettings(method=name, head_share=0.5).chosen_for(2, 12, 99).head_share
        for name, method in METHODS.items()
        if method.needs_gradients
    }
    assert shares == {0}


def test_a_wide_metric_keeps_its_leading_eigenvectors():
    factor = np.random.default_rng(1).normal(size=(1100, 400)) * 0.9 ** np.arange(400)
    values, vectors = leading_eigenvectors(metric := factor @ factor.T)
    np.testing.assert_allclose(vectors * values @ vectors.T, metric, atol=1e-8)
    assert vectors.shape == (1100, 256)
