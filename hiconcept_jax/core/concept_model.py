"""What every method's `fit` returns."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.layers import Affine, unit

_STATISTICS = ("mean", "deviation", "threshold", "stretch")  # By their fields' names.


class ConceptModel(nnx.Module):
    """Encodes each position into K codes, and decodes them. A code of zero is an absent concept."""

    mean: Float[Array, " D"]  # Of the training activations.
    directions: Float[Array, "K D"]  # Where each concept lies among activations; any length.
    readout: Affine  # The decoder's last map, kept apart so that a linear head can absorb it.

    # Whether the last concept only supplies context, and is never shown as an explanation.
    has_context: ClassVar[bool] = False
    # Whether ψ also gets what the concepts leave unexplained, so that it sees the real activation.
    keeps_residual: ClassVar[bool] = False

    @property
    def count(self) -> int:
        return self.directions.shape[0]

    def stretched(self, vectors: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
        """Maps differences of activations, symmetrically, to where their angles are measured."""
        return vectors

    @property
    def axes(self) -> Float[Array, "K D"]:
        """The directions there, with length one."""
        return unit(self.stretched(self.directions))

    def encode(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        """Returns each row's codes. A row with a NaN or an infinity gets NaN, and not "absent"."""
        codes = self.with_fixed_statistics().codes(values)
        return jnp.where(jnp.isfinite(values).all(-1, keepdims=True), codes, jnp.nan)

    def with_fixed_statistics(self) -> Self:
        """Returns the same concepts, with no gradient to what was measured and not learned."""

        def fixed(path: tuple[Any, ...], array: Array) -> Array:
            measured = any(getattr(step, "name", "") in _STATISTICS for step in path)
            return jax.lax.stop_gradient(array) if measured else array

        return jax.tree.map_with_path(fixed, self)

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        """The method's own encoder, for values that are known to be finite."""
        raise NotImplementedError

    def features(self, codes: Float[Array, "*rows K"]) -> Float[Array, "*rows H"]:
        """The decoder up to its readout."""
        return codes

    def features_without(
        self, codes: Float[Array, "*rows K"]
    ) -> Callable[[Int[Array, ""]], Float[Array, "*rows H"]]:
        """From a concept's id to the features with its code masked. The id -1 masks none."""
        return lambda gone: self.features(codes * (jnp.arange(self.count) != gone))

    def decode(self, codes: Float[Array, "*rows K"]) -> Float[Array, "*rows D"]:
        fixed = self.with_fixed_statistics()
        return fixed.readout(fixed.features(codes))
