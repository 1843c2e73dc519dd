"""The objective of a concept bottleneck (Eq. 7)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.concepts.bottleneck.removals import Removal
from hiconcept_jax.concepts.training import TrainingBatch
from hiconcept_jax.core import losses
from hiconcept_jax.core.descent import Terms
from hiconcept_jax.core.heads import Head, LogitFunction
from hiconcept_jax.core.interventions import under_masks


class Weights(NamedTuple):
    prediction: float
    closeness: float
    overlap: float
    autoencoding: float
    causal: float
    removal_probability: float


class Fixed(NamedTuple):
    model: Bottleneck  # The fields that are learned replace its own.
    head: Head
    weights: Weights
    decoder: "FrozenDecoder | None" = None


class FrozenDecoder(NamedTuple):
    """What a decoder that no longer learns lets us compute once, so that it need never run.

    With hidden features h, a last layer (W, b) and a target y, the squared error |hW + b - y|²
    is h·(hWWᵀ - 2t) + |y - b|², where t = (y - b)Wᵀ is fixed for each position.
    """

    gram: Float[Array, "H H"]  # WWᵀ
    psi: LogitFunction  # Of h.

    @classmethod
    def of(cls, model: Bottleneck, head: Head) -> "FrozenDecoder":
        weight = model.standardized.weight
        return cls(weight @ weight.T, head.after(model.readout))

    def squared_error(
        self, features: Float[Array, "B P H"], batch: TrainingBatch
    ) -> Float[Array, ""]:
        (pulled, squares), (values, mask) = batch.derived, batch.activations
        # The gradient is twice this slope, which spares the backward pass a product.
        slope = jax.lax.stop_gradient(features @ self.gram - pulled)
        rest = jax.lax.stop_gradient(features * (slope + pulled))
        errors = jnp.sum(2 * features * slope - rest, axis=-1) + squares
        return jnp.mean(errors, where=mask) / values.shape[-1]


def with_frozen_targets(model: Bottleneck, batch: TrainingBatch) -> TrainingBatch:
    """Adds the t and |y - b|² that `FrozenDecoder` reads."""
    last = model.standardized
    targets = model.standardize(batch.activations.values) - (0 if last.bias is None else last.bias)
    return batch._replace(derived=(targets @ last.weight.T, jnp.sum(targets**2, axis=-1)))


@dataclasses.dataclass(frozen=True)
class Objective:
    """Eq. 7. Without a removal strategy it has no causal term."""

    removal: Removal | None

    def __call__(
        self, learned: dict[str, Any], fixed: Fixed, batch: TrainingBatch, key: PRNGKeyArray
    ) -> Terms:
        model = dataclasses.replace(fixed.model, **learned)
        head, weights = fixed.head, fixed.weights
        values, mask = batch.activations
        by_position = model.similarities(values)
        codes = model.thresholded(by_position)
        # A row is as similar to a concept as its most similar position.
        similarities = jnp.max(by_position, 1, where=mask[..., None], initial=-1)

        if fixed.decoder is None:
            decoded = model.standardized(model.features(codes))
            error = losses.autoencoding_loss(model.standardize(values), decoded, mask)
        else:
            error = fixed.decoder.squared_error(model.features(codes), batch)
        if self.removal is None:
            logits = head(decoded * model.deviation + model.mean, mask)[None]
        else:
            psi = head.after(model.readout) if fixed.decoder is None else fixed.decoder.psi
            removals = self.removal.masks(key, similarities, weights.removal_probability)
            keep = jnp.concatenate([jnp.ones_like(removals[:1]), removals])
            logits = under_masks(lambda x: psi(model.features(x), mask), codes, keep, values.size)

        neighbours = max(1, len(values) // 4)
        terms = {
            "prediction": weights.prediction
            * losses.prediction_loss(logits[0], batch.probabilities, head.output),
            "regularization": losses.regularization_loss(
                similarities, model.directions, neighbours, weights.closeness, weights.overlap
            ),
            "autoencoding": weights.autoencoding * error,
        }
        if self.removal is not None:
            probabilities = head.output.probabilities(logits)
            change = losses.causal_loss(probabilities[0], probabilities[1:])
            removals_meant = model.count - 1 if self.removal.stands_for_all else 1
            terms["causal"] = weights.causal * removals_meant * change
        return terms
