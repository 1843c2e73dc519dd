"""T5 and Flan-T5: the encoder, and the decoder's first step."""

import math
from collections.abc import Callable, Container, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from hiconcept_jax.base.errors import require_choice
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.networks.body import Body, Stack
from hiconcept_jax.networks.families.layout import Layout
from hiconcept_jax.networks.linearizing import held
from hiconcept_jax.networks.loading.weights import stack, stored
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import (
    ACTIVATIONS,
    MASKED,
    Attend,
    Attention,
    FeedForward,
    Mask,
    RMSNorm,
    States,
    attend_to,
    pick,
    project,
    run_blocks,
    stack_size,
)
from hiconcept_jax.networks.vocabulary_head import VocabularyHead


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
        attend: Attend = attend_to,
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

    def __call__(self, states: States, mask: Mask, start: int, stop: int) -> States:
        bias = self.positions(states.shape[1])
        return run_blocks(lambda n, x: pick(self.stacked, n)(x, mask, bias), states, start, stop)


@nnx.dataclass
class DecoderBlock(nnx.Module):
    attention: Attention = nnx.data()
    cross_attention: Attention = nnx.data()
    feed_forward: FeedForward = nnx.data()

    def __call__(
        self, x: Float[Array, "B D"], encoded: States, mask: Mask, gate: Float[Array, "H P"] | None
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
        weights = jax.nn.softmax(jnp.where(mask[:, None], held(scores), MASKED))
        mixed = (weights if gate is None else weights * gate) @ encoded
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
        self,
        start: Float[Array, " D"],
        states: States,
        mask: Mask,
        gates: Float[Array, "N H P"] | None = None,
    ) -> Float[Array, "B D"]:
        """`gates` multiply the attention that each block pays to the tokens."""
        encoded = self.encoder_norm(states)

        def step(number: Array, x: Float[Array, "B D"]) -> Float[Array, "B D"]:
            block, gate = pick((self.stacked, gates), number)
            return block(x, encoded, mask, gate)

        x = jnp.broadcast_to(start.astype(jnp.float32), (len(states), len(start)))
        x = run_blocks(step, x, 0, stack_size(self.stacked))
        return self.norm(x) * self.output_scale


@nnx.dataclass
class T5(Body):
    """Its layers are the encoder's. The decoder's first step is its pooling."""

    words: Float[Array, "V D"] = nnx.data()
    blocks: EncoderBlocks = nnx.data()
    decoder: Decoder = nnx.data()
    start_token: int = nnx.static()

    abilities = Body.abilities | {Ability.ATTENTION}

    def advance(self, states: States, mask: Mask, start: int, stop: int) -> States:
        return self.blocks(states, mask, start, stop)

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B D"]:
        states = self.advance(states, mask, layer, stack_size(self.blocks.stacked))
        return self.decoder(self.words[self.start_token], states, mask)

    def stack(self, tokens: Tokens) -> Stack:
        (embedded, mask), blocks, decoder = self.embed(tokens), self.blocks, self.decoder
        bias, cross = blocks.positions(mask.shape[1]), decoder.stacked.cross_attention
        return Stack(
            embedded=embedded,
            depth=stack_size(blocks.stacked),
            block=lambda n, states, attend: pick(blocks.stacked, n)(states, mask, bias, attend),
            pool=lambda states, gates: decoder(self.words[self.start_token], states, mask, gates),
            read=jnp.zeros(mask.shape[1]),
            pooling_heads=(stack_size(cross), cross.query.weight.shape[-1] // cross.head_width),
        )


@nnx.dataclass
class T5Network(T5):
    """A T5 with its head, as `finetune` trains it. It uses no dropout."""

    unembedding: Float[Array, "V D"] | None = nnx.data()  # None: tied to `words`.
    labels: tuple[int, ...] = nnx.static()

    def __call__(self, tokens: Tokens, dropout: Callable[[States], States]) -> Float[Array, "B L"]:
        weight = self.words if self.unembedding is None else self.unembedding
        return VocabularyHead(weight, self.labels).logits(self.pooled(tokens))


# One table under three names, of which a file may keep any.
WORDS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
LM_HEAD = "lm_head.weight"


class T5Layout(Layout):
    class_prefix = "T5"
    generates = trains = True
    defaults: ClassVar = {
        "vocab_size": 32128,
        "d_model": 512,
        "d_kv": 64,
        "d_ff": 2048,
        "num_layers": 6,
        "num_heads": 8,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6,
        "feed_forward_proj": "relu",
        "tie_word_embeddings": True,
        "decoder_start_token_id": 0,
    }
    unused_weights = r"\.embed_tokens\.weight$|EncDecAttention\.relative_attention_bias"

    def __init__(self, config: Mapping[str, Any], saved: Container[str], dtype: str) -> None:
        given = {name: value for name, value in config.items() if value is not None}
        super().__init__(given, saved, dtype)
        fields = self._fields
        self.width = fields["d_model"]
        self.depth = fields["num_layers"]
        kind = fields["feed_forward_proj"]
        self._gated = kind.startswith("gated-")
        implied = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self._activation = fields.get("dense_act_fn", implied)
        require_choice("activation in config.json", self._activation, ACTIVATIONS)
        self._words = next((name for name in WORDS if name in saved), WORDS[0])
        # transformers 5 calls every T5 tied, so only the file can tell.
        self._tied = fields["tie_word_embeddings"] and LM_HEAD not in saved

    def body(self) -> T5:
        start_token = self._fields["decoder_start_token_id"]
        return T5(self._table(self._words), self._blocks(), self._decoder(), start_token)

    def trainable(self, head: VocabularyHead) -> T5Network:
        body, unembedding = self.body(), None if self._tied else head.weight
        return T5Network(
            body.words, body.blocks, body.decoder, body.start_token, unembedding, head.labels
        )

    def unembedding(self) -> Any:
        return self._table(self._words if self._tied else LM_HEAD)

    def _blocks(self) -> EncoderBlocks:
        layer = "encoder.block.{}.layer"
        block = EncoderBlock(
            self._attention(f"{layer}.0", "SelfAttention"), self._feed_forward(f"{layer}.1")
        )
        return EncoderBlocks(stack(block, self.depth), self._positions("encoder"))

    def _decoder(self) -> Decoder:
        fields, layer = self._fields, "decoder.block.{}.layer"
        block = DecoderBlock(
            self._attention(f"{layer}.0", "SelfAttention"),
            self._attention(f"{layer}.1", "EncDecAttention"),
            self._feed_forward(f"{layer}.2"),
        )
        scaled = fields.get("scale_decoder_outputs", fields["tie_word_embeddings"])
        return Decoder(
            encoder_norm=self._norm("encoder.final_layer_norm"),
            stacked=stack(block, fields.get("num_decoder_layers", self.depth)),
            positions=self._positions("decoder"),
            norm=self._norm("decoder.final_layer_norm"),
            output_scale=self.width**-0.5 if scaled else 1.0,
        )

    def _attention(self, layer: str, name: str) -> Attention:
        inner = self._fields["num_heads"] * self._fields["d_kv"]
        query, key, value = (
            self._linear(f"{layer}.{name}.{part}", self.width, inner) for part in "qkv"
        )
        merge = self._linear(f"{layer}.{name}.o", inner, self.width)
        norm = self._norm(f"{layer}.layer_norm")
        return Attention(norm, query, key, value, merge, self._fields["d_kv"])

    def _feed_forward(self, layer: str) -> FeedForward:
        hidden = self._fields["d_ff"]

        def linear(part: str, inputs: int = self.width, outputs: int = hidden) -> Affine:
            return self._linear(f"{layer}.DenseReluDense.{part}", inputs, outputs)

        return FeedForward(
            norm=self._norm(f"{layer}.layer_norm"),
            expand=linear("wi_0" if self._gated else "wi"),
            linear_gate=linear("wi_1") if self._gated else None,
            contract=linear("wo", hidden, self.width),
            activation=self._activation,
        )

    def _positions(self, side: str) -> RelativePositions:
        fields = self._fields
        name = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        table = stored(name, (fields["relative_attention_num_buckets"], fields["num_heads"]))
        return RelativePositions(table, fields["relative_attention_max_distance"])

    def _norm(self, name: str) -> RMSNorm:
        return RMSNorm(stored(f"{name}.weight", (self.width,)), self._fields["layer_norm_epsilon"])
