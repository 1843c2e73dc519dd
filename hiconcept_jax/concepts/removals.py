"""Which concepts the causal loss removes. The last one, the context concept, always stays."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Removal = Callable[[PRNGKeyArray, Float[Array, "B K"], float], Float[Array, "M #B K"]]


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


REMOVALS: dict[str, Removal] = {"each": _each, "random": _random, "nearest": _nearest}
