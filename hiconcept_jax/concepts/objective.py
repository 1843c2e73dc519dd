"""The objective of a concept bottleneck (Eq. 7), and one phase of descent on it."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck import Bottleneck
from hiconcept_jax.concepts.removals import Removal
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core import losses
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.descent import Monitor, Terms
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.interventions import masked_logits

DECODER = ("hidden", "standardized")
EVERYTHING = ("directions", *DECODER)


class Weights(NamedTuple):
    prediction: float
    closeness: float
    overlap: float
    autoencoding: float
    causal: float
    removal_probability: float


@dataclasses.dataclass(frozen=True)
class Objective:
    """Eq. 7. Without a removal strategy it has no causal term."""

    removal: Removal | None

    def __call__(
        self,
        learned: dict[str, Any],
        fixed: tuple[Bottleneck, Head, Weights],
        batch: training.TrainingBatch,
        key: PRNGKeyArray,
    ) -> Terms:
        frozen, head, weights = fixed
        model = dataclasses.replace(frozen, **learned)
        values, mask = batch.activations
        # A row is as similar to a concept as its most similar position.
        similarities = jnp.max(model.similarities(values), 1, where=mask[..., None], initial=-1)
        keep = jnp.ones((1, 1, model.count))
        if self.removal is not None:
            removals = self.removal.masks(key, similarities, weights.removal_probability)
            keep = jnp.concatenate([jnp.ones_like(removals[:1]), removals])
        logits = masked_logits(model, head, batch.activations, keep)
        squared_error = losses.autoencoding_loss(values, model.decode(model.encode(values)), mask)
        neighbours = max(1, len(values) // 4)
        terms = {
            "prediction": weights.prediction
            * losses.prediction_loss(logits[0], batch.probabilities, head.output),
            "regularization": losses.regularization_loss(
                similarities, model.directions, neighbours, weights.closeness, weights.overlap
            ),
            "autoencoding": weights.autoencoding * squared_error / model.deviation**2,
        }
        if self.removal is not None:
            probabilities = head.output.probabilities(logits)
            change = losses.causal_loss(probabilities[0], probabilities[1:])
            removals_meant = model.count - 1 if self.removal.stands_for_all else 1
            terms["causal"] = weights.causal * removals_meant * change
        return terms


class Phase(NamedTuple):
    name: str
    steps: int
    learned: tuple[str, ...]  # The fields of the model that move.
    removal: Removal | None

    def run(
        self,
        key: PRNGKeyArray,
        model: Bottleneck,
        train: ActivationSet,
        head: Head,
        settings: ConceptSettings,
        monitor: Monitor,
    ) -> Bottleneck:
        weights = Weights(
            settings.prediction_weight,
            settings.closeness_weight,
            settings.overlap_weight,
            settings.autoencoding_weight,
            settings.causal_weight,
            settings.removal_probability,
        )
        learned = {name: getattr(model, name) for name in self.learned}
        fixed = (model, head, weights)
        learned = training.run(
            Objective(self.removal),
            learned,
            fixed,
            key,
            train,
            settings,
            monitor,
            self.name,
            self.steps,
        )
        return dataclasses.replace(model, **learned)
