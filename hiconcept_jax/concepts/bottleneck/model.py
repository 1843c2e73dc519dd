"""The concept bottleneck of Yeh et al. (2020), which HI-concept builds on."""

import functools
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hiconcept_jax.core.activations import Moments
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import Affine, inverse_length, unit


@nnx.dataclass
class Bottleneck(ConceptModel):
    """Thresholded cosines with K directions, and a two-layer perceptron back to activations."""

    mean: Float[Array, " D"] = nnx.data()
    deviation: Float[Array, ""] = nnx.data()
    directions: Float[Array, "K D"] = nnx.data()
    threshold: Float[Array, ""] = nnx.data()
    hidden: Affine = nnx.data()
    standardized: Affine = nnx.data()  # Predicts (activation - mean) / deviation.

    @classmethod
    @functools.partial(quick_jit, static_argnums=(0, 5))
    def start(
        cls,
        key: PRNGKeyArray,
        moments: Moments,
        directions: Float[Array, "K D"],
        threshold: float,
        hidden_width: int,
    ) -> Self:
        count, width = directions.shape
        first, second = jax.random.split(key)
        return cls(
            mean=jnp.asarray(moments.mean),
            deviation=jnp.float32(moments.deviation),
            directions=unit(directions),
            threshold=jnp.float32(threshold),
            hidden=Affine.random(first, count, hidden_width),
            standardized=Affine.random(second, hidden_width, width),
        )

    @property
    def readout(self) -> Affine:  # type: ignore[override]
        return self.standardized.rescaled(self.deviation, self.mean)

    def standardize(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
        return (values - self.mean) / self.deviation

    def similarities(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        centred = values - self.mean
        return centred @ unit(self.directions).T * inverse_length(centred)

    def thresholded(self, similarities: Float[Array, "*rows K"]) -> Float[Array, "*rows K"]:
        return jnp.where(similarities > self.threshold, similarities, 0)

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return self.thresholded(self.similarities(values))

    def features(self, codes: Float[Array, "*rows K"]) -> Float[Array, "*rows H"]:
        total = codes.sum(axis=-1, keepdims=True)
        return jax.nn.relu(self.hidden(codes / jnp.where(total > 0, total, 1)))

    def features_without(
        self, codes: Float[Array, "*rows K"]
    ) -> Callable[[Int[Array, ""]], Float[Array, "*rows H"]]:
        """Takes one concept's part out of the first layer's sum, which is K times less work."""
        weight, bias = self.hidden.weight, 0 if self.hidden.bias is None else self.hidden.bias
        whole, total = codes @ weight, codes.sum(axis=-1, keepdims=True)

        def features(gone: Int[Array, ""]) -> Float[Array, "*rows H"]:
            code = codes[..., gone, None] * (gone >= 0)
            left = total - code
            scale = (left > 0) / jnp.where(left > 0, left, 1)
            return jax.nn.relu((whole - code * weight[gone]) * scale + bias)

        return features


@nnx.dataclass
class ContextBottleneck(Bottleneck):
    has_context: ClassVar[bool] = True
