"""Principal components. Removing one sets its coefficient to zero."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from hiconcept_jax.base.errors import require
from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Projection
from hiconcept_jax.core.activations import ActivationSet


def principal_axes(
    train: ActivationSet, count: int
) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, "K D"], Float[np.ndarray, " K"]]:
    """The mean, the axes and their variances. Exact, from one streamed covariance matrix."""
    require(
        count <= train.width,
        f"Activations of width {train.width} have no {count} components. Lower concepts.count.",
    )
    mean = train.moments().mean
    scatter = np.zeros((train.width, train.width))
    for vectors in train.vectors():
        centred = vectors - mean
        scatter += centred.T @ centred
    variances, axes = np.linalg.eigh(scatter / train.lengths.sum())
    return mean, axes.T[::-1][:count], variances[::-1][:count]


def projection(
    mean: Float[np.ndarray, " D"],
    directions: Float[np.ndarray, "K D"],
    encoder: Float[np.ndarray, "D K"],
    train: ActivationSet,
) -> Projection:
    """Turns each axis toward its longer tail, which is the side that keywords describe."""
    skew = np.mean(((train.sample(4096, seed=0) - mean) @ encoder) ** 3, axis=0)
    sign = np.where(skew < 0, -1, 1)
    arrays = (mean, directions * sign[:, None], encoder * sign)
    return Projection(*(jnp.asarray(array, jnp.float32) for array in arrays))


def fit(key: PRNGKeyArray, task: training.Task) -> Projection:
    mean, axes, _ = principal_axes(task.train, task.settings.count)
    return projection(mean, axes, axes.T, task.train)
