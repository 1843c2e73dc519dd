"""How well concepts detect the five shapes that decide the toy labels (Yeh et al. 2020)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.experiments.toy_set import CAUSES
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.networks.scratch.scenes import parse

_TRAIN_ROWS = 1000
_THRESHOLDS = 11


def concept_recovery(concepts: ConceptModel, train: Reading, test: Reading) -> float:
    """Returns `recovery` for the concepts' strongest scores in each picture."""

    def strongest(batch: Activations) -> Array:
        return (batch.values @ concepts.stretched(concepts.axes).T).max(axis=1)

    train_scores, test_scores = (rows.activations.map(strongest) for rows in (train, test))
    return recovery(train_scores, train.texts, test_scores, test.texts)


def recovery(
    train_scores: Float[np.ndarray, "N K"],
    train_texts: Sequence[str],
    test_scores: Float[np.ndarray, "M K"],
    test_texts: Sequence[str],
) -> float:
    """1 − mean over shapes of the least test error of a threshold on one concept's score.

    A score is the maximum over a picture's cells of φ·c. One concept may serve several shapes.
    Chance is a little over 0.5, since the best of K concepts is taken.
    """
    train, test = np.asarray(train_scores)[:_TRAIN_ROWS], np.asarray(test_scores)
    truths = zip(_present(train_texts[:_TRAIN_ROWS]), _present(test_texts), strict=True)
    least_errors = []
    for in_train, in_test in truths:
        require(
            in_train.any() and not in_train.all(),
            "The recovery score needs scenes with and without each shape. Raise data.max_rows.",
        )
        with_shape, without = train[in_train].mean(axis=0), train[~in_train].mean(axis=0)
        direction = np.sign(with_shape - without)
        thresholds = np.linspace(without, with_shape, _THRESHOLDS)
        wrong = (direction * (train - thresholds[:, None]) > 0) != in_train[:, None]
        chosen = thresholds[wrong.mean(axis=1).argmin(axis=0), np.arange(train.shape[1])]
        errors = ((direction * (test - chosen) > 0) != in_test[:, None]).mean(axis=0)
        least_errors.append(errors.min())
    return 1 - float(np.mean(least_errors))


def _present(texts: Sequence[str]) -> Bool[np.ndarray, "5 N"]:
    shapes = [{placed.shape for placed in parse(text)} for text in texts]
    return np.array([[cause in scene for scene in shapes] for cause in CAUSES])
