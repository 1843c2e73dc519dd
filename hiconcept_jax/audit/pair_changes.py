"""A linear model from how much of each concept a text holds to the classifier's output."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.scoring import token_codes
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.trials.statistics import correlation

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


@dataclasses.dataclass(frozen=True)
class Carrier:
    id: int
    share: float  # Of the real change, that this concept's contribution accounts for.


@dataclasses.dataclass(frozen=True)
class PairChanges:
    """How well the change in concepts between two texts predicts the change in output."""

    pairs: int
    agreement: float | None
    error: float
    error_of_zero: float
    carriers: list[Carrier]  # By falling share.

    @property
    def explained(self) -> float:
        """The share of the real change that all concepts together account for."""
        return sum(carrier.share for carrier in self.carriers)

    @property
    def leading(self) -> list[Carrier]:
        """The first three carriers, of those with at least 1% of the change."""
        return [carrier for carrier in self.carriers[:3] if carrier.share >= 0.01]


def explain_pairs(
    train: Reading, concepts: ConceptModel, pairs: Sequence[tuple[str, str]]
) -> PairChanges:
    """Fits the linear model on the training rows, and tests it on the pairs."""
    require(
        PAIR_SEPARATOR not in train.texts[0],
        "A file of pairs holds single texts and their edits, but this run's model reads "
        "sentence pairs. Leave --pairs out.",
    )
    rows = activations_of(train.classifier, train.layer, [text for pair in pairs for text in pair])
    known, held = (concept_amounts(token_codes(concepts, r)) for r in (train.activations, rows))
    model = AmountModel.fit(known, train.probabilities)
    real = rows.probabilities[1::2] - rows.probabilities[::2]
    return explain_changes(model.contributions(held[1::2] - held[::2]), real)


def explain_changes(
    contributions: Float[np.ndarray, "K N C"], real: Float[np.ndarray, "N C"]
) -> PairChanges:
    predicted, total = contributions.sum(axis=0), float(np.sum(real**2))
    shares = np.einsum("knc,nc->k", contributions, real) / (total or 1)
    return PairChanges(
        pairs=len(real),
        agreement=correlation(predicted.ravel(), real.ravel()),
        error=float(np.linalg.norm(predicted - real, axis=1).mean()),
        error_of_zero=float(np.linalg.norm(real, axis=1).mean()),
        carriers=[Carrier(int(i), float(shares[i])) for i in np.argsort(-shares)],
    )
