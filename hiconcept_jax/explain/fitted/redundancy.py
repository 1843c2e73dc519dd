"""Concepts that say nothing new: they repeat another concept, or a predicted class."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float

_DUPLICATE_ABOVE = 0.9
_RESTATES_ABOVE = 0.8
_RECURS_ABOVE = 0.7  # The correlation of codes at which two fits found the same concept.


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


def recurrence(
    own: Float[np.ndarray, "N K"], others: Iterable[Float[np.ndarray, "N J"]]
) -> Float[np.ndarray, " K"]:
    """Returns, for each concept, the share of other fits whose codes hold a close match."""
    return np.mean([_correlations(own, o).max(axis=1) >= _RECURS_ABOVE for o in others], axis=0)


def _correlations(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "A B"]:
    """Pearson's r between columns. A constant column correlates with nothing."""

    def standardized(columns: np.ndarray) -> np.ndarray:
        centred = columns - columns.mean(axis=0, dtype=float)
        return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)

    return standardized(first).T @ standardized(second)
