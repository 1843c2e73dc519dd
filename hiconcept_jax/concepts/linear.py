"""Concept models with a linear decoder."""

from flax import nnx
from jaxtyping import Array, Float

from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import Affine


@nnx.dataclass
class Dictionary(ConceptModel):
    """Decodes to the mean plus a weighted sum of directions. Subclasses choose the weights."""

    mean: Float[Array, " D"] = nnx.data()
    directions: Float[Array, "K D"] = nnx.data()

    @property
    def readout(self) -> Affine:  # type: ignore[override]
        return Affine(self.directions, self.mean)


@nnx.dataclass
class Projection(Dictionary):
    encoder: Float[Array, "D K"] = nnx.data()

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return (values - self.mean) @ self.encoder
