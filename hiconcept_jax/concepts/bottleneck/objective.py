"""The objective of a concept bottleneck (Eq. 7), and a phase of descent on it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.concepts.training import TrainingBatch
from hiconcept_jax.core import losses
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.descent import Terms
from hiconcept_jax.core.heads import Head, LogitFunction
from hiconcept_jax.core.interventions import under_masks


def _each(key: PRNGKeyArray, similarities: Float[Array, "B K"], probability: float) -> Array:
    """Every concept in turn."""
    count = similarities.shape[1]
    return 1 - jnp.eye(count - 1, count)[:, None, :]


def _random(key: PRNGKeyArray, similarities: Float[Array, "B K"], probability: float) -> Array:
    """Appendix B: each row loses each concept by chance."""
    removed = jax.random.bernoulli(key, probability, similarities.shape).at[:, -1].set(False)
    return 1.0 - removed[None]


def _nearest(key: PRNGKeyArray, similarities: Float[Array, "B K"], probability: float) -> Array:
    """Section 4.2: each row loses its most similar concept."""
    return 1 - jax.nn.one_hot(similarities[:, :-1].argmax(axis=-1), similarities.shape[1])[None]


def _sampled(key: PRNGKeyArray, similarities: Float[Array, "B K"], probability: float) -> Array:
    """Each row loses one concept. Weighted by K - 1 it estimates "each" in one pass through ψ."""
    rows, count = similarities.shape
    return 1 - jax.nn.one_hot(jax.random.randint(key, (1, rows), 0, count - 1), count)


class Removal(NamedTuple):
    """Which concepts the causal loss removes. The last one, the context concept, always stays."""

    masks: Callable[[PRNGKeyArray, Float[Array, "B K"], float], Float[Array, "M #B K"]]
    stands_for_all: bool = False  # Whether its one removal estimates the sum over all of them.


REMOVALS = {
    "each": Removal(_each),
    "random": Removal(_random),
    "nearest": Removal(_nearest),
    "sampled": Removal(_sampled, stands_for_all=True),
}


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


DIRECTIONS, DECODER = ("directions",), ("hidden", "standardized")
EVERYTHING = (*DIRECTIONS, *DECODER)

_freeze, _with_frozen_targets = quick_jit(FrozenDecoder.of), quick_jit(with_frozen_targets)


class Phase(NamedTuple):
    name: str
    steps: int
    learned: tuple[str, ...]  # The fields of the model that move.
    removal: Removal | None

    def run(self, key: PRNGKeyArray, model: Bottleneck, task: training.Task) -> Bottleneck:
        train, head, settings, _ = task
        weights = Weights(
            settings.prediction_weight,
            settings.closeness_weight,
            settings.overlap_weight,
            settings.autoencoding_weight,
            settings.causal_weight,
            settings.removal_probability,
        )
        fixed, derive = Fixed(model, head, weights), None
        # A decoder that is wider than the activations is cheaper to run than to work around.
        if self.learned == DIRECTIONS and self.removal and settings.hidden_width <= train.width:
            fixed = fixed._replace(decoder=_freeze(model, head))
            derive = functools.partial(_with_frozen_targets, model)
        start, loss = {name: getattr(model, name) for name in self.learned}, Objective(self.removal)
        learned = training.run(
            loss, start, fixed, key, task, phase=self.name, steps=self.steps, derive=derive
        )
        return dataclasses.replace(model, **learned)
