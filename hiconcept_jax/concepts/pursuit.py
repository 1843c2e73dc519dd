"""Starting directions that do not repeat each other."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.layers import unit

_POWER_STEPS = 8


@functools.partial(quick_jit, static_argnums=2)
def one_sided_components(
    key: PRNGKeyArray, centred: Float[Array, "N D"], count: int
) -> Float[Array, "K D"]:
    """Like principal components, but each explains only the rows on its positive side.

    Random starts let several concepts settle on one class, and each then hides the removal of
    the others. Here every direction is found in what the earlier ones left unexplained.
    """

    def component(residual: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        row = jax.random.categorical(key, jnp.log(jnp.sum(residual**2, axis=-1)))
        # The noise keeps a direction defined once nothing is left to explain.
        noise = 1e-6 * jax.random.normal(key, residual.shape[1:])

        def improve(_: int, direction: Array) -> Array:
            return unit(jax.nn.relu(residual @ direction) @ residual + noise)

        direction = jax.lax.fori_loop(0, _POWER_STEPS, improve, unit(residual[row]))
        return residual - jnp.outer(jax.nn.relu(residual @ direction), direction), direction

    return jax.lax.scan(component, unit(centred), jax.random.split(key, count))[1]
