"""Random keys, each operation as one small program. Run eagerly, they would compile several."""

import functools

import jax
from jaxtyping import PRNGKeyArray

from hiconcept_jax.core.compiling import quick_jit

_bits = quick_jit(lambda key: jax.random.bits(key))


@functools.partial(quick_jit, static_argnums=1)
def split_key(key: PRNGKeyArray, count: int) -> tuple[PRNGKeyArray, ...]:
    return tuple(jax.random.split(key, count))


def seed_from(key: PRNGKeyArray) -> int:
    """A seed for NumPy and scikit-learn."""
    return int(_bits(key)) >> 1
