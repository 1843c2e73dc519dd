"""ψ: the part of a classifier that lies after the split."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output, output_kind
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.layers import Affine

LogitFunction = Callable[[Float[Array, "B P D"], Bool[Array, "B P"]], Float[Array, "B L"]]


class Head(nnx.Module):
    """Maps activations to float32 logits. Values where `mask` is false must not matter."""

    output: Output

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        raise NotImplementedError

    def after(self, readout: Affine) -> LogitFunction:
        """ψ∘readout, as a pytree. A head that starts with a linear map folds the two into one."""
        return Partial(_in_turn, readout, self)

    def for_training(self, sample: Float[Array, "N P D"]) -> "Head":
        """A cheaper stand-in that is close on rows like `sample`. Scores never use it."""
        return self

    def standardized(self, centre: float, spread: float = 1.0) -> "Head":
        """Returns the head whose logits are (these - centre) / spread."""
        return _Standardized(self, jnp.float32(centre), jnp.float32(spread), self.output)


@nnx.dataclass
class _Standardized(Head):
    head: Head = nnx.data()
    centre: Float[Array, ""] = nnx.data()
    spread: Float[Array, ""] = nnx.data()
    output: Output = nnx.static()

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        return (self.head(values, mask) - self.centre) / self.spread


class LinearHead(Head):
    """A last linear layer: `logits = activations @ weight + bias`.

    `output` is "softmax", "one_logit", "multi_label" or "regression". Left out, it is "one_logit"
    for a single column and "softmax" otherwise. Several positions are averaged first.
    """

    def __init__(
        self,
        weight: Float[ArrayLike, "D L"],
        bias: Float[ArrayLike, " L"] | None = None,
        output: str | None = None,
    ) -> None:
        weight = jnp.asarray(weight, jnp.float32)
        require(weight.ndim == 2, f"weight must have the shape [D, C], not {weight.shape}.")
        columns = weight.shape[1]
        bias = jnp.zeros(columns, jnp.float32) if bias is None else jnp.asarray(bias, jnp.float32)
        require(
            bias.shape == (columns,),
            f"weight {weight.shape} needs a bias of shape ({columns},), not {bias.shape}. "
            "weight is [D, C]: transpose a PyTorch weight.",
        )
        self.weight = nnx.data(weight)
        self.bias = nnx.data(bias)
        self.output = output_kind(output, columns)

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        return masked_mean(values, mask) @ self.weight + self.bias

    def after(self, readout: Affine) -> LogitFunction:
        folded = readout.then(Affine(self.weight, self.bias))
        return Partial(_of_mean, folded)

    def standardized(self, centre: float, spread: float = 1.0) -> Head:
        return LinearHead(self.weight / spread, (self.bias - centre) / spread, self.output)


def _in_turn(
    readout: Affine, head: Head, features: Float[Array, "B P H"], mask: Bool[Array, "B P"]
) -> Float[Array, "B L"]:
    return head(readout(features), mask)


def _of_mean(
    layer: Affine, features: Float[Array, "B P H"], mask: Bool[Array, "B P"]
) -> Float[Array, "B L"]:
    return layer(masked_mean(features, mask))


def masked_mean(values: Float[Array, "B P D"], mask: Bool[Array, "B P"]) -> Float[Array, "B D"]:
    total = jnp.sum(jnp.where(mask[..., None], values, 0), axis=-2)
    return total / jnp.maximum(mask.sum(axis=-1, keepdims=True), 1)


@quick_jit
def margin_gradients(head: Head, batch: Activations) -> Float[Array, "B P D"]:
    """The gradient of the predicted option's log-odds. A probability's would saturate."""

    def margin(values: Float[Array, "B P D"]) -> Float[Array, ""]:
        options = head.output.log_options(head(values, batch.mask))
        best = jax.nn.one_hot(options.argmax(axis=-1), options.shape[-1], dtype=bool)
        return jnp.sum(options, where=best) - jax.nn.logsumexp(options, -1, where=~best).sum()

    return jax.grad(margin)(batch.values)
