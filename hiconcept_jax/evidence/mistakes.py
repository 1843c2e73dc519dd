"""Where the classifier disagrees with the gold labels, and which concepts go with that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.core.outputs import Output
from hiconcept_jax.evidence.statistics import normal_quantile


class Excess(NamedTuple):
    """How often one concept is strong in wrong rows, and in comparable correct ones."""

    in_wrong: float
    in_correct: float
    low: float  # Of the difference.
    high: float


def excess_in_errors(
    presence: Float[np.ndarray, "N K"],
    predicted: Int[np.ndarray, "N G"],
    wrong: Bool[np.ndarray, " N"],
) -> list[Excess]:
    """Compares rows only within one prediction, or a class's own concept would always lead.

    A concept is strong where it is positive and above its median for that prediction. The
    intervals hold for all K concepts at once. Empty where no prediction has both kinds of row.
    """
    _, group_of = np.unique(predicted, axis=0, return_inverse=True)
    count = presence.shape[1]
    in_wrong, in_correct, variance = np.zeros((3, count))
    compared = 0
    for group in np.unique(group_of[wrong]):
        codes, missed = presence[group_of == group], wrong[group_of == group]
        if missed.all():
            continue
        strong = codes > np.maximum(np.median(codes, axis=0), 0)
        errors, others = int(missed.sum()), int((~missed).sum())
        compared += errors
        in_wrong += strong[missed].sum(axis=0)
        in_correct += errors * strong[~missed].mean(axis=0)
        variance += errors**2 * strong.var(axis=0, ddof=1) * (1 / errors + 1 / others)
    if not compared:
        return []
    gap, margin = in_wrong - in_correct, normal_quantile(count) * np.sqrt(variance)
    columns = np.stack([in_wrong, in_correct, gap - margin, gap + margin], axis=1) / compared
    return [Excess(*row) for row in np.clip(columns, -1, 1).tolist()]


def best_fix(
    output: Output,
    removed: Float[np.ndarray, "K C"],
    gold: Int[np.ndarray, " G"],
    candidates: Sequence[int],
) -> int | None:
    """Of the concepts whose removal gives one row its gold label, the one that does so best."""
    fixing = [i for i in candidates if (output.decide(removed[i]) == gold).all()]
    target = chosen_classes(output, gold[None], removed.shape[1])[0]
    return min(fixing, key=lambda i: np.abs(removed[i] - target).sum(), default=None)


def chosen_classes(
    output: Output, decisions: Int[np.ndarray, "N G"], class_count: int
) -> Bool[np.ndarray, "N C"]:
    return decisions > 0 if output is Output.MULTI_LABEL else decisions == np.arange(class_count)
