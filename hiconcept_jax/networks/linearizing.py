"""The backward pass that makes relevance add up (Ali et al. 2022). The forward pass is unchanged.

Inside `linearized()`, networks are traced with three things held constant: a norm's denominator,
attention weights, and an activation's ratio f(z)/z or a gate. What is left is a linear map.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array

_ON = contextvars.ContextVar("linearized", default=False)


@contextlib.contextmanager
def linearized() -> Iterator[None]:
    """Use it only inside a function that is compiled apart, since JAX's cache can't see it."""
    token = _ON.set(True)
    try:
        yield
    finally:
        _ON.reset(token)


def held(x: Array) -> Array:
    """Marks a factor that relevance does not flow through."""
    return jax.lax.stop_gradient(x) if _ON.get() else x


def activate(function: Callable[[Array], Array], z: Array) -> Array:
    """Applies an activation, which relevance takes for z times a constant."""
    return _proportional(function, z) if _ON.get() else function(z)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _proportional(function: Callable[[Array], Array], z: Array) -> Array:
    return function(z)


@_proportional.defjvp
def _slope(
    function: Callable[[Array], Array], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (z,), (change,) = primals, tangents
    result = function(z)
    return result, change * (result / jnp.where(z == 0, 1, z))
