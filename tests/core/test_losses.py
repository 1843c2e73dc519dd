import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, mean_squared_error

from hiconcept_jax import losses

RNG = np.random.default_rng(0)


def test_prediction_loss_on_soft_targets():
    logits, target = jnp.log(jnp.array([[0.25, 0.75]])), jnp.array([[0.4, 0.6]])
    expected = -0.4 * math.log(0.25) - 0.6 * math.log(0.75)
    assert losses.prediction_loss(logits, target) == pytest.approx(expected, rel=1e-6)


def test_prediction_loss_of_each_output_kind_matches_scikit_learn():
    logits, classes = RNG.normal(size=(20, 3)), np.arange(20) % 3
    on = RNG.integers(2, size=(20, 3))
    assert losses.prediction_loss(logits, np.eye(3)[classes]) == pytest.approx(
        log_loss(classes, softmax(logits, axis=1)), rel=1e-5
    )
    assert losses.prediction_loss(logits[:, :1], np.eye(2)[on[:, 0]], "one_logit") == pytest.approx(
        log_loss(on[:, 0], expit(logits[:, 0])), rel=1e-5
    )
    assert losses.prediction_loss(logits, on, "multi_label") == pytest.approx(
        log_loss(on.ravel(), expit(logits.ravel())), rel=1e-5
    )


def test_regularization_loss_matches_the_double_sums():
    similarities, directions = RNG.normal(size=(12, 4)), RNG.normal(size=(4, 6))
    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    closeness = sum(sum(sorted(column)[-3:]) for column in similarities.T) / (4 * 3)
    overlap = sum(a @ b for a, b in itertools.permutations(units, 2)) / (4 * 3)
    assert losses.regularization_loss(similarities, directions, 3) == pytest.approx(
        -0.1 * closeness + 0.5 * overlap, abs=1e-6
    )


def test_autoencoding_loss_skips_padding():
    values, decoded = RNG.normal(size=(2, 3, 4, 5))
    mask = np.arange(4) < np.array([[1], [4], [2]])
    assert losses.autoencoding_loss(values, decoded, mask) == pytest.approx(
        mean_squared_error(values[mask], decoded[mask]), rel=1e-5
    )


def test_causal_loss_sums_over_removals_and_averages_the_rest():
    intact = jnp.array([[0.9, 0.1], [0.2, 0.8]])
    removed = jnp.array([[[0.5, 0.5], [0.2, 0.8]], [[1.0, 0.0], [0.5, 0.5]]])
    assert losses.causal_loss(intact, removed) == pytest.approx(-(0.4 / 2 + (0.1 + 0.3) / 2))
