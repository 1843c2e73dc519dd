"""The objective of a concept bottleneck (Eq. 7), and a phase of descent on it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.concepts.training import TrainingBatch
from hiconcept_jax.core import losses
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.descent import Loss, Terms
from hiconcept_jax.core.heads import Head, LogitFunction
from hiconcept_jax.core.interventions import under_masks

_MARGIN_ROWS = 4096
_SHARP_MARGIN, _SOFT_MARGIN, _MOST_SHARPNESS = 12.0, 2.0, 6.0


def _each(key: PRNGKeyArray, codes: Float[Array, "B K"], probability: float) -> Array:
    """Every concept in turn."""
    count = codes.shape[1]
    return 1 - jnp.eye(count - 1, count)[:, None, :]


def _random(key: PRNGKeyArray, codes: Float[Array, "B K"], probability: float) -> Array:
    """Appendix B: each row loses each concept by chance."""
    removed = jax.random.bernoulli(key, probability, codes.shape).at[:, -1].set(False)
    return 1.0 - removed[None]


def _nearest(key: PRNGKeyArray, codes: Float[Array, "B K"], probability: float) -> Array:
    """Section 4.2: each row loses its most similar concept."""
    return 1 - jax.nn.one_hot(codes[:, :-1].argmax(axis=-1), codes.shape[1])[None]


def _sampled(key: PRNGKeyArray, codes: Float[Array, "B K"], probability: float) -> Array:
    """Each row loses one concept. Weighted by K - 1 it estimates "each" in one pass through ψ."""
    rows, count = codes.shape
    return 1 - jax.nn.one_hot(jax.random.randint(key, (1, rows), 0, count - 1), count)


def _held(key: PRNGKeyArray, codes: Float[Array, "B K"], probability: float) -> Array:
    """As "sampled", among the concepts that the row holds. Removing another changes nothing."""
    lots = jax.random.uniform(key, codes[:, :-1].shape) + (codes[:, :-1] > 0)
    return 1 - jax.nn.one_hot(lots.argmax(axis=-1), codes.shape[1])[None]


class Removal(NamedTuple):
    """Which concepts the causal loss removes. The last one, the context concept, always stays."""

    masks: Callable[[PRNGKeyArray, Float[Array, "B K"], float], Float[Array, "M #B K"]]
    # Where one removal estimates the sum over several: how many, from the rows' codes.
    stands_for: Callable[[Float[Array, "B K"]], Float[Array, "B 1"] | int] = lambda codes: 1


REMOVALS = {
    "each": Removal(_each),
    "random": Removal(_random),
    "nearest": Removal(_nearest),
    "sampled": Removal(_sampled, lambda codes: codes.shape[1] - 1),
    "held": Removal(_held, lambda codes: jnp.sum(codes[:, :-1] > 0, axis=1, keepdims=True)),
}


class Weights(NamedTuple):
    prediction: float
    closeness: float
    overlap: float
    autoencoding: float
    causal: float
    removal_probability: float
    # What the logits are multiplied by: in half of the prediction loss, and in the causal loss.
    sharpness: float = 1.0
    softness: float = 1.0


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
    weight, bias = model.standardized.weight, jnp.asarray(model.standardized.bias)
    targets = model.standardize(batch.activations.values)
    # Expanded, so that fits side by side need no copy of the targets each.
    squares = jnp.sum(targets**2, axis=-1) - 2 * targets @ bias + bias @ bias
    return batch._replace(derived=(targets @ weight.T - weight @ bias, squares))


@dataclasses.dataclass(frozen=True)
class Objective:
    """Eq. 7. Without a removal strategy it has no causal term."""

    removal: Removal | None
    extra: training.ExtraLoss | None = None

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
        held = model.thresholded(similarities)

        features = model.features(codes)
        if fixed.decoder is None:
            decoded = model.standardized(features)
            error = losses.autoencoding_loss(model.standardize(values), decoded, mask)
        else:
            error = fixed.decoder.squared_error(features, batch)
        if self.removal is None:
            logits = head(decoded * model.deviation + model.mean, mask)
        else:
            psi = head.after(model.readout) if fixed.decoder is None else fixed.decoder.psi
            removals = self.removal.masks(key, held, weights.removal_probability)
            logits = psi(features, mask)
            without = under_masks(
                lambda x: psi(model.features(x), mask), codes, removals, values.size
            )

        neighbours = max(1, len(values) // 4)
        terms = {
            "prediction": weights.prediction
            * _prediction_loss(logits, batch.probabilities, head.output, weights.sharpness),
            "regularization": losses.regularization_loss(
                similarities, model.directions, neighbours, weights.closeness, weights.overlap
            ),
            "autoencoding": weights.autoencoding * error,
        }
        if self.removal is not None:
            intact, removed = (
                head.output.probabilities(own * weights.softness) * self.removal.stands_for(held)
                for own in (logits, without)
            )
            terms["causal"] = weights.causal * losses.causal_loss(intact, removed)
        if self.extra:
            terms["extra"] = self.extra(model, batch.activations)
        return terms


def _prediction_loss(
    logits: Float[Array, "B L"], target: Float[Array, "B C"], output: Output, sharpness: float
) -> Float[Array, ""]:
    """The mean of Eq. 1 and of Eq. 1 on sharpened probabilities, which minds a close decision."""
    plain = losses.prediction_loss(logits, target, output)
    if output is Output.REGRESSION:
        return plain
    sharp = jax.nn.softmax(sharpness * jnp.log(output.options(target).clip(1e-30)))
    return (plain - jnp.mean(jnp.sum(sharp * output.log_options(sharpness * logits), -1))) / 2


DIRECTIONS, DECODER = ("directions",), ("hidden", "standardized")
EVERYTHING = (*DIRECTIONS, *DECODER)

_freeze, _with_frozen_targets = quick_jit(FrozenDecoder.of), quick_jit(with_frozen_targets)


@dataclasses.dataclass(frozen=True)
class SideBySide:
    """The objective of several fits on the same batches. All that differs has a first axis."""

    objective: Objective

    def __call__(
        self, learned: dict[str, Any], fixed: Fixed, batch: TrainingBatch, key: PRNGKeyArray
    ) -> Terms:
        def one(learned: dict[str, Any], own: Fixed, derived: Any) -> Terms:
            own = own._replace(model=_sharing_moments(own.model, fixed.model), head=fixed.head)
            return self.objective(learned, own, batch._replace(derived=derived), key)

        headless: Any = None
        return jax.vmap(one, (0, 0, 1))(learned, fixed._replace(head=headless), batch.derived)


def _sharing_moments(model: Bottleneck, stack: Bottleneck) -> Bottleneck:
    """With one mean for all fits, rows are centred once, and similarities are one product."""
    return dataclasses.replace(model, mean=stack.mean[0], deviation=stack.deviation[0])


_freeze_each = quick_jit(jax.vmap(FrozenDecoder.of, (0, None)))


@quick_jit
def _with_each_ones_targets(models: Bottleneck, batch: TrainingBatch) -> TrainingBatch:
    targets = jax.vmap(
        lambda model: with_frozen_targets(_sharing_moments(model, models), batch).derived,
        out_axes=1,
    )
    return batch._replace(derived=targets(models))


def logit_scales(train: ActivationSet, output: Output) -> tuple[float, float]:
    """Returns the sharpness and softness, from the median log-odds of best over next option.

    A confident model's probabilities have no slope. Where several concepts settle on one class,
    each hides the removal of the others, and only a softened causal loss can part them.
    """
    if output is Output.REGRESSION:
        return 1.0, 1.0
    sample: Any = train.probabilities[:_MARGIN_ROWS]
    options = np.sort(output.options(sample), axis=-1)
    margin = max(float(np.median(np.log(options[..., -1] / options[..., -2].clip(1e-30)))), 1e-3)
    return min(max(1.0, _SHARP_MARGIN / margin), _MOST_SHARPNESS), min(1.0, _SOFT_MARGIN / margin)


class Phase(NamedTuple):
    name: str
    steps: int
    learned: tuple[str, ...]  # The fields of the model that move.
    removal: Removal | None

    def run(
        self,
        key: PRNGKeyArray,
        model: Bottleneck,
        task: training.Task,
        causal_weights: Sequence[float] = (),
        rehearsal: bool = False,
    ) -> Bottleneck:
        """With `causal_weights`, `model` is a stack of as many models, which run side by side."""
        train, head, settings = task[:3]
        weights = Weights(
            settings.prediction_weight,
            settings.closeness_weight,
            settings.overlap_weight,
            settings.autoencoding_weight,
            settings.causal_weight,
            settings.removal_probability,
            *(logit_scales(train, head.output) if settings.tempered else (1.0, 1.0)),
        )
        loss: Loss = Objective(self.removal, task.extra_loss)
        freeze, with_targets = _freeze, _with_frozen_targets
        if causal_weights:
            each: Any = np.float32([weights._replace(causal=w) for w in causal_weights])  # type: ignore[arg-type]
            weights, loss = Weights(*each.T), SideBySide(Objective(self.removal))
            freeze, with_targets = _freeze_each, _with_each_ones_targets
        fixed, derive = Fixed(model, head, weights), None
        # A decoder that is wider than the activations is cheaper to run than to work around.
        if self.learned == DIRECTIONS and self.removal and settings.hidden_width <= train.width:
            fixed = fixed._replace(decoder=freeze(model, head))
            derive = functools.partial(with_targets, model)
        start = {name: getattr(model, name) for name in self.learned}
        learned = training.run(
            loss,
            start,
            fixed,
            key,
            task,
            phase=self.name,
            steps=self.steps,
            derive=derive,
            rehearsal=rehearsal,
        )
        return dataclasses.replace(model, **learned)
