import re

import numpy as np
import pytest
from scipy.special import softmax

from hiconcept_jax.audit.calibration import calibration_advice


def answers(seed, liking, other=-5.0):
    """A model that knows the three classes fairly well, but for its liking of some words."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    logits = 2.5 * np.eye(3)[labels] + rng.normal(size=(600, 3)) + liking
    return softmax(np.column_stack([logits, np.full(600, other)]), axis=1), labels


@pytest.mark.parametrize("other", [-5.0, 9.0])
def test_the_advised_bias_undoes_a_liking_and_lifts_the_words_above_other(other):
    probabilities, labels = answers(0, [0, 3, 0], other)
    [advice] = calibration_advice(probabilities, labels)
    bias = np.array(re.search(r"Adding (\S+)", advice)[1].split(","), float)
    assert bias[1] - bias[[0, 2]].mean() == pytest.approx(-3, abs=0.6)
    fresh, gold = answers(1, [0, 3, 0], other)
    assert np.mean((np.log(fresh) + np.append(bias, 0)).argmax(axis=1) == gold) > 0.88


@pytest.mark.parametrize("seed", range(10))
def test_no_advice_without_a_liking_or_without_knowledge(seed):
    probabilities, labels = answers(seed, 0)
    assert calibration_advice(probabilities, labels) == []
    assert calibration_advice(answers(seed, [0, 3, 0])[0], np.full(600, -1)) == []
