"""T5 and Flan-T5: the encoder, and the decoder's first step."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from hiconcept_jax.models import layers
from hiconcept_jax.models.encoder import Mask, States
from hiconcept_jax.models.layers import Attend, Attention, FeedForward, RMSNorm, project
from hiconcept_jax.models.tokens import Tokens
from hiconcept_jax.models.vocabulary import VocabularyHead


@nnx.dataclass
class RelativePositions(nnx.Module):
    table: Float[Array, "buckets H"] = nnx.data()
    max_distance: int = nnx.static()

    def __call__(self, length: int) -> Float[Array, "1 H P P"]:
        """Each direction has half the buckets: one for each short distance, then ever wider."""
        half = len(self.table) // 2
        exact = half // 2
        offset = np.arange(1 - length, length)
        distance = np.abs(offset)
        # In float32, as the model was trained: some distances lie on the edge of a bucket.
        growth = np.log(np.maximum(distance, exact).astype(np.float32) / exact)
        far = exact + (growth / math.log(self.max_distance / exact) * (half - exact)).astype(int)
        bucket = np.where(distance < exact, distance, np.minimum(far, half - 1))
        by_offset = self.table[bucket + half * (offset > 0)].T
        positions = jnp.arange(length)
        return by_offset[None, :, positions - positions[:, None] + length - 1]


@nnx.dataclass
class EncoderBlock(nnx.Module):
    attention: Attention = nnx.data()
    feed_forward: FeedForward = nnx.data()

    def __call__(
        self,
        states: States,
        mask: Mask,
        bias: Float[Array, "1 H P P"],
        attend: Attend = layers.attend,
    ) -> States:
        own = self.attention
        x = own.norm(states)
        queries, keys, values = (own.heads(part, x) for part in (own.query, own.key, own.value))
        queries *= own.head_width**0.5  # `attend` scales the scores, and T5 does not.
        return self.feed_forward(states + own.merged(attend(queries, keys, values, mask, bias)))


@nnx.dataclass
class EncoderBlocks(nnx.Module):
    stacked: EncoderBlock = nnx.data()
    positions: RelativePositions = nnx.data()

    def __call__(self, states: States, mask: Mask, count: int | None = None) -> States:
        """Runs the first `count` blocks, or all."""
        count = layers.stack_size(self.stacked) if count is None else count
        bias = self.positions(states.shape[1])
        return jax.lax.fori_loop(
            0, count, lambda n, x: layers.pick(self.stacked, n)(x, mask, bias), states
        )


@nnx.dataclass
class DecoderBlock(nnx.Module):
    attention: Attention = nnx.data()
    cross_attention: Attention = nnx.data()
    feed_forward: FeedForward = nnx.data()

    def __call__(
        self,
        x: Float[Array, "B D"],
        encoded: States,
        mask: Mask,
        softmax: Callable[[Array], Array] = jax.nn.softmax,
    ) -> Float[Array, "B D"]:
        """The first step, without forming any token's key or value.

        With one query q it is cheaper to regroup: q·(xK) = (Kq)·x, and Σp(xV) = (Σpx)V.
        """
        own, cross = self.attention, self.cross_attention
        x += project(own.merge, project(own.value, own.norm(x)))  # It can only attend to itself.
        count, width = x.shape
        by_head = (width, -1, cross.head_width)
        query = project(cross.query, cross.norm(x)).reshape(count, -1, cross.head_width)
        probe = jnp.einsum("bhe,dhe->bhd", query, cross.key.weight.reshape(by_head))
        scores = jnp.einsum("bhd,bpd->bhp", probe, encoded)
        mixed = softmax(jnp.where(mask[:, None], scores, layers.MASKED)) @ encoded
        context = jnp.einsum("bhd,dhe->bhe", mixed, cross.value.weight.reshape(by_head))
        return self.feed_forward(x + project(cross.merge, context.reshape(count, -1)))


@nnx.dataclass
class Decoder(nnx.Module):
    encoder_norm: RMSNorm = nnx.data()
    stacked: DecoderBlock = nnx.data()
    # The first step never reads these. They are held so that a trained model is saved whole.
    positions: RelativePositions = nnx.data()
    norm: RMSNorm = nnx.data()
    output_scale: float = nnx.static()

    def __call__(
        self, start: Float[Array, " D"], states: States, mask: Mask
    ) -> Float[Array, "B D"]:
        encoded = self.encoder_norm(states)
        x = jnp.broadcast_to(start.astype(jnp.float32), (len(states), len(start)))
        x, _ = jax.lax.scan(lambda x, block: (block(x, encoded, mask), None), x, self.stacked)
        return self.norm(x) * self.output_scale


@nnx.dataclass
class T5Body(nnx.Module):
    """From token states to the vector that feeds lm_head."""

    blocks: EncoderBlocks = nnx.data()
    decoder: Decoder = nnx.data()
    start: Float[Array, " D"] = nnx.data()

    def __call__(self, states: States, mask: Mask) -> Float[Array, "B D"]:
        return self.decoder(self.start, self.blocks(states, mask), mask)


@nnx.dataclass
class T5(nnx.Module):
    words: Float[Array, "V D"] = nnx.data()
    blocks: EncoderBlocks = nnx.data()
    decoder: Decoder = nnx.data()
    unembedding: Float[Array, "V D"] | None = nnx.data()  # None: tied to `words`.
    start_token: int = nnx.static()
    labels: tuple[int, ...] = nnx.static()

    def __call__(self, tokens: Tokens) -> Float[Array, "B L"]:
        weight = self.words if self.unembedding is None else self.unembedding
        return VocabularyHead(weight, self.labels).logits(self.pooled(tokens))

    def states(self, tokens: Tokens, count: int | None = None) -> States:
        """The encoder's token states after `count` blocks, or after all."""
        embedded = self.words[tokens.ids].astype(jnp.float32)
        return self.blocks(embedded, jnp.asarray(tokens.mask), count)

    def pooled(self, tokens: Tokens) -> Float[Array, "B D"]:
        start = self.words[self.start_token]
        return self.decoder(start, self.states(tokens), jnp.asarray(tokens.mask))
