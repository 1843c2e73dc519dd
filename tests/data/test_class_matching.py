"""Labels whose numbers are not the model's are noticed, and nothing else is taken for that."""

import re

import numpy as np
import pytest

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.class_matching import require_fitting_labels
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.data.settings import DataSettings


def check(labels, decisions, count, label_map="", output=Output.SOFTMAX):
    """Returns the labels as they were read, in the order in which they were given."""
    data = {"text": [f"text {i}" for i in range(len(labels))], "label": list(labels)}
    classes = [f"class {i}" for i in range(count)]
    examples = load_examples(DataSettings(label_map=label_map), classes, output, data, split=False)
    require_fitting_labels(examples, np.reshape(decisions, (len(labels), -1)))
    return examples.labels.squeeze().tolist()


def draw(shares, accuracy, rows, seed=0, guesses=None):
    """Returns true classes, and a model that knows that share of them and guesses the rest."""
    rng, count = np.random.default_rng(seed), len(shares)
    truth = rng.choice(count, rows, p=np.divide(shares, sum(shares)))
    truth[:count] = range(count)
    return truth, np.where(rng.random(rows) < accuracy, truth, rng.choice(count, rows, p=guesses))


@pytest.mark.parametrize(
    ("numbers", "shares", "accuracy", "rows"),
    [
        ([1, 0], [1, 1], 0.8, 60),
        ([2, 1], [19, 1], 0.8, 400),
        ([0, 1, 3, 2], [1] * 4, 0.7, 400),
        ([2, 3, 1], [1] * 3, 0.6, 300),
        ([1, 0, *range(2, 77)], [1] * 77, 0.8, 1500),
        ([*range(1, 77), 0], [1] * 77, 0.8, 800),
    ],
)
def test_exchanged_numbers_stop_with_both_maps(numbers, shares, accuracy, rows):
    truth, decisions = draw(shares, accuracy, rows)
    labels = np.array(numbers)[truth]
    with pytest.raises(UserError) as stop:
        check(labels.tolist(), decisions, len(shares))
    fitting, as_read = re.findall(r"data\.label_map='(.*?)'", str(stop.value))
    assert check(labels.tolist(), decisions, len(shares), fitting) == truth.tolist()
    kept = check(labels.tolist(), decisions, len(shares), as_read)
    assert kept == (labels - min(numbers)).tolist()


@pytest.mark.parametrize(
    ("shares", "accuracy", "rows", "guesses"),
    [
        ([1, 1], 0, 30, None),
        ([1, 1], 0.1, 400, None),
        ([9, 1], 0, 400, [0.05, 0.95]),
        ([9, 1], 0.1, 400, [0, 1]),
        ([50, 5, 1], 0, 400, [0.1, 0.1, 0.8]),
        ([1] * 77, 0, 400, None),
        ([1] * 77, 0.3, 400, None),
    ],
)
def test_a_weak_or_biased_model_is_no_reason_to_stop(shares, accuracy, rows, guesses):
    for seed in range(20):
        truth, decisions = draw(shares, accuracy, rows, seed, guesses)
        assert check(truth.tolist(), decisions, len(shares)) == truth.tolist()


def test_two_classes_that_the_model_merges_are_no_reason_to_stop():
    truth, decisions = draw([1, 5, 5, 5], 0.9, 2000)
    assert check(truth.tolist(), np.where(decisions == 1, 0, decisions), 4) == truth.tolist()


def test_names_and_a_lone_label_are_never_doubted():
    assert check(["class 0", "class 1"] * 50, [1, 0] * 50, 2) == [0, 1] * 50
    assert check([1] * 100, [0] * 100, 2) == [1] * 100


def test_exchanged_numbers_in_lists_of_labels_stop_too():
    flags = (np.random.default_rng(0).random((300, 3)) < 0.3).astype(int)
    lists = [np.flatnonzero(row).tolist() for row in flags]
    assert check(lists, flags, 3, output=Output.MULTI_LABEL) == flags.tolist()
    with pytest.raises(UserError, match="0=class 0,1=class 2,2=class 1"):
        check(lists, flags[:, [0, 2, 1]], 3, output=Output.MULTI_LABEL)
