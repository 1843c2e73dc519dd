"""A top-k sparse autoencoder (Gao et al. 2024) with K latents."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Dictionary
from hiconcept_jax.core.activations import Moments
from hiconcept_jax.core.descent import Terms
from hiconcept_jax.core.layers import Affine, unit


@nnx.dataclass
class TopK(Dictionary):
    encoder: Affine = nnx.data()
    active: int = nnx.static()

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        scores = self.encoder(values - self.mean)
        least = jax.lax.top_k(scores, self.active)[0][..., -1:]
        return jnp.where(scores >= least, jax.nn.relu(scores), 0)


def _loss(model: TopK, fixed: Any, batch: training.TrainingBatch, key: PRNGKeyArray) -> Terms:
    mean, deviation = fixed
    values = (batch.activations.values - mean) / deviation
    model = dataclasses.replace(model, directions=unit(model.directions))
    return {"autoencoding": jnp.mean((model.decode(model.codes(values)) - values) ** 2)}


def fit(key: PRNGKeyArray, task: training.Task) -> TopK:
    train, settings = task.train, task.settings
    start_key, descent_key = jax.random.split(key)
    moments = train.moments()
    # Directions that start on the data, with a tied encoder, leave no latent dead.
    directions = training.starting_directions(start_key, train, moments, settings.count)
    encoder = Affine(directions.T, jnp.zeros(settings.count))
    active = min(settings.sae_active, settings.count)
    start = TopK(jnp.zeros(train.width), directions, encoder, active)
    model = training.run(_loss, start, moments, descent_key, task._replace(train=train.positions()))
    return on_raw_activations(model, moments)


def on_raw_activations(model: TopK, moments: Moments) -> TopK:
    """Returns a model that was trained on standardised activations, as one of the raw ones."""
    return TopK(
        mean=moments.mean + moments.deviation * model.mean,
        directions=unit(model.directions),
        encoder=Affine(model.encoder.weight, jnp.asarray(model.encoder.bias) * moments.deviation),
        active=model.active,
    )
