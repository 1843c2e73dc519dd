"""Llama, Mistral and Qwen2: one decoder, run after a cached prompt prefix."""

import dataclasses
from collections.abc import Container, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.networks.body import Body, Stack
from hiconcept_jax.networks.families.layout import Layout
from hiconcept_jax.networks.loading.weights import stack, stored, stored_linear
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
    run_blocks,
    stack_size,
)


@nnx.dataclass
class Prefix(nnx.Module):
    """The keys and values of the S tokens that start every prompt, for one block or a stack."""

    keys: Float[Array, "*blocks G S E"] = nnx.data()
    values: Float[Array, "*blocks G S E"] = nnx.data()


@nnx.dataclass
class Block(nnx.Module):
    attention: Attention = nnx.data()
    feed_forward: FeedForward = nnx.data()
    frequencies: tuple[float, ...] = nnx.static()  # Of the rotary embedding, in radians a token.
    # How many tokens each token sees, itself included. None: all that precede it.
    window: Int[Array, ""] | None = nnx.data(default=None)

    def __call__(
        self,
        states: States,
        mask: Mask,
        prefix: Prefix | None = None,
        attend: Attend = attend_to,
    ) -> States:
        return self._at(states, jnp.arange(states.shape[1])[None], states, mask, prefix, attend)

    def last_token(self, states: States, mask: Mask, prefix: Prefix | None) -> Float[Array, "B D"]:
        """The output at each row's last real position alone."""
        last = last_position(mask)[:, None]
        asking = jnp.take_along_axis(states, last[..., None], axis=1)
        return self._at(asking, last, states, mask, prefix, attend_to)[:, 0]

    def keys_and_values(
        self, states: States, start: int = 0
    ) -> tuple[Float[Array, "B G P E"], Float[Array, "B G P E"]]:
        own = self.attention
        x = own.norm(states)
        positions = start + jnp.arange(states.shape[1])[None]
        return self._rotate(own.heads(own.key, x), positions), own.heads(own.value, x)

    def _at(
        self,
        asking: Float[Array, "B Q D"],
        places: Int[Array, "#B Q"],
        states: States,
        mask: Mask,
        prefix: Prefix | None,
        attend: Attend,
    ) -> Float[Array, "B Q D"]:
        """The outputs for `asking`, which are the `states` at `places`."""
        own = self.attention
        start = 0 if prefix is None else prefix.keys.shape[-2]
        positions = start + places
        queries = self._rotate(own.heads(own.query, own.norm(asking)), positions)
        keys, values = self.keys_and_values(states, start)
        if prefix is not None:
            keys, values = _prepend(prefix.keys, keys), _prepend(prefix.values, values)
            mask = jnp.pad(mask, ((0, 0), (start, 0)), constant_values=True)
        group = queries.shape[1] // keys.shape[1]
        keys, values = (jnp.repeat(x, group, axis=1) for x in (keys, values))
        distance = positions[:, None, :, None] - jnp.arange(mask.shape[1])
        visible = distance >= 0
        if self.window is not None:
            visible &= distance < self.window
        context = attend(queries, keys, values, mask, jnp.where(visible, 0, MASKED))
        return self.feed_forward(asking + own.merged(context))

    def _rotate(
        self, x: Float[Array, "B H P E"], positions: Int[Array, "#B P"]
    ) -> Float[Array, "B H P E"]:
        angles = positions[:, None, :, None] * jnp.array(self.frequencies, jnp.float32)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@nnx.dataclass
class Llama(Body):
    """It reads whole prompts or, if it holds a prefix, what follows that."""

    words: Float[Array, "V D"] = nnx.data()
    stacked: Block = nnx.data()
    norm: RMSNorm = nnx.data()
    windows: tuple[int, ...] = nnx.static(default=())  # One for each block, or none at all.
    prefix: Prefix | None = nnx.data(default=None)

    abilities = Body.abilities | {Ability.ATTENTION, Ability.LAST_ATTENTION}

    def advance(self, states: States, mask: Mask, start: int, stop: int) -> States:
        return run_blocks(lambda n, x: self._block(n, x, mask), states, start, stop)

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B D"]:
        last = stack_size(self.stacked) - 1
        block, prefix = self._pick(last)
        return self.norm(block.last_token(self.advance(states, mask, layer, last), mask, prefix))

    def pooled_in_full(self, batch: Tokens) -> Float[Array, "B D"]:
        states, mask = self.states(batch, stack_size(self.stacked))
        return self.norm(states[jnp.arange(len(states)), last_position(mask)])

    def stack(self, tokens: Tokens) -> Stack:
        embedded, mask = self.embed(tokens)
        last = last_position(mask)[0]
        return Stack(
            embedded=embedded,
            depth=stack_size(self.stacked),
            block=lambda n, states, attend: self._block(n, states, mask, attend),
            pool=lambda states, _: self.norm(states[:, last]),
            read=jax.nn.one_hot(last, mask.shape[1]),
        )

    @quick_jit
    def read_prefix(self, ids: Int[Array, " S"]) -> Prefix:
        def step(states: States, number: Array) -> tuple[States, Prefix]:
            block, _ = self._pick(number)
            keys, values = block.keys_and_values(states)
            return block(states, jnp.ones((1, len(ids)), bool)), Prefix(keys[0], values[0])

        embedded = self.words[ids[None]].astype(jnp.float32)
        return jax.lax.scan(step, embedded, jnp.arange(stack_size(self.stacked)))[1]

    def _block(
        self, number: Array, states: States, mask: Mask, attend: Attend = attend_to
    ) -> States:
        block, prefix = self._pick(number)
        return block(states, mask, prefix, attend)

    def _pick(self, number: int | Array) -> tuple[Block, Prefix | None]:
        block, prefix = pick((self.stacked, self.prefix), number)
        window = jnp.array(self.windows)[number] if self.windows else None
        return dataclasses.replace(block, window=window), prefix


def last_position(mask: Mask) -> Int[Array, " B"]:
    return jnp.max(mask * jnp.arange(mask.shape[1]), axis=1)  # The mask may have holes.


def _prepend(shared: Float[Array, "G S E"], own: Float[Array, "B G P E"]) -> Array:
    return jnp.concatenate([jnp.broadcast_to(shared, (len(own), *shared.shape)), own], axis=2)


WORDS, LM_HEAD = "model.embed_tokens.weight", "lm_head.weight"


def rotary_frequencies(fields: Mapping[str, Any], head_width: int) -> tuple[float, ...]:
    rope = {**fields, **(fields.get("rope_scaling") or fields.get("rope_parameters") or {})}
    kind = rope.get("rope_type", rope.get("type", "default"))
    require_choice("rope type in config.json", kind, ("default", "linear", "llama3"))
    require(
        rope.get("partial_rotary_factor") in (None, 1) and not rope.get("rope_interleaved"),
        "config.json asks for a partial or interleaved rotary embedding, which is not implemented. "
        "Give a model with the standard architecture.",
    )
    frequencies = rope.get("rope_theta", 1e4) ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "linear":
        frequencies /= rope["factor"]
    if kind == "llama3":  # Slow waves are stretched, fast ones kept, and those between blended.
        context = rope.get("original_max_position_embeddings", fields["max_position_embeddings"])
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((context * frequencies / (2 * np.pi) - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope["factor"]
    return tuple(frequencies.tolist())


def sliding_windows(fields: Mapping[str, Any]) -> tuple[int, ...]:
    """Returns how many tokens each block sees, or nothing if every block sees them all."""
    window = fields.get("use_sliding_window") and fields["sliding_window"]
    if not window:
        return ()
    sliding = [kind == "sliding_attention" for kind in fields.get("layer_types") or ()] or [
        n >= fields.get("max_window_layers", 0) for n in range(fields["num_hidden_layers"])
    ]
    return tuple(window if slides else fields["max_position_embeddings"] for slides in sliding)


class LlamaLayout(Layout):
    class_prefix = "Llama"
    classifies = generates = causal = True
    defaults: ClassVar = {
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": None,
        "hidden_act": "silu",
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "attention_bias": False,
        "mlp_bias": False,
        "sliding_window": 4096,
    }
    fixed: ClassVar = {"use_sliding_window": False}
    unused_weights = r"\.rotary_emb\.inv_freq$"

    def __init__(self, config: Mapping[str, Any], saved: Container[str], dtype: str) -> None:
        super().__init__(config, saved, dtype)
        fields = self._fields
        self.max_length = fields["max_position_embeddings"]
        self.width = fields["hidden_size"]
        self.depth = fields["num_hidden_layers"]
        self._head_width = fields.get("head_dim") or self.width // fields["num_attention_heads"]
        self._frequencies = rotary_frequencies(fields, self._head_width)
        self._tied = fields["tie_word_embeddings"] and LM_HEAD not in saved
        require_choice("activation in config.json", fields["hidden_act"], ACTIVATIONS)
        require(
            fields.get("is_causal") is not False,
            "config.json sets is_causal=false, which is not implemented. Give a causal model.",
        )

    def classifier(self, logit_count: int) -> Affine:
        return stored_linear("score", self.width, logit_count, "float32")

    def unembedding(self) -> Any:
        return self._table(WORDS if self._tied else LM_HEAD)

    def body(self) -> Llama:
        fields, width, layer = self._fields, self.width, "model.layers.{}"
        heads, hidden = fields["num_attention_heads"], fields["intermediate_size"]
        inner = heads * self._head_width
        grouped = (fields["num_key_value_heads"] or heads) * self._head_width
        qkv_bias = fields.get("qkv_bias", fields["attention_bias"])

        def linear(part: str, inputs: int, outputs: int, bias: bool) -> Affine:
            return self._linear(f"{layer}.{part}_proj", inputs, outputs, bias)

        attention = Attention(
            norm=self._norm(f"{layer}.input_layernorm"),
            query=linear("self_attn.q", width, inner, qkv_bias),
            key=linear("self_attn.k", width, grouped, qkv_bias),
            value=linear("self_attn.v", width, grouped, qkv_bias),
            merge=linear("self_attn.o", inner, width, fields["attention_bias"]),
            head_width=self._head_width,
        )
        feed_forward = FeedForward(
            norm=self._norm(f"{layer}.post_attention_layernorm"),
            expand=linear("mlp.gate", width, hidden, fields["mlp_bias"]),
            linear_gate=linear("mlp.up", width, hidden, fields["mlp_bias"]),
            contract=linear("mlp.down", hidden, width, fields["mlp_bias"]),
            activation=fields["hidden_act"],
        )
        blocks = stack(Block(attention, feed_forward, self._frequencies), self.depth)
        return Llama(self._table(WORDS), blocks, self._norm("model.norm"), sliding_windows(fields))

    def _norm(self, name: str) -> RMSNorm:
        return RMSNorm(stored(f"{name}.weight", (self.width,)), self._fields["rms_norm_eps"])


class MistralLayout(LlamaLayout):
    class_prefix = "Mistral"
    defaults = LlamaLayout.defaults | {"max_position_embeddings": 32768, "num_key_value_heads": 8}
    fixed: ClassVar = {"attention_bias": False, "mlp_bias": False, "use_sliding_window": True}


class Qwen2Layout(LlamaLayout):
    class_prefix = "Qwen2"
    defaults = LlamaLayout.defaults | {"max_position_embeddings": 32768, "max_window_layers": 28}
    fixed: ClassVar = {"attention_bias": False, "mlp_bias": False, "qkv_bias": True}
