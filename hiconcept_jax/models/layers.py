"""Pieces that the transformers share. States stay float32; only matrices may be bfloat16."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from hiconcept_jax.core.layers import Affine

MASKED = -1e30  # Finite, so that a row of nothing but padding gives no NaN.

Attend = Callable[
    [Float[Array, "B H Q E"], Float[Array, "B H P E"], Float[Array, "B H P E"], Bool[Array, "B P"]],
    Float[Array, "B H Q E"],
]


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))  # jax.nn's goes through the slower erfc.


# By transformers' names. jax.nn.gelu is the tanh approximation.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jnp.tanh,
}


@nnx.dataclass
class LayerNorm(nnx.Module):
    scale: Float[Array, " D"] = nnx.data()
    bias: Float[Array, " D"] = nnx.data()
    epsilon: float = nnx.static()

    def __call__(self, x: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
        x = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.mean(x * x, axis=-1, keepdims=True)
        return x * jax.lax.rsqrt(variance + self.epsilon) * self.scale + self.bias


def project(layer: Affine, x: Float[Array, "*rows I"]) -> Float[Array, "*rows O"]:
    """Multiplies in the weight's type, and accumulates in float32."""
    y = jnp.matmul(x.astype(layer.weight.dtype), layer.weight, preferred_element_type=jnp.float32)
    return y if layer.bias is None else y + layer.bias


def attention_scores(
    queries: Float[Array, "B H Q E"], keys: Float[Array, "B H P E"], mask: Bool[Array, "B P"]
) -> Float[Array, "B H Q P"]:
    """Their softmax gives the attention probabilities."""
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.swapaxes(-1, -2)
    return scores + jnp.where(mask, 0, MASKED)[:, None, None]


def attend(
    queries: Float[Array, "B H Q E"],
    keys: Float[Array, "B H P E"],
    values: Float[Array, "B H P E"],
    mask: Bool[Array, "B P"],
) -> Float[Array, "B H Q E"]:
    """softmax(scores) @ values. Dividing after the product is much faster on a CPU."""
    scores = attention_scores(queries, keys, mask)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return (weights @ values) / weights.sum(axis=-1, keepdims=True)
