"""Gradient × attention rollout (Chefer, Gur and Wolf 2021), toward concepts."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import unit
from hiconcept_jax.networks.body import Body, Stack
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import States, attention_scores

Slopes = Float[Array, "k 1 P D"]  # Each concept's gradient with respect to token states.


def signed_directions(
    concepts: ConceptModel, pooled: Float[Array, " D"], ids: Int[Array, " k"]
) -> Float[Array, "k D"]:
    """The concepts' axes, turned round where a code is negative, as PCA's can be."""
    sign = jnp.where(concepts.codes(pooled)[ids] < 0, -1, 1)
    return concepts.axes[ids] * sign[:, None]


def through_pooling(
    stack: Stack, last: States, concepts: ConceptModel, ids: Int[Array, " k"]
) -> tuple[Float[Array, " D"], Slopes, Float[Array, "k P"]]:
    """The pooled vector, its cosines' slopes, and the pooling's gradient × attention."""

    def centred(states: States, gates: Array) -> tuple[Array, Array]:
        pooled = stack.pool(states, gates)[0]
        return unit(concepts.stretched(pooled - concepts.mean)), pooled

    gates = jnp.ones((*stack.pooling_heads, last.shape[1]))
    _, pull, pooled = jax.vjp(centred, last, gates, has_aux=True)
    slopes, weighted = jax.vmap(pull)(signed_directions(concepts, pooled, ids))
    return pooled, slopes, jax.nn.relu(weighted).mean(axis=2).sum(axis=1)


def through_block(
    stack: Stack, number: Array, states: States, slopes: Slopes
) -> tuple[Slopes, Float[Array, "H P S"], Float[Array, "k H P S"]]:
    """The slopes at a block's input, its attention, and the gradient at that attention."""

    def nudged(states: States, nudge: Array) -> tuple[States, Array]:
        seen = []

        def attend(
            queries: Array, keys: Array, values: Array, mask: Array, bias: Any = None
        ) -> Any:
            seen.append(jax.nn.softmax(attention_scores(queries, keys, mask, bias)))
            return (seen[0] + nudge) @ values

        return stack.block(number, states, attend), seen[0][0]

    nudge = jnp.zeros(jax.eval_shape(nudged, states, 0.0)[1].shape)
    _, pull, attention = jax.vjp(nudged, states, nudge, has_aux=True)
    slopes, gradient = jax.vmap(pull)(slopes)
    return slopes, attention, gradient


@quick_jit
def rollout(
    body: Body, tokens: Tokens, concepts: ConceptModel, ids: Int[Array, " k"]
) -> Float[Array, "k P"]:
    """What the pooling reads of ∏(I + mean_heads (G⊙A)⁺), for a batch of one text.

    A fixed pooling's own weights are left out: they are the same for every concept.
    """
    stack = body.stack(tokens)
    last, inputs = stack.run()
    _, slopes, start = through_pooling(stack, last, concepts, ids)

    def step(carry: tuple[Slopes, Array], layer: tuple[Array, States]) -> tuple[Any, None]:
        slopes, row = carry
        slopes, attention, gradient = through_block(stack, *layer, slopes)
        # A cached prompt prefix comes first among the keys, and leads back to no word.
        flow = jax.nn.relu(gradient * attention).mean(axis=1)[..., -row.shape[1] :]
        return (slopes, row + jnp.einsum("kq,kqp->kp", row + stack.read, flow)), None

    layers = (jnp.arange(stack.depth), inputs)
    return jax.lax.scan(step, (slopes, start), layers, reverse=True)[0][1]
