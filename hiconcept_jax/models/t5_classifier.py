"""A T5 checkpoint as a `Classifier`."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from jaxtyping import Array, Float

from hiconcept_jax.core.errors import require_choice
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models import t5
from hiconcept_jax.models.classifier import Phi
from hiconcept_jax.models.layers import ACTIVATIONS, Attention, FeedForward, RMSNorm
from hiconcept_jax.models.ported import network_activations, network_logits
from hiconcept_jax.models.prompted import PromptedClassifier
from hiconcept_jax.models.tokens import Tokens
from hiconcept_jax.models.weights import Checkpoint, stack, stored, stored_linear

DEFAULTS = {  # transformers' own.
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
# One table under three names, of which a file may keep any.
WORDS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
LM_HEAD = "lm_head.weight"


class T5Layout:
    """Builds networks that hold a `Stored` in the place of each array."""

    unused_weights = r"\.embed_tokens\.weight$|EncDecAttention\.relative_attention_bias"

    def __init__(
        self,
        config: Mapping[str, Any],
        checkpoint: Checkpoint,
        dtype: str,
        labels: tuple[int, ...],
    ) -> None:
        given = {name: value for name, value in config.items() if value is not None}
        self._fields: dict[str, Any] = {**DEFAULTS, **given}
        fields, self._dtype, self._labels = self._fields, dtype, labels
        self.width: int = fields["d_model"]
        self.depth: int = fields["num_layers"]
        self.vocabulary_size: int = fields["vocab_size"]
        self.start_token: int = fields["decoder_start_token_id"]
        kind = fields["feed_forward_proj"]
        self._gated = kind.startswith("gated-")
        implied = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self._activation = fields.get("dense_act_fn", implied)
        require_choice("activation in config.json", self._activation, ACTIVATIONS)
        self._words = next((name for name in WORDS if name in checkpoint), WORDS[0])
        # transformers 5 calls every T5 tied, so only the file can tell.
        self._tied = fields["tie_word_embeddings"] and LM_HEAD not in checkpoint

    def network(self) -> t5.T5:
        return t5.T5(
            words=self.words(),
            blocks=self.blocks(range(self.depth)),
            decoder=self.decoder(),
            unembedding=None if self._tied else self.unembedding(),
            start_token=self.start_token,
            labels=self._labels,
        )

    def words(self) -> Any:
        return self._table(self._words)

    def unembedding(self) -> Any:
        return self._table(self._words if self._tied else LM_HEAD)

    def blocks(self, numbers: range) -> t5.EncoderBlocks:
        layer = "encoder.block.{}.layer"
        block = t5.EncoderBlock(
            self._attention(f"{layer}.0", "SelfAttention"), self._feed_forward(f"{layer}.1")
        )
        return t5.EncoderBlocks(stack(block, numbers), self._positions("encoder"))

    def decoder(self) -> t5.Decoder:
        fields, layer = self._fields, "decoder.block.{}.layer"
        block = t5.DecoderBlock(
            self._attention(f"{layer}.0", "SelfAttention"),
            self._attention(f"{layer}.1", "EncDecAttention"),
            self._feed_forward(f"{layer}.2"),
        )
        scaled = fields.get("scale_decoder_outputs", fields["tie_word_embeddings"])
        return t5.Decoder(
            encoder_norm=self._norm("encoder.final_layer_norm"),
            stacked=stack(block, range(fields.get("num_decoder_layers", self.depth))),
            positions=self._positions("decoder"),
            norm=self._norm("decoder.final_layer_norm"),
            output_scale=self.width**-0.5 if scaled else 1.0,
        )

    def _attention(self, layer: str, name: str) -> Attention:
        inner = self._fields["num_heads"] * self._fields["d_kv"]
        query, key, value = (
            stored_linear(f"{layer}.{name}.{part}", self.width, inner, self._dtype)
            for part in "qkv"
        )
        merge = stored_linear(f"{layer}.{name}.o", inner, self.width, self._dtype)
        norm = self._norm(f"{layer}.layer_norm")
        return Attention(norm, query, key, value, merge, self._fields["d_kv"])

    def _feed_forward(self, layer: str) -> FeedForward:
        hidden = self._fields["d_ff"]

        def linear(part: str, inputs: int = self.width, outputs: int = hidden) -> Affine:
            return stored_linear(f"{layer}.DenseReluDense.{part}", inputs, outputs, self._dtype)

        return FeedForward(
            norm=self._norm(f"{layer}.layer_norm"),
            expand=linear("wi_0" if self._gated else "wi"),
            linear_gate=linear("wi_1") if self._gated else None,
            contract=linear("wo", hidden, self.width),
            activation=self._activation,
        )

    def _positions(self, side: str) -> t5.RelativePositions:
        fields = self._fields
        name = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        table = stored(name, (fields["relative_attention_num_buckets"], fields["num_heads"]))
        return t5.RelativePositions(table, fields["relative_attention_max_distance"])

    def _norm(self, name: str) -> RMSNorm:
        return RMSNorm(stored(f"{name}.weight", (self.width,)), self._fields["layer_norm_epsilon"])

    def _table(self, name: str) -> Any:
        return stored(name, (self.vocabulary_size, self.width), dtype=self._dtype)


class T5Classifier(PromptedClassifier):
    causal = False
    layout: T5Layout

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return functools.partial(network_activations, self.network, layer=layer)

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        return network_logits(self.network, batch)

    def _read_layout(self) -> T5Layout:
        config, dtype = self._files.config, self._settings.dtype
        return T5Layout(config, self._checkpoint, dtype, self.label_tokens)

    def _body_from(self, layer: int) -> t5.T5Body:
        layout, load = self.layout, self._checkpoint.load
        start = load(layout.words())[layout.start_token]
        blocks = load(layout.blocks(range(layer, self.depth)))
        return t5.T5Body(blocks, load(layout.decoder()), start)

    def _position_limit(self) -> float:
        return math.inf  # Positions are relative.
