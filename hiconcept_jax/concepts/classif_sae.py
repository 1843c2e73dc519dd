"""ClassifSAE (Le Bail et al. 2025): a top-k autoencoder in which K latents learn to classify."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.topk_sae import TopK, on_raw_activations
from hiconcept_jax.core.activations import Moments
from hiconcept_jax.core.compiling import split_key
from hiconcept_jax.core.descent import Terms
from hiconcept_jax.core.heads import masked_mean
from hiconcept_jax.core.layers import Affine, unit

# The authors' values. The classifier's loss has the weight 1.
_LATENTS_PER_DIMENSION = 2
_AUTOENCODING_WEIGHT = _RATE_WEIGHT = 0.02
# Of concepts.steps and concepts.learning_rate. By default the rates then add up to about what the
# authors' 20,000 small steps do. Training on made it less faithful on validation rows.
_STEP_SHARE, _RATE_SHARE = 1 / 4, 1 / 3


@nnx.dataclass
class ClassifSAE(TopK):
    """Its concepts are the first K latents. The others compete for the top k, and are dropped."""

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return TopK.codes(self, values)[..., : self.count]


class _Learned(NamedTuple):
    autoencoder: TopK
    classifier: Affine


def excess_activation(
    codes: Float[Array, "N M"], real: Bool[Array, " N"], rate: float
) -> Float[Array, ""]:
    """The sum of each latent's codes outside its ⌊rate × rows⌋ largest, for each row."""
    codes, rows = jnp.where(real[:, None], codes, 0), real.sum()
    largest = jax.lax.top_k(codes.T, int(rate * len(codes)))[0]
    allowed = jnp.arange(largest.shape[1]) < jnp.floor(rate * rows + 1e-4)
    return (codes.sum() - jnp.sum(largest, where=allowed)) / rows


@dataclasses.dataclass(frozen=True)
class _Objective:
    output: Output
    rate: float
    concepts_reconstruct: bool  # Whether the reconstruction still shapes the concepts' codes.

    def __call__(
        self, learned: _Learned, moments: Moments, batch: training.TrainingBatch, key: PRNGKeyArray
    ) -> Terms:
        (values, mask), (model, classifier) = batch.activations, learned
        values, count = (values - moments.mean) / moments.deviation, len(classifier.weight)
        model = dataclasses.replace(model, directions=unit(model.directions))
        codes = model.codes(values)
        own = codes[..., :count]
        decoded_from = codes
        if not self.concepts_reconstruct:
            decoded_from = codes.at[..., :count].set(jax.lax.stop_gradient(own))
        errors = jnp.sum((model.decode(decoded_from) - values) ** 2, axis=-1)
        lengths = jnp.linalg.norm(values, axis=-1) + 1e-6
        options = self.output.options(batch.probabilities)
        logs = jax.nn.log_softmax(classifier(masked_mean(own, mask)).reshape(options.shape))
        excess = excess_activation(codes.reshape(mask.size, -1), mask.ravel(), self.rate)
        return {
            "autoencoding": _AUTOENCODING_WEIGHT * jnp.mean(errors / lengths, where=mask),
            "prediction": -jnp.take_along_axis(logs, options.argmax(-1, keepdims=True), -1).mean(),
            "activation_rate": _RATE_WEIGHT * excess,
        }


def fit(key: PRNGKeyArray, task: training.Task) -> ClassifSAE:
    train, head, settings = task[:3]
    concepts_key, others_key, classifier_key, *descent_keys = split_key(key, 5)
    count, moments = settings.count, train.moments()
    latents = max(_LATENTS_PER_DIMENSION * train.width, 2 * count)
    # The authors revive dead latents by ghost gradients. Concepts that start on the data fire.
    directions = jnp.concatenate(
        [
            training.starting_directions(concepts_key, train, moments, count),
            unit(jax.random.normal(others_key, (latents - count, train.width))),
        ]
    )
    encoder, active = Affine(directions.T, jnp.zeros(latents)), settings.classif_sae_active
    options = head.output.options(jnp.asarray(train.probabilities[0]))
    learned = _Learned(
        TopK(jnp.zeros(train.width), directions, encoder, min(active, latents)),
        Affine.random(classifier_key, count, options.size),
    )
    steps, rate = math.ceil(_STEP_SHARE * settings.steps / 2), _RATE_SHARE * settings.learning_rate
    task = task._replace(settings=dataclasses.replace(settings, learning_rate=rate))
    for descent_key, phase in zip(descent_keys, ("reconstruction", "classes"), strict=True):
        loss = _Objective(head.output, settings.classif_sae_rate, phase == "reconstruction")
        learned = training.run(loss, learned, moments, descent_key, task, phase=phase, steps=steps)
    whole = on_raw_activations(learned.autoencoder, moments)
    return ClassifSAE(whole.mean, whole.directions[:count], whole.encoder, whole.active)
