"""Concepts inside the real model. Removal subtracts a concept and keeps everything else."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Dictionary
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.compiling import seed_from, split_key
from hiconcept_jax.core.descent import Feed, Optimizer, Terms, descend
from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import unit
from hiconcept_jax.core.scoring import with_gradients

_SAMPLE_ELEMENTS = 1 << 24
_MOST_POSITIONS = 40_000
_CLUSTER_ROUNDS = 20
_BATCH = 512


@nnx.dataclass
class Grounded(Dictionary):
    """A position holds at most one concept: that of its nearest detector, if it is near enough."""

    detectors: Float[Array, "K D"] = nnx.data()
    threshold: Float[Array, ""] = nnx.data()

    keeps_residual: ClassVar[bool] = True

    def encode(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        centred = values - self.mean
        along = centred @ self.detectors.T
        nearest = jax.nn.one_hot(along.argmax(axis=-1), self.count, dtype=bool)
        near_enough = unit(centred) @ self.detectors.T > self.threshold
        return jnp.where(nearest & near_enough, along, 0)


class Sample(NamedTuple):
    """Positions drawn in proportion to their importance."""

    values: Float[np.ndarray, "N D"]
    gradients: Float[np.ndarray, "N D"]  # Of length one.


def fit(key: PRNGKeyArray, task: training.Task) -> Grounded:
    train, settings = task.train, task.settings
    sample_key, cluster_key, descent_key = split_key(key, 3)
    sample = _important_positions(seed_from(sample_key), train, task.head, settings.gradient_power)
    mean = jnp.asarray(train.moments().mean)
    detectors = _spherical_kmeans(cluster_key, unit(sample.values - mean), settings.count)
    model = Grounded(mean, detectors, detectors, jnp.float32(settings.grounded_threshold))
    directions = descend(
        _loss,
        detectors,
        (model, settings.impact_weight, settings.distinctness_weight),
        feed=Feed(lambda rows: Sample(*(a[rows] for a in sample)), len(sample.values), _BATCH),
        optimizer=Optimizer(settings.steps // 4, settings.learning_rate, final_share=0.0),
        key=descent_key,
        monitor=task.monitor,
        phase="impact",
    )
    return dataclasses.replace(model, directions=directions)


def _loss(directions: Float[Array, "K D"], fixed: Any, batch: Sample, key: PRNGKeyArray) -> Terms:
    """Tunes what a removal subtracts. Which tokens hold each concept is already settled."""
    frozen, impact_weight, distinctness_weight = fixed
    model = dataclasses.replace(frozen, directions=directions)
    centred = batch.values - model.mean
    residual = batch.values - model.decode(model.encode(batch.values))
    # To first order, gradient · state is what a position adds to the prediction.
    whole, removed = (jnp.sum(batch.gradients * x, axis=-1) for x in (centred, centred - residual))
    cosines = unit(directions) @ unit(directions).T
    return {
        "autoencoding": jnp.mean(residual**2) / jnp.mean(centred**2),
        "impact": -impact_weight
        * jnp.mean(removed * jnp.sign(whole))
        / (jnp.mean(abs(whole)) + 1e-12),
        "overlap": distinctness_weight
        * jnp.mean(cosines**2, where=~jnp.eye(model.count, dtype=bool)),
    }


def _important_positions(seed: int, train: ActivationSet, head: Head, power: float) -> Sample:
    """Within a text, a position's chance grows as its gradient's length to the given power."""
    gradients = train.gradients or with_gradients(train, head).gradients
    assert gradients
    weights = []
    for row in range(len(train)):
        lengths = np.linalg.norm(gradients.row(row), axis=-1).astype(np.float64)
        strengths = (lengths / (lengths.max() or 1)) ** power * (lengths > 0)
        weights.append(strengths / (strengths.sum() or 1))
    chances = np.concatenate(weights)
    require(chances.any(), "No word has a gradient on the prediction. Choose another model.layer.")
    count = min(_MOST_POSITIONS, _SAMPLE_ELEMENTS // train.width, 4 * len(chances))
    drawn = np.random.default_rng(seed).choice(len(chances), count, p=chances / chances.sum())
    return Sample(train.at_positions(drawn), np.asarray(unit(gradients.at_positions(drawn))))  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnames="count")
def _spherical_kmeans(
    key: PRNGKeyArray, points: Float[Array, "N D"], count: int
) -> Float[Array, "K D"]:
    def seed_centre(closest: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        # Greedy k-means++: of a few points far from all centres, the one that helps most.
        far = jnp.log(jnp.maximum(1 - closest, 1e-9))
        candidates = points[jax.random.categorical(key, 2 * far, shape=(16,))]
        after = jnp.maximum(closest, candidates @ points.T)
        best = after.sum(axis=1).argmax()
        return after[best], candidates[best]

    def improve(_: int, centres: Array) -> Array:
        members = jax.nn.one_hot((points @ centres.T).argmax(axis=1), count)
        return unit(members.T @ points + 1e-6 * centres)

    centres = jax.lax.scan(seed_centre, jnp.zeros(len(points)), jax.random.split(key, count))[1]
    return jax.lax.fori_loop(0, _CLUSTER_ROUNDS, improve, centres)
