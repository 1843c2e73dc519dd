"""Transformer attribution (Chefer, Gur and Wolf 2021, CVPR) for the BERT family.

It is the rollout, with each attention map replaced by the relevance that layer-wise relevance
propagation brings to it. Norms, activations and the softmax pass relevance on unchanged.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.explain.fitted.rollout import signed_directions, through_block, through_pooling
from hiconcept_jax.networks.families.bert import Block, Encoder
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import ACTIVATIONS, attention_scores, project


def linear_rule(
    layer: Affine, x: Float[Array, "*rows I"], relevance: Float[Array, "*rows O"]
) -> Float[Array, "*rows I"]:
    """Shares each output's relevance by the positive terms: 2(xw)⁺ = xw + |x||w|."""
    weight = layer.weight.astype(jnp.float32)
    share = _divide(relevance, x @ weight + jnp.abs(x) @ jnp.abs(weight))
    return x * (share @ weight.T) + jnp.abs(x) * (share @ jnp.abs(weight).T)


def product_rule(left: Array, right: Array, relevance: Array) -> tuple[Array, Array]:
    """For `left @ right`. Each factor gets half."""
    share = _divide(relevance, left @ right) / 2
    return left * (share @ right.mT), right * (left.mT @ share)


def sum_rule(first: Array, second: Array, relevance: Array) -> tuple[Array, Array]:
    """For a residual sum. The two parts are rescaled to one sign and to the same total."""
    share = _divide(relevance, first + second)
    a, b = first * share, second * share
    scale = _divide(relevance.sum(), jnp.abs(a.sum()) + jnp.abs(b.sum()))
    return a * jnp.sign(a.sum()) * scale, b * jnp.sign(b.sum()) * scale


def block_rule(
    block: Block, x: Float[Array, "P D"], mask: Bool[Array, "1 P"], relevance: Float[Array, "P D"]
) -> tuple[Float[Array, "P D"], Float[Array, "H P P"]]:
    """The relevance of the block's input, and of its attention."""

    def by_head(flat: Array) -> Array:
        return flat.reshape(len(x), block.heads, -1).swapaxes(0, 1)

    def joined(heads: Array) -> Array:
        return heads.swapaxes(0, 1).reshape(x.shape)

    projections = (block.query, block.key, block.value)
    queries, keys, values = (by_head(project(layer, x)) for layer in projections)
    attention = jax.nn.softmax(attention_scores(queries[None], keys[None], mask))[0]
    context = joined(attention @ values)
    merged = project(block.merge, context)
    middle = block.attention_norm(x + merged)
    hidden = ACTIVATIONS[block.activation](project(block.expand, middle))

    of_middle, of_branch = sum_rule(middle, project(block.contract, hidden), relevance)
    of_middle += linear_rule(block.expand, middle, linear_rule(block.contract, hidden, of_branch))
    of_input, of_merged = sum_rule(x, merged, of_middle)
    of_context = by_head(linear_rule(block.merge, context, of_merged))
    of_attention, of_values = product_rule(attention, values, of_context)
    of_queries, of_keys = product_rule(queries, keys.mT, of_attention)
    for layer, part in zip(projections, (of_queries, of_keys.mT, of_values), strict=True):
        of_input += linear_rule(layer, x, joined(part))
    return of_input, of_attention


@quick_jit
def transformer_attribution(
    network: Encoder, tokens: Tokens, concepts: ConceptModel, ids: Int[Array, " k"]
) -> Float[Array, "k P"]:
    """The first token's row of ∏ normalised(I + mean_heads (G⊙R)⁺), for a batch of one text."""
    stack, mask = network.stack(tokens), jnp.asarray(tokens.mask)
    last, inputs = stack.run()
    pooled, slopes, _ = through_pooling(stack, last, concepts, ids)
    gauges = concepts.stretched(signed_directions(concepts, pooled, ids))
    terms = jax.nn.relu((pooled - concepts.mean) * gauges)
    of_pooled = _divide(terms, terms.sum(axis=1, keepdims=True))
    of_first = linear_rule(network.pooler.dense, last[0, 0], of_pooled)
    relevance = stack.read[:, None] * of_first[:, None]

    def step(carry: tuple[Array, Array, Array], layer: tuple[Array, Array]) -> tuple[Any, None]:
        (slopes, relevance, row), (number, states) = carry, layer
        slopes, _, gradient = through_block(stack, number, states, slopes)
        relevance, of_attention = jax.vmap(block_rule, (None, None, None, 0))(
            network.blocks.at(number), states[0], mask, relevance
        )
        flow = jax.nn.relu(gradient * of_attention).mean(axis=1)
        row /= 1 + flow.sum(axis=-1)
        return (slopes, relevance, row + jnp.einsum("kq,kqp->kp", row, flow)), None

    start = (slopes, relevance, jnp.tile(stack.read, (len(ids), 1)))
    (_, _, row), _ = jax.lax.scan(step, start, (jnp.arange(stack.depth), inputs), reverse=True)
    return row * (1 - stack.read)


def _divide(top: Array, bottom: Array) -> Array:
    usable = jnp.abs(bottom) > 1e-12
    return jnp.where(usable, top / jnp.where(usable, bottom, 1), 0)
