"""Layers that classifiers and concept models share.

Modules are NNX dataclasses of arrays. They are never mutated: `dataclasses.replace` makes a
changed copy, and plain `jax.jit`, `vmap` and `grad` treat them as pytrees.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray


@nnx.dataclass
class Affine(nnx.Module):
    weight: Float[Array, "I O"] = nnx.data()
    bias: Float[Array, " O"] | None = nnx.data(default=None)

    @classmethod
    def random(cls, key: PRNGKeyArray, inputs: int, outputs: int) -> "Affine":
        bound = inputs**-0.5
        weight = jax.random.uniform(key, (inputs, outputs), minval=-bound, maxval=bound)
        return cls(weight, jnp.zeros(outputs))

    def __call__(self, x: Float[Array, "*rows I"]) -> Float[Array, "*rows O"]:
        y = x @ self.weight
        return y if self.bias is None else y + self.bias

    def then(self, outer: "Affine") -> "Affine":
        """The single map that equals `outer(self(x))`."""
        bias = outer.bias if self.bias is None else outer(self.bias)
        return Affine(self.weight @ outer.weight, bias)

    def rescaled(self, scale: Float[Array, ""], shift: Float[Array, " O"]) -> "Affine":
        """The map `self(x) * scale + shift`."""
        bias = shift if self.bias is None else self.bias * scale + shift
        return Affine(self.weight * scale, bias)


def inverse_length(x: Float[Array, "*rows D"]) -> Float[Array, "*rows 1"]:
    return jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-20)


def unit(x: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
    """Scales to length one. Zero stays zero, with a finite gradient."""
    return x * inverse_length(x)
