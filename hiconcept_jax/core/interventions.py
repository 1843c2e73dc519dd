"""The one intervention path: encode once, then mask → decode → ψ over a stack of masks.

Reconstruction, removal, insertion and the causal loss differ only in their masks.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import inverse_length

# The most activation values that go through ψ at once. It bounds memory for any K.
_CHUNK_ELEMENTS = 1 << 22


def masked_probabilities(
    concepts: ConceptModel,
    head: Head,
    batch: Activations,
    keep: Float[Array, "M #B K"],
    absent: Float[Array, " K"] | float = 0.0,
) -> Float[Array, "M B C"]:
    """ψ's probabilities under each of M masks. A mask is 1 for the concepts that stay.

    The others get the code `absent`.
    """
    codes = concepts.codes(batch.values)
    psi = head.after(concepts.readout)

    def logits(masked: Float[Array, "B P K"]) -> Float[Array, "B L"]:
        masked += absent
        if concepts.keeps_residual:
            change = concepts.decode(masked) - concepts.decode(codes)
            return head(batch.values + change, batch.mask)
        return psi(concepts.features(masked), batch.mask)

    return head.output.probabilities(under_masks(logits, codes - absent, keep, batch.values.size))


def under_masks(
    logits: Callable[[Float[Array, "B P K"]], Float[Array, "B L"]],
    codes: Float[Array, "B P K"],
    keep: Float[Array, "M #B K"],
    decoded_size: int,
) -> Float[Array, "M B L"]:
    chunk = _CHUNK_ELEMENTS // decoded_size
    return map_in_chunks(lambda kept: logits(codes * kept[:, None, :]), keep, chunk)


def removal_probabilities(
    concepts: ConceptModel, head: Head, batch: Activations
) -> Float[Array, "K+1 B C"]:
    """`masked_probabilities` under `removal_masks`, by the concept model's quickest way."""
    if concepts.keeps_residual:
        keep = jnp.asarray(removal_masks(concepts.count))
        return masked_probabilities(concepts, head, batch, keep)
    features = concepts.features_without(concepts.codes(batch.values))
    psi, chunk = head.after(concepts.readout), _CHUNK_ELEMENTS // batch.values.size
    ids = jnp.arange(-1, concepts.count)
    logits = map_in_chunks(lambda gone: psi(features(gone), batch.mask), ids, chunk)
    return head.output.probabilities(logits)


def mean_ablated_probabilities(
    concepts: ConceptModel, head: Head, batch: Activations, means: Float[Array, " K"]
) -> Float[Array, "K B C"]:
    """ψ's probabilities with each concept's code in turn set to its mean, and not to zero."""
    keep = jnp.asarray(removal_masks(concepts.count)[1:])
    return masked_probabilities(concepts, head, batch, keep, means)


def erased_probabilities(
    concepts: ConceptModel, head: Head, batch: Activations
) -> Float[Array, "K B C"]:
    """The real ψ on the real activation, less its centred component along each concept.

    No decoder takes part, so no decoder can fake this effect.
    """
    scaled = concepts.directions * inverse_length(concepts.stretched(concepts.directions))
    gauges = concepts.stretched(concepts.axes)
    return probabilities_without(scaled, concepts.mean, head, batch, gauges)


def probabilities_without(
    directions: Float[Array, "K D"],
    centre: Float[Array, " D"],
    head: Head,
    batch: Activations,
    gauges: Float[Array, "K D"] | None = None,
) -> Float[Array, "K B C"]:
    """Moves every position to `centre`'s level along each direction, in turn.

    A level is the product with the direction's gauge, by default the unit direction itself.
    """
    centred = batch.values - centre

    def logits(pair: Float[Array, "2 D"]) -> Float[Array, "B L"]:
        direction, gauge = pair
        return head(batch.values - (centred @ gauge)[..., None] * direction, batch.mask)

    pairs = jnp.stack([directions, directions if gauges is None else gauges], axis=1)
    chunk = _CHUNK_ELEMENTS // batch.values.size
    return head.output.probabilities(map_in_chunks(logits, pairs, chunk))


def removal_masks(count: int) -> Float[Any, "K+1 1 K"]:
    """Every concept kept, and then each one removed in turn."""
    return 1 - np.eye(count + 1, count, -1, np.float32)[:, None, :]


def insertion_masks(order: Int[np.ndarray, " K"]) -> Float[Any, "K 1 K"]:
    """Mask m keeps the first m + 1 concepts of `order`."""
    return np.eye(len(order), dtype=np.float32)[order].cumsum(axis=0)[:, None, :]


def map_in_chunks(
    function: Callable[[Array], Array], stack: Float[Array, "M ..."], chunk: int
) -> Float[Array, "M ..."]:
    """`vmap`, over at most `chunk` entries at once, in the backward pass too."""
    count = len(stack)
    if count <= chunk:
        return jax.vmap(function)(stack)
    chunks = -(-count // max(chunk, 1))
    size = -(-count // chunks)
    padded = stack[jnp.minimum(jnp.arange(chunks * size), count - 1)]
    stacked = padded.reshape(chunks, size, *stack.shape[1:])
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), stacked)
    return results.reshape(chunks * size, *results.shape[2:])[:count]
