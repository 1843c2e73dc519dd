"""Which concepts the causal loss removes. The last one, the context concept, always stays."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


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
    masks: Callable[[PRNGKeyArray, Float[Array, "B K"], float], Float[Array, "M #B K"]]
    stands_for_all: bool = False  # Whether its one removal estimates the sum over all of them.


REMOVALS = {
    "each": Removal(_each),
    "random": Removal(_random),
    "nearest": Removal(_nearest),
    "sampled": Removal(_sampled, stands_for_all=True),
}
