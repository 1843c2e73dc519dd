"""Each ported transformer as embeddings, blocks and a pooling, so that one rule can walk them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hiconcept_jax.core.heads import masked_mean
from hiconcept_jax.models import layers
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.encoder import Encoder, States
from hiconcept_jax.models.layers import Attend, pick, stack_size
from hiconcept_jax.models.llama import Llama, last_position
from hiconcept_jax.models.t5 import T5, DecoderBlock
from hiconcept_jax.models.tokens import Tokens
from hiconcept_jax.models.transformer import Transformer


class Stack(NamedTuple):
    """One text's way through a network: every batch axis has size one."""

    embedded: States
    depth: int
    block: Callable[[Array, States, Attend], States]  # Takes the block's number first.
    # The second argument multiplies the attention that the pooling itself pays to the tokens.
    pool: Callable[[States, Float[Array, "N H P"]], Float[Array, "1 D"]]
    read: Float[Array, " P"]  # The weights of a pooling that has no attention.
    pooling_heads: tuple[int, int] = (0, 1)  # N and H.

    def run(self) -> tuple[States, Float[Array, "depth 1 P D"]]:
        """The last states, and each block's input."""

        def step(states: States, number: Array) -> tuple[States, States]:
            return self.block(number, states, layers.attend), states

        return jax.lax.scan(step, self.embedded, jnp.arange(self.depth))


def network_of(classifier: Classifier) -> Any:
    """None for a model that runs in PyTorch."""
    return getattr(classifier, "network_after_prefix", None) or getattr(classifier, "network", None)


def encoder_stack(network: Encoder, tokens: Tokens) -> Stack:
    mask = jnp.asarray(tokens.mask)
    return Stack(
        embedded=network.embeddings(tokens),
        depth=len(network.blocks),
        block=lambda n, states, attend: network.blocks.at(n)(states, mask, attend),
        pool=lambda states, _: network.pooler(states[:, 0]),
        read=jax.nn.one_hot(0, mask.shape[1]),
    )


def transformer_stack(network: Transformer, tokens: Tokens) -> Stack:
    embedded, mask = network.states(tokens, 0)
    return Stack(
        embedded=embedded,
        depth=len(network.blocks),
        block=lambda n, states, attend: network.blocks.at(n)(states, mask, attend),
        pool=lambda states, _: masked_mean(states, mask),
        read=mask[0] / mask.sum(),
    )


def llama_stack(network: Llama, tokens: Tokens) -> Stack:
    body, mask = network.body, jnp.asarray(tokens.mask)
    last = last_position(mask)[0]

    def block(number: Array, states: States, attend: Attend) -> States:
        own, prefix = pick((body.stacked, body.prefix), number)
        return own(states, mask, prefix, attend)

    return Stack(
        embedded=network.embed(jnp.asarray(tokens.ids)),
        depth=stack_size(body.stacked),
        block=block,
        pool=lambda states, _: body.norm(states[:, last]),
        read=jax.nn.one_hot(last, mask.shape[1]),
    )


def t5_stack(network: T5, tokens: Tokens) -> Stack:
    """The decoder's first step is the pooling, and its cross-attention says what is read."""
    blocks, decoder, mask = network.blocks, network.decoder, jnp.asarray(tokens.mask)
    bias, cross = blocks.positions(mask.shape[1]), decoder.stacked.cross_attention

    def pool(states: States, gates: Float[Array, "N H P"]) -> Float[Array, "1 D"]:
        encoded = decoder.encoder_norm(states)

        def step(x: Array, layer: tuple[DecoderBlock, Array]) -> tuple[Array, None]:
            block, gate = layer
            return block(x, encoded, mask, lambda scores: jax.nn.softmax(scores) * gate), None

        start = network.words[network.start_token].astype(jnp.float32)[None]
        last, _ = jax.lax.scan(step, start, (decoder.stacked, gates))
        return decoder.norm(last) * decoder.output_scale

    return Stack(
        embedded=network.words[tokens.ids].astype(jnp.float32),
        depth=stack_size(blocks.stacked),
        block=lambda n, states, attend: pick(blocks.stacked, n)(states, mask, bias, attend),
        pool=pool,
        read=jnp.zeros(mask.shape[1]),
        pooling_heads=(stack_size(cross), cross.query.weight.shape[-1] // cross.head_width),
    )


STACKS: dict[type, Callable[..., Stack]] = {
    Encoder: encoder_stack,
    Llama: llama_stack,
    T5: t5_stack,
    Transformer: transformer_stack,
}
