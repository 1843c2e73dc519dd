"""Concepts that say nothing new: they repeat another concept, or a predicted class."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

_DUPLICATE_ABOVE = 0.9
_RESTATES_ABOVE = 0.8


def duplicates(presence: Float[np.ndarray, "N K"], ranked: Sequence[int]) -> dict[int, int]:
    """Maps each concept of `ranked` that repeats an earlier one to that original."""
    alike = _correlations(presence, presence)
    originals: list[int] = []
    found = {}
    for i in ranked:
        if originals and alike[i, originals].max() > _DUPLICATE_ABOVE:
            found[i] = originals[alike[i, originals].argmax()]
        else:
            originals.append(i)
    return found


def restated_classes(
    presence: Float[np.ndarray, "N K"], chosen: Bool[np.ndarray, "N C"]
) -> dict[int, int]:
    """Maps each concept that is present mainly where one class is predicted to that class."""
    alike = _correlations(presence, chosen)
    return {i: int(row.argmax()) for i, row in enumerate(alike) if row.max() > _RESTATES_ABOVE}


def best_matches(
    own: Float[np.ndarray, "N K"], other: Float[np.ndarray, "N J"]
) -> Float[np.ndarray, " K"]:
    """Each concept's highest correlation with any concept of another fit."""
    return _correlations(own, other).max(axis=1)


def _correlations(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "A B"]:
    """Pearson's r between columns. A constant column correlates with nothing."""

    def standardized(columns: np.ndarray) -> np.ndarray:
        centred = columns - columns.mean(axis=0, dtype=float)
        return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)

    return standardized(first).T @ standardized(second)
