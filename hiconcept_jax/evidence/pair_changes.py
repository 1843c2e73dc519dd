"""A linear model from how much of each concept a text holds to the classifier's output."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.evidence.verdicts import correlation

_RIDGE = 1e-2


def concept_amounts(codes: Sequence[Float[np.ndarray, "P K"]]) -> Float[np.ndarray, "N 2 K"]:
    """Each concept's mean and greatest code in each text."""
    return np.array([[row.mean(axis=0), row.max(axis=0)] for row in codes])


@dataclasses.dataclass(frozen=True)
class AmountModel:
    """Fitted on single training texts. It never sees a pair."""

    weights: Float[np.ndarray, "2 K C"]

    @classmethod
    def fit(
        cls, amounts: Float[np.ndarray, "N 2 K"], outputs: Float[np.ndarray, "N C"]
    ) -> "AmountModel":
        from sklearn.linear_model import Ridge

        flat = amounts.reshape(len(amounts), -1).astype(np.float64)
        spread = np.where(flat.std(axis=0) > 0, flat.std(axis=0), 1)
        weights = Ridge(_RIDGE * len(flat)).fit(flat / spread, outputs).coef_ / spread
        return cls(weights.T.reshape(*amounts.shape[1:], -1))

    def contributions(self, change: Float[np.ndarray, "N 2 K"]) -> Float[np.ndarray, "K N C"]:
        """What each concept's change adds to the predicted change in output."""
        return np.einsum("nak,akc->knc", change, self.weights)


def explain_changes(
    contributions: Float[np.ndarray, "K N C"], real: Float[np.ndarray, "N C"]
) -> dict[str, object]:
    predicted, total = contributions.sum(axis=0), float(np.sum(real**2))
    shares = np.einsum("knc,nc->k", contributions, real) / (total or 1)
    return {
        "pairs": len(real),
        "agreement": correlation(predicted.ravel(), real.ravel()),
        "error": float(np.linalg.norm(predicted - real, axis=1).mean()),
        "error_of_zero": float(np.linalg.norm(real, axis=1).mean()),
        # The share of the real change that each concept's contribution accounts for.
        "carriers": [{"id": int(i), "share": float(shares[i])} for i in np.argsort(-shares)],
    }
