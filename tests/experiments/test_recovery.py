import numpy as np
import pytest

from hiconcept_jax.experiments import toy_set as benchmark
from hiconcept_jax.experiments.toy_recovery import recovery

TEXTS, _ = benchmark.generate(2000, 0.75, seed=0)
PRESENT = np.array(
    [[f" {shape} at" in text for shape in benchmark.SHAPES] for text in TEXTS], float
)


def score(scores):
    return recovery(scores[:1000], TEXTS[:1000], scores[1000:], TEXTS[1000:])


def test_detectors_of_either_sign_and_any_scale_recover_everything():
    assert score(PRESENT[:, :5] * [1, -1, 30, -0.01, 2] + 7) == 1


def test_detectors_of_the_correlated_shapes_score_their_agreement():
    agreement = (PRESENT[1000:, :5] == PRESENT[1000:, 5:10]).mean()
    assert score(PRESENT[:, 5:10]) == pytest.approx(agreement)


def test_noise_and_dead_concepts_score_chance():
    noise = np.random.default_rng(0).normal(size=(2000, 3)) * [1, 1, 0]
    assert score(noise) == pytest.approx(0.5, abs=0.03)
