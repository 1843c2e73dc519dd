"""Concepts inside the real model. Removal subtracts a concept and keeps everything else."""

import collections
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.base.errors import require
from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Dictionary
from hiconcept_jax.core import clustering
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.compiling import seed_from
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import unit
from hiconcept_jax.core.scoring import with_gradients

_SAMPLE_ELEMENTS = 1 << 24
_MOST_POSITIONS = 40_000
_CLUSTER_ROUNDS = 20
_LEADING = 1000  # The points that are merged. The time grows as the cube of their number.


@nnx.dataclass
class Grounded(Dictionary):
    """A position holds at most one concept: that of its nearest detector, if it is near enough."""

    detectors: Float[Array, "K D"] = nnx.data()
    threshold: Float[Array, ""] = nnx.data()

    keeps_residual: ClassVar[bool] = True

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        centred = values - self.mean
        along = centred @ self.detectors.T
        nearest = jax.nn.one_hot(along.argmax(axis=-1), self.count, dtype=bool)
        near_enough = unit(centred) @ self.detectors.T > self.threshold
        return jnp.where(nearest & near_enough, along, 0)


def fit(key: PRNGKeyArray, task: training.Task) -> Grounded:
    """Groups the states of important positions. The key decides only which of them are drawn."""
    train, settings = task.train, task.settings
    drawn = _important_positions(seed_from(key), train, task.head, settings.gradient_power)
    mean = np.asarray(train.moments().mean)
    points, counts = _distinct(clustering.directions(drawn - mean))
    leading = max(_LEADING, settings.count + _LEADING // 4)
    centres = clustering.find_centres(points, counts, settings.count, leading, _CLUSTER_ROUNDS)
    # With fewer points than concepts, the rest get a zero detector, which no position is near.
    detectors = jnp.asarray(np.pad(centres, ((0, settings.count - len(centres)), (0, 0))))
    threshold = jnp.float32(settings.grounded_threshold)
    return Grounded(jnp.asarray(mean), detectors, detectors, threshold)


def _distinct(
    points: Float[np.ndarray, "N D"],
) -> tuple[Float[np.ndarray, "n D"], Float[np.ndarray, " n"]]:
    """Returns each point once, in the order of the draw, and how often it was drawn."""
    counts = collections.Counter(point.tobytes() for point in points)
    once = np.frombuffer(b"".join(counts), points.dtype).reshape(len(counts), -1)
    return once, np.array(list(counts.values()), np.float32)


def _important_positions(
    seed: int, train: ActivationSet, head: Head, power: float
) -> Float[np.ndarray, "N D"]:
    """Draws states. Within a text, the chance grows as the gradient's length to that power."""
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
    return np.asarray(train.at_positions(drawn), np.float32)
