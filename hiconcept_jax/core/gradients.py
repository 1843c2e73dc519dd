"""How much each position matters to the prediction, to first order."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.heads import Head


@jax.jit
def margin_gradients(head: Head, batch: Activations) -> Float[Array, "B P D"]:
    """The gradient of the predicted option's log-odds. A probability's would saturate."""

    def margin(values: Float[Array, "B P D"]) -> Float[Array, ""]:
        options = head.output.log_options(head(values, batch.mask))
        best = jax.nn.one_hot(options.argmax(axis=-1), options.shape[-1], dtype=bool)
        return jnp.sum(options, where=best) - jax.nn.logsumexp(options, -1, where=~best).sum()

    return jax.grad(margin)(batch.values)
