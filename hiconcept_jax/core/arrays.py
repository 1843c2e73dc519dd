"""Turns a user's plain arrays and functions into the package's own types."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.compiling import NEEDS_VALUES
from hiconcept_jax.core.heads import Head, LinearHead, output_kind
from hiconcept_jax.core.scoring import classify

ArrayActivations = Float[ArrayLike, "N D"] | Float[ArrayLike, "N P D"] | Activations


@nnx.dataclass
class FunctionHead(Head):
    """Calls a user's function with activations in the form that the user gave them."""

    function: Callable[..., Array] = nnx.data()
    pooled: bool = nnx.static()
    takes_mask: bool = nnx.static()
    positions: int = nnx.static()
    output: Output = nnx.static()

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        if self.takes_mask:
            # Batches are cut to length, but the function may count on the user's own padding.
            padding = (0, max(0, self.positions - mask.shape[1]))
            values = jnp.pad(values, ((0, 0), padding, (0, 0)))[:, : self.positions]
            logits = self.function(values, jnp.pad(mask, ((0, 0), padding))[:, : self.positions])
        else:
            logits = self.function(values[:, 0] if self.pooled else values[:, : self.positions])
        return logits.reshape(len(values), -1).astype(jnp.float32)


def as_batch(activations: ArrayActivations) -> Activations:
    values = jnp.asarray(_values(activations), jnp.float32).reshape(_shape(activations))
    if isinstance(activations, Activations):
        return Activations(values, jnp.asarray(activations.mask, bool))
    return Activations(values, jnp.ones(values.shape[:2], bool))


def as_head(head: Callable[..., Array], activations: ArrayActivations, output: str | None) -> Head:
    _, positions, width = _shape(activations)
    if isinstance(head, LinearHead):
        require(
            len(head.weight) == width,
            f"The head reads width {len(head.weight)}, but the activations have width {width}. "
            "weight is [D, C]: transpose a PyTorch weight.",
        )
    if isinstance(head, Head):
        require(output in (None, head.output), f"Give output={output!r} to the head itself.")
        return head
    require(callable(head), "head must be a LinearHead, or a function from activations to logits.")
    wrapped = FunctionHead(
        jax.tree_util.Partial(head),
        pooled=np.ndim(_values(activations)) == 2,
        takes_mask=isinstance(activations, Activations),
        positions=positions,
        output=Output.SOFTMAX,
    )
    try:
        logits = jax.eval_shape(
            lambda: wrapped(jnp.zeros((1, positions, width)), jnp.ones((1, positions), bool))
        )
    except NEEDS_VALUES as error:
        raise UserError(
            "The head is traced, so it must use jax.numpy, and not NumPy, PyTorch or an `if` on "
            "its input."
        ) from error
    return dataclasses.replace(wrapped, output=output_kind(output, logits.shape[1]))


def as_set(activations: ArrayActivations, head: Head) -> ActivationSet:
    count, positions, width = _shape(activations)
    lengths = np.full(count, positions)
    if isinstance(activations, Activations):
        mask = np.asarray(activations.mask, bool)
        require(mask.shape == (count, positions), f"mask must have the shape {count, positions}.")
        lengths = mask.sum(axis=1)
        require(
            lengths.all() and (mask == (np.arange(positions) < lengths[:, None])).all(),
            "Each row of mask must start with its real positions, and have at least one.",
        )
    rows = ActivationSet(
        shards=[np.asarray(_values(activations)).reshape(-1, width)],
        shard_of=np.zeros(count, int),
        starts=np.arange(count) * positions,
        lengths=lengths,
        probabilities=np.empty((count, 0), np.float32),
    )
    probabilities, finite = rows.map(functools.partial(classify, head))
    if not finite.all():
        raise UserError(
            f"{np.sum(~finite)} row(s), first row {np.argmin(finite)}, have NaN or infinity in "
            "their activations or logits. Drop those rows, or compute them again in float32."
        )
    return dataclasses.replace(rows, probabilities=probabilities)


def _values(activations: ArrayActivations) -> ArrayLike:
    return activations.values if isinstance(activations, Activations) else activations


def _shape(activations: ArrayActivations) -> tuple[int, int, int]:
    try:
        shape = np.shape(_values(activations))
    except ValueError:
        raise UserError(
            "The activations do not form one array. For rows of unequal length, pad them on the "
            "right and pass Activations(values, mask)."
        ) from None
    require(
        len(shape) in (2, 3) and all(shape),
        f"Activations must have the shape [N, D] or [N, P, D] and not be empty; got {shape}.",
    )
    return shape[0], shape[1] if len(shape) == 3 else 1, shape[-1]
