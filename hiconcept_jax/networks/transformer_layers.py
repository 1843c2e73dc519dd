"""Pieces that the transformers share. States stay float32; only matrices may be bfloat16."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.networks.linearizing import activate, held

MASKED = -1e30  # Finite, so that a row of nothing but padding gives no NaN.

Module = TypeVar("Module")
States = Float[Array, "B P D"]
Mask = Bool[Array, "B P"]


class Attend(Protocol):
    def __call__(
        self,
        queries: Float[Array, "B H Q E"],
        keys: Float[Array, "B H P E"],
        values: Float[Array, "B H P E"],
        mask: Bool[Array, "B P"],
        bias: Float[Array, "#B #H Q P"] | None = None,
        /,
    ) -> Float[Array, "B H Q E"]:
        """`bias` is added to the scores: T5's relative positions, or a causal mask."""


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
        return x * held(jax.lax.rsqrt(variance + self.epsilon)) * self.scale + self.bias


@nnx.dataclass
class RMSNorm(nnx.Module):
    scale: Float[Array, " D"] = nnx.data()
    epsilon: float = nnx.static()

    def __call__(self, x: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
        mean_square = jnp.mean(x * x, axis=-1, keepdims=True)
        return x * held(jax.lax.rsqrt(mean_square + self.epsilon)) * self.scale


@nnx.dataclass
class FeedForward(nnx.Module):
    """A residual branch that starts with its norm, and may be gated."""

    norm: RMSNorm = nnx.data()
    expand: Affine = nnx.data()
    linear_gate: Affine | None = nnx.data()
    contract: Affine = nnx.data()
    activation: str = nnx.static()

    def __call__(self, states: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
        x = self.norm(states).reshape(-1, states.shape[-1])
        hidden = activate(ACTIVATIONS[self.activation], project(self.expand, x))
        if self.linear_gate is not None:
            hidden = held(hidden) * project(self.linear_gate, x)
        return states + project(self.contract, hidden).reshape(states.shape)


@nnx.dataclass
class Attention(nnx.Module):
    """The weights of an attention branch that starts with its norm."""

    norm: RMSNorm = nnx.data()
    query: Affine = nnx.data()
    key: Affine = nnx.data()
    value: Affine = nnx.data()
    merge: Affine = nnx.data()
    head_width: int = nnx.static()

    def heads(self, layer: Affine, x: Float[Array, "B P D"]) -> Float[Array, "B H P E"]:
        projected = project(layer, x.reshape(-1, x.shape[-1]))
        return projected.reshape(*x.shape[:2], -1, self.head_width).swapaxes(1, 2)

    def merged(self, context: Float[Array, "B H P E"]) -> Float[Array, "B P D"]:
        count, _, length, _ = context.shape
        joined = context.swapaxes(1, 2).reshape(count * length, -1)
        return project(self.merge, joined).reshape(count, length, -1)


def stack_size(stacked: object) -> int:
    """How many blocks lie along the first axis of every array."""
    return len(jax.tree.leaves(stacked)[0])


def pick(stacked: Module, index: int | Array) -> Module:
    """Returns one block of a stack."""
    return jax.tree.map(lambda array: kept_narrow(array, index)[index], stacked)


def kept_narrow(weights: Array, step: int | Array) -> Array:
    """Returns weights that a loop reads a slice of at each step, so that they stay bfloat16.

    On a CPU, XLA slices bfloat16 by way of float32, and would widen the whole array ahead of the
    loop. Tied to the step, the conversion stays inside, where it fuses with the slice.
    """
    if weights.dtype != jnp.bfloat16 or isinstance(step, int) or jax.default_backend() != "cpu":
        return weights
    return jax.lax.optimization_barrier((weights, step))[0]


def run_blocks(
    block: Callable[[Array, States], States], states: States, start: int, stop: int
) -> States:
    """Runs the blocks numbered from `start` to `stop`. Indexing in a loop spares a copy."""
    if jax.default_backend() != "cpu":
        # Or a gradient would keep every block's inner states, and a copy of its weights.
        block = jax.checkpoint(block, prevent_cse=False)
    return jax.lax.fori_loop(start, stop, block, states) if start < stop else states


def project(layer: Affine, x: Float[Array, "*rows I"]) -> Float[Array, "*rows O"]:
    """Multiplies in the weight's type, and accumulates in float32."""
    y = jnp.matmul(x.astype(layer.weight.dtype), layer.weight, preferred_element_type=jnp.float32)
    return y if layer.bias is None else y + layer.bias


def attention_scores(
    queries: Float[Array, "B H Q E"],
    keys: Float[Array, "B H P E"],
    mask: Bool[Array, "B P"],
    bias: Float[Array, "#B #H Q P"] | None = None,
) -> Float[Array, "B H Q P"]:
    """Their softmax gives the attention probabilities."""
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.swapaxes(-1, -2)
    scores = scores if bias is None else scores + bias
    return scores + jnp.where(mask, 0, MASKED)[:, None, None]


def attend_to(
    queries: Float[Array, "B H Q E"],
    keys: Float[Array, "B H P E"],
    values: Float[Array, "B H P E"],
    mask: Bool[Array, "B P"],
    bias: Float[Array, "#B #H Q P"] | None = None,
) -> Float[Array, "B H Q E"]:
    """Returns softmax(scores) @ values. Dividing after the product is much faster on a CPU."""
    scores = held(attention_scores(queries, keys, mask, bias))
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return (weights @ values) / weights.sum(axis=-1, keepdims=True)
