"""The Transformer of Appendix H.1: word embeddings, sinusoidal positions, blocks, a mean."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.heads import masked_mean
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import Sizes
from hiconcept_jax.networks.body import Body, Stack
from hiconcept_jax.networks.families.bert import Block, Blocks
from hiconcept_jax.networks.scratch.network import ScratchNetwork
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import LayerNorm, Mask, States


@nnx.dataclass
class Transformer(ScratchNetwork):
    words: Float[Array, "V D"] = nnx.data()
    blocks: Blocks = nnx.data()
    classifier: Affine = nnx.data()

    abilities = Body.abilities | {Ability.ATTENTION, Ability.LAST_ATTENTION}
    embeds_positions = True

    @classmethod
    def random(cls, key: PRNGKeyArray, sizes: Sizes, word_count: int, logit_count: int) -> Self:
        require(
            sizes.width % sizes.heads == 0,
            f"finetune.sizes.heads ({sizes.heads}) must divide finetune.sizes.width "
            f"({sizes.width}).",
        )
        for_words, for_blocks, for_head = jax.random.split(key, 3)
        keys = jax.random.split(for_blocks, sizes.depth)
        return cls(
            words=0.02 * jax.random.normal(for_words, (word_count, sizes.width)),
            blocks=Blocks(jax.vmap(lambda key: _random_block(key, sizes))(keys)),
            classifier=Affine.random(for_head, sizes.width, logit_count),
        )

    @property
    def split_count(self) -> int:
        return len(self.blocks)

    def embed(self, batch: Tokens, change: States | float = 0.0) -> tuple[States, Mask]:
        words, mask = super().embed(batch, change)
        _, length, width = words.shape
        return words * width**0.5 + _sinusoids(length, width), mask

    def advance(self, states: States, mask: Mask, start: int, stop: int) -> States:
        return self.blocks(states, mask, start, stop)

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B D"]:
        return masked_mean(self.advance(states, mask, layer, len(self.blocks)), mask)

    def stack(self, tokens: Tokens) -> Stack:
        embedded, mask = self.embed(tokens)
        return Stack(
            embedded=embedded,
            depth=len(self.blocks),
            block=lambda n, states, attend: self.blocks.at(n)(states, mask, attend),
            pool=lambda states, _: masked_mean(states, mask),
            read=mask[0] / mask.sum(),
        )


def _sinusoids(length: int, width: int) -> Float[np.ndarray, "P D"]:
    column = np.arange(width)
    angles = np.arange(length)[:, None] / 10_000 ** (column // 2 * 2 / width)
    return np.where(column % 2, np.cos(angles), np.sin(angles)).astype(np.float32)


def _random_block(key: PRNGKeyArray, sizes: Sizes) -> Block:
    keys, width = iter(jax.random.split(key, 6)), sizes.width

    def linear(inputs: int = width, outputs: int = width) -> Affine:
        return Affine.random(next(keys), inputs, outputs)

    def norm() -> LayerNorm:
        return LayerNorm(jnp.ones(width), jnp.zeros(width), 1e-5)

    return Block(
        query=linear(),
        key=linear(),
        value=linear(),
        merge=linear(),
        attention_norm=norm(),
        expand=linear(outputs=sizes.hidden_width),
        contract=linear(inputs=sizes.hidden_width),
        output_norm=norm(),
        heads=sizes.heads,
        activation="relu",
    )
