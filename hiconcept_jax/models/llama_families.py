"""How Llama, Mistral and Qwen2 differ in config.json, and the layout that follows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.layers import ACTIVATIONS, Attention, FeedForward, RMSNorm
from hiconcept_jax.models.llama import Block, Llama, LlamaBody
from hiconcept_jax.models.weights import Checkpoint, stack, stored, stored_linear

DEFAULTS = {  # transformers' own, for Llama.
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
_LONG = {"max_position_embeddings": 32768}
_NO_BIAS = {"attention_bias": False, "mlp_bias": False}
# By model_type: its own defaults, and the fields that config.json cannot change.
VARIANTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "llama": ({}, {"use_sliding_window": False}),
    "mistral": ({**_LONG, "num_key_value_heads": 8}, {**_NO_BIAS, "use_sliding_window": True}),
    "qwen2": (_LONG, {**_NO_BIAS, "qkv_bias": True}),
}
WORDS, LM_HEAD = "model.embed_tokens.weight", "lm_head.weight"


def read_fields(config: Mapping[str, Any]) -> dict[str, Any]:
    defaults, fixed = VARIANTS[config["model_type"]]
    return {**DEFAULTS, **defaults, **config, **fixed}


def position_limit(fields: Mapping[str, Any]) -> float:
    """A sliding window changes nothing in a prompt that fits inside it."""
    window = fields.get("use_sliding_window") and fields["sliding_window"]
    return min(fields["max_position_embeddings"], window or math.inf)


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


class LlamaLayout:
    """Builds networks that hold a `Stored` in the place of each array."""

    unused_weights = r"\.rotary_emb\.inv_freq$"

    def __init__(
        self, config: Mapping[str, Any], checkpoint: Checkpoint, dtype: str, labels: tuple[int, ...]
    ) -> None:
        self._fields = fields = read_fields(config)
        self._dtype, self._labels = dtype, labels
        self.width: int = fields["hidden_size"]
        self.depth: int = fields["num_hidden_layers"]
        self.vocabulary_size: int = fields["vocab_size"]
        self._head_width = fields.get("head_dim") or self.width // fields["num_attention_heads"]
        self._frequencies = rotary_frequencies(fields, self._head_width)
        self._tied = fields["tie_word_embeddings"] and LM_HEAD not in checkpoint
        require_choice("activation in config.json", fields["hidden_act"], ACTIVATIONS)
        require(
            fields.get("is_causal") is not False,
            "config.json sets is_causal=false, which is not implemented. Give a causal model.",
        )

    def network(self) -> Llama:
        unembedding = None if self._tied else self.unembedding()
        return Llama(self._table(WORDS), self.body(range(self.depth)), unembedding, self._labels)

    def unembedding(self) -> Any:
        return self._table(WORDS if self._tied else LM_HEAD)

    def body(self, numbers: range) -> LlamaBody:
        fields, width, layer = self._fields, self.width, "model.layers.{}"
        heads, hidden = fields["num_attention_heads"], fields["intermediate_size"]
        inner = heads * self._head_width
        grouped = (fields["num_key_value_heads"] or heads) * self._head_width
        qkv_bias = fields.get("qkv_bias", fields["attention_bias"])

        def linear(part: str, inputs: int, outputs: int, bias: bool) -> Affine:
            return stored_linear(f"{layer}.{part}_proj", inputs, outputs, self._dtype, bias)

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
        block = Block(attention, feed_forward, self._frequencies)
        return LlamaBody(stack(block, numbers), self._norm("model.norm"))

    def _norm(self, name: str) -> RMSNorm:
        return RMSNorm(stored(f"{name}.weight", (self.width,)), self._fields["rms_norm_eps"])

    def _table(self, name: str) -> Any:
        return stored(name, (self.vocabulary_size, self.width), dtype=self._dtype)
