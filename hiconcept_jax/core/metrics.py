"""Metrics of faithfulness and of impact, on NumPy or JAX arrays.

Predictions and labels are [N], or [N, G] with a column for each label of a multi-label head.
"""

import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.compiling import on_host

Predictions = Int[np.ndarray, "N *G"] | Int[Array, "N *G"]


@on_host("accuracy")
def accuracy(reference: Predictions, predicted: Predictions) -> float:
    """The share of equal decisions. Against the classifier's own, it is the recovering accuracy."""
    _require_alike(reference, predicted)
    return float(np.mean(np.asarray(reference) == np.asarray(predicted)))


@on_host("precision_recall_f1")
def precision_recall_f1(
    reference: Predictions, predicted: Predictions, multi_label: bool = False
) -> tuple[float, float, float]:
    """Macro averages over the classes that occur. A ratio with nothing below it counts as 0."""
    _require_alike(reference, predicted)
    truth, guess = np.asarray(reference), np.asarray(predicted)
    if not multi_label:
        classes = np.union1d(truth, guess)
        truth, guess = truth.reshape(-1, 1) == classes, guess.reshape(-1, 1) == classes
    hits, true, guessed = (truth * guess).sum(axis=0), truth.sum(axis=0), guess.sum(axis=0)
    occurs = true + guessed > 0
    if not occurs.any():
        return 0.0, 0.0, 0.0
    precision, recall, f1 = (
        float(np.mean((hits / np.maximum(total, 0.5))[occurs]))
        for total in (guessed, true, (true + guessed) / 2)
    )
    return precision, recall, f1


@on_host("completeness")
def completeness(
    concept_accuracy: float, classifier_accuracy: float, chance: float
) -> float | None:
    """Appendix C: the share of the classifier's lead over chance that the concepts keep.

    Both accuracies are against gold labels. None when the classifier has no lead.
    """
    if classifier_accuracy <= chance:
        return None
    return (concept_accuracy - chance) / (classifier_accuracy - chance)


def cace(
    intact: Float[np.ndarray, "N C"], removed: Float[np.ndarray, "K N C"]
) -> Float[np.ndarray, " K"]:
    """Each concept's mean absolute change in probability, over rows and classes."""
    shapes = np.shape(intact), np.shape(removed)
    require(
        len(shapes[0]) == 2 and shapes[1][1:] == shapes[0],
        f"intact must be [N, C], and removed must be [K, N, C], not {shapes}.",
    )
    return abs(removed - intact).mean(axis=(1, 2))


@on_host("delta_accuracy")
def delta_accuracy(
    reference: Predictions, intact: Predictions, removed: Int[np.ndarray, "K N *G"]
) -> Float[np.ndarray, " K"]:
    """Each concept's absolute change in recovering accuracy."""
    before = accuracy(reference, intact)
    return np.array([abs(before - accuracy(reference, after)) for after in removed])


@on_host("explained_variance")
def explained_variance(squared_error: float, squared_deviation: float) -> float:
    """R², from the summed squares of the errors and of the activations about their mean."""
    if squared_deviation == 0:
        return float(squared_error == 0)
    return 1 - squared_error / squared_deviation


def _require_alike(reference: Predictions, predicted: Predictions) -> None:
    shapes = np.shape(reference), np.shape(predicted)
    require(shapes[0] == shapes[1], f"The predictions to compare differ in shape: {shapes}.")
