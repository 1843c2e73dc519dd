"""The contract that every method keeps, and each baseline against an oracle."""

import functools
import math
from unittest import mock

import jax
import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin

import hiconcept_jax as hc
from hiconcept_jax.concepts.classif_sae import excess_activation
from hiconcept_jax.concepts.methods import METHODS, stored_classes
from hiconcept_jax.concepts.tcvae import divergence_terms
from hiconcept_jax.networks.checkpoints import load_module, save_module
from tests.support.arrays import clustered

KEY = jax.random.key(0)
VALUES, HEAD = clustered()


def pooled():
    return VALUES, HEAD


def tokens():
    values, head = clustered(positions=4)
    mask = np.arange(4) <= np.arange(len(values))[:, None] % 4
    return hc.Activations(np.where(mask[..., None], values, np.nan), mask), head


def image():
    values, head = clustered(positions=4)
    return values, hc.LinearHead(head.weight, head.bias, "multi_label")


@functools.cache
def fitted(method, kind=pooled):
    with mock.patch("hiconcept_jax.concepts.tcvae._WIDTH", 32):
        return hc.fit(KEY, *kind(), method, count=6, steps=600, tcvae_beta=1.0, learning_rate=1e-2)


@pytest.mark.parametrize("kind", [pooled, tokens, image])
@pytest.mark.parametrize("method", METHODS)
def test_contract(method, kind, tmp_path):
    (activations, head), concepts = kind(), fitted(method, kind)
    assert concepts.directions.shape == (6, 12)
    assert concepts.decode(concepts.encode(VALUES)).shape == VALUES.shape
    scores = hc.score(concepts, head, activations)
    assert scores.recovering_accuracy > 0.85
    assert 0 < scores.cace < 1 and 0 < scores.erasure < 1 and scores.explained_variance <= 1
    save_module(tmp_path / "concepts", concepts)
    assert (
        hc.score(load_module(tmp_path / "concepts", stored_classes()), head, activations) == scores
    )


@pytest.mark.parametrize("kind", [pooled, tokens])
@pytest.mark.parametrize("method", METHODS)
def test_contract_in_64_bit_mode(method, kind):
    expected, (activations, head) = fitted(method, kind), kind()
    scores = hc.score(expected, head, activations)
    with jax.enable_x64(True):
        concepts = fitted.__wrapped__(method, kind)
        assert hc.score(concepts, head, activations) == scores
        np.testing.assert_array_equal(concepts.directions, expected.directions)
        decoded = np.asarray(concepts.decode(concepts.encode(VALUES)))
    np.testing.assert_allclose(decoded, expected.decode(expected.encode(VALUES)), atol=1e-4)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_row_that_is_not_finite_gives_nan_and_harms_no_other(method, wide):
    concepts, values = fitted(method), VALUES[:4].astype(np.float64)
    values[1, 0], values[2, 5] = np.nan, np.inf

    def results(values):
        return concepts.encode(values), hc.removal_effects(concepts, HEAD, values).swapaxes(0, 1)

    with jax.enable_x64(wide):
        damaged, clean = (jax.jit(results)(rows) for rows in (values, VALUES[:4].astype(float)))
    for found, expected in zip(*jax.device_get((damaged, clean)), strict=True):
        assert np.isnan(found[1:3]).all() and np.isfinite(expected).all()
        np.testing.assert_allclose(found[[0, 3]], expected[[0, 3]], atol=1e-6)


def test_nan_in_the_padding_is_no_damage():
    activations, head = tokens()
    assert np.isfinite(hc.removal_effects(fitted("hiconcept", tokens), head, activations)).all()


def test_pca_matches_scikit_learn_and_its_removal_is_erasure():
    concepts, oracle = fitted("pca"), PCA(6).fit(VALUES)
    np.testing.assert_allclose(
        abs(concepts.encode(VALUES)), abs(oracle.transform(VALUES)), atol=1e-3
    )
    complete = hc.score(hc.fit(KEY, VALUES, HEAD, "pca", 12), HEAD, VALUES)
    assert complete.concept_erasure == pytest.approx(complete.concept_cace, abs=1e-5)


def test_erasure_matches_a_plain_loop():
    concepts, expected = fitted("kmeans"), []

    def probabilities(values):
        return np.asarray(jax.nn.softmax(values @ HEAD.weight + HEAD.bias))

    for direction in np.asarray(concepts.directions):
        along = np.outer((VALUES - VALUES.mean(axis=0)) @ direction, direction)
        erased = VALUES - along / (direction @ direction)
        expected.append(np.abs(probabilities(erased) - probabilities(VALUES)).mean())
    assert hc.score(concepts, HEAD, VALUES).concept_erasure == pytest.approx(expected, abs=1e-5)


def test_kmeans_codes_name_the_nearest_centre():
    concepts = fitted("kmeans")
    nearest = pairwise_distances_argmin(VALUES, np.asarray(concepts.directions + concepts.mean))
    np.testing.assert_array_equal(concepts.encode(VALUES), np.eye(6)[nearest])


def test_ica_unmixes_known_sources():
    rng = np.random.default_rng(0)
    sources = rng.exponential(size=(2000, 3))
    mixed = sources @ rng.normal(size=(3, 12))
    codes = hc.fit(KEY, mixed, HEAD, "ica", 3).encode(mixed)
    assert np.corrcoef(sources.T, codes.T)[:3, 3:].max(axis=1).min() > 0.99


def test_semi_nmf_codes_reach_the_error_of_nonnegative_least_squares():
    concepts = fitted("semi_nmf")
    best = [nnls(np.asarray(concepts.directions).T, vector)[1] for vector in VALUES[:20]]
    codes = concepts.encode(VALUES[:20])
    assert codes.min() >= 0
    errors = np.linalg.norm(concepts.decode(codes) - VALUES[:20], axis=1)
    np.testing.assert_allclose(errors, best, rtol=1e-2)


def test_the_sparse_autoencoder_keeps_k_latents():
    assert np.count_nonzero(fitted("topk_sae").encode(VALUES), axis=1).max() == 3


def test_classif_sae_penalises_what_fires_beyond_its_rate():
    codes = np.float32([[5, 0], [4, 1], [3, 0], [2, 0], [9, 9]])
    real = np.array([True] * 4 + [False])
    assert excess_activation(codes, real, 0.5) == pytest.approx((3 + 2) / 4)
    assert excess_activation(codes, real, 1.0) == 0


def test_classif_saes_concepts_are_the_first_of_its_top_latents():
    concepts = fitted("classif_sae")
    scores = (VALUES - concepts.mean) @ concepts.encoder.weight + concepts.encoder.bias
    assert scores.shape[1] == 24
    ranks = np.argsort(np.argsort(-scores, axis=1), axis=1)
    expected = np.where(ranks < 10, np.maximum(scores, 0), 0)[:, :6]
    np.testing.assert_allclose(concepts.encode(VALUES), expected, atol=1e-4)


def test_tcvae_terms():
    z, mean, log_spread = np.random.default_rng(0).normal(size=(3, 8, 4))
    divergence = (norm.logpdf(z, mean, np.exp(log_spread)) - norm.logpdf(z)).sum(axis=1).mean()
    total = sum(divergence_terms(z, mean, log_spread, 100).values())
    assert float(total) == pytest.approx(divergence, rel=1e-4)
    same = divergence_terms(z, z * 0, z * 0, 100)["total_correlation"]
    assert float(same) == pytest.approx(3 * math.log(100), rel=1e-4)


def test_grounded_leaves_empty_the_concepts_that_it_has_no_points_for():
    values = np.tile(VALUES[:3], (20, 1))
    concepts = hc.fit(KEY, values, HEAD, "grounded", 6)
    held = np.asarray(concepts.encode(values)).any(axis=0)
    assert held.tolist() == [True] * 3 + [False] * 3
    np.testing.assert_allclose(concepts.decode(concepts.encode(values)), values, atol=1e-4)
    scores = hc.score(concepts, HEAD, values)
    assert not any(scores.concept_cace[3:]) and np.isfinite(scores.concept_erasure).all()


def test_the_control_never_moves_its_directions():
    brief = hc.fit(KEY, VALUES, HEAD, "random", 6, steps=1)
    np.testing.assert_array_equal(brief.directions, fitted("random").directions)
