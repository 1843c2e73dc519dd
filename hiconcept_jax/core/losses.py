"""The four losses of HI-concept. Equation numbers are those of Zhao et al. (2024)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.layers import unit


def prediction_loss(
    logits: Float[Array, "B L"], target: Float[Array, "B C"], output: str = "softmax"
) -> Float[Array, ""]:
    """Eq. 1: the cross-entropy of `logits` against the probabilities in `target`.

    For a regression it is the squared error.
    """
    kind = Output(output)
    if kind is Output.REGRESSION:
        return jnp.mean((logits - target[..., 1:]) ** 2)
    return -jnp.mean(jnp.sum(kind.options(target) * kind.log_options(logits), axis=-1))


def regularization_loss(
    similarities: Float[Array, "B K"],
    directions: Float[Array, "K D"],
    neighbours: int,
    closeness_weight: float = 0.1,
    overlap_weight: float = 0.5,
) -> Float[Array, ""]:
    """Eq. 2: draws each concept toward its nearest rows, and away from the other concepts."""
    closeness = jnp.mean(jax.lax.top_k(similarities.T, neighbours)[0])
    count = len(directions)
    # The sum over ordered pairs of distinct unit vectors, without the K × K matrix.
    overlap = (jnp.sum(unit(directions).sum(axis=0) ** 2) - count) / max(count * (count - 1), 1)
    return overlap_weight * overlap - closeness_weight * closeness


def autoencoding_loss(
    values: Float[Array, "B P D"], decoded: Float[Array, "B P D"], mask: Bool[Array, "B P"]
) -> Float[Array, ""]:
    """Eq. 5: the mean squared error over real positions."""
    return jnp.mean(jnp.mean((values - decoded) ** 2, axis=-1), where=mask)


def causal_loss(intact: Float[Array, "B C"], removed: Float[Array, "M B C"]) -> Float[Array, ""]:
    """Eq. 6: minus the change in probability. A sum over removals; a mean over rows and classes.

    A mean over removals would weaken the loss K-fold, and leave concepts without impact.
    """
    return -jnp.sum(jnp.mean(jnp.abs(removed - intact), axis=(1, 2)))
