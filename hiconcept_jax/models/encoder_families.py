"""How each BERT-like family names its config fields and weights, and the layout that follows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.encoder import Block, Blocks, Embeddings, Encoder, Pooler
from hiconcept_jax.models.layers import ACTIVATIONS, LayerNorm
from hiconcept_jax.models.weights import stack, stored, stored_linear

# Buffers and pre-training heads that classification never reads.
UNUSED_WEIGHTS = (
    r"\.(position_ids|token_type_ids)$|^(cls|lm_head|roberta\.pooler)\."
    r"|^vocab_(transform|layer_norm|projector)\."
)


@dataclasses.dataclass(frozen=True)
class EncoderFamily:
    body: str
    block: str
    block_parts: Mapping[str, str]  # Block's field names to transformers'.
    pooler: str
    pooler_activation: str
    classifier: str
    defaults: Mapping[str, Any]  # transformers' own, under BERT's field names.
    renamed_fields: Mapping[str, str] = dataclasses.field(default_factory=dict)
    fixed_fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    counts_from_pad: bool = False


BERT = EncoderFamily(
    body="bert",
    block="encoder.layer",
    block_parts={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "merge": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    pooler="bert.pooler.dense",
    pooler_activation="tanh",
    classifier="classifier",
    defaults={
        "vocab_size": 30522,
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "pad_token_id": 0,
    },
)
ROBERTA = dataclasses.replace(
    BERT,
    body="roberta",
    pooler="classifier.dense",
    classifier="classifier.out_proj",
    defaults={**BERT.defaults, "vocab_size": 50265, "pad_token_id": 1},
    counts_from_pad=True,
)
DISTILBERT = EncoderFamily(
    body="distilbert",
    block="transformer.layer",
    block_parts={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "merge": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    pooler="pre_classifier",
    pooler_activation="relu",
    classifier="classifier",
    defaults={**BERT.defaults, "num_hidden_layers": 6},
    renamed_fields={
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "hidden_act": "activation",
    },
    fixed_fields={"type_vocab_size": 0, "layer_norm_eps": 1e-12},
)


class EncoderLayout:
    """Builds networks that hold a `Stored` in the place of each array."""

    def __init__(
        self, family: EncoderFamily, config: Mapping[str, Any], logit_count: int, dtype: str
    ) -> None:
        self._family, self._logit_count, self._dtype = family, logit_count, dtype
        self._fields = fields = {
            name: config.get(family.renamed_fields.get(name, name), default)
            for name, default in family.defaults.items()
        } | dict(family.fixed_fields)
        require_choice("activation in config.json", fields["hidden_act"], ACTIVATIONS)
        self.width: int = fields["hidden_size"]
        self.depth: int = fields["num_hidden_layers"]
        self.vocabulary_size: int = fields["vocab_size"]
        self.segment_count: int = fields["type_vocab_size"]
        self._pad_position = fields["pad_token_id"] if family.counts_from_pad else None
        reserved = 0 if self._pad_position is None else self._pad_position + 1
        self.max_length: int = fields["max_position_embeddings"] - reserved
        require(
            self.depth > 0 and self.width % fields["num_attention_heads"] == 0,
            "config.json must give one block or more, and a width that its attention heads "
            "divide. Use the config that was saved with the weights.",
        )

    def network(self) -> Encoder:
        blocks = self.blocks(range(self.depth))
        return Encoder(self._embeddings(), blocks, self.pooler(), self.classifier())

    def blocks(self, numbers: range) -> Blocks:
        family, fields = self._family, self._fields
        width, hidden = self.width, fields["intermediate_size"]

        def name(part: str) -> str:
            return f"{family.body}.{family.block}.{{}}.{family.block_parts[part]}"

        def linear(part: str, inputs: int = width, outputs: int = width) -> Affine:
            return stored_linear(name(part), inputs, outputs, self._dtype, bias=True)

        block = Block(
            query=linear("query"),
            key=linear("key"),
            value=linear("value"),
            merge=linear("merge"),
            attention_norm=self._norm(name("attention_norm")),
            expand=linear("expand", outputs=hidden),
            contract=linear("contract", inputs=hidden),
            output_norm=self._norm(name("output_norm")),
            heads=fields["num_attention_heads"],
            activation=fields["hidden_act"],
        )
        return Blocks(stack(block, numbers))

    def pooler(self) -> Pooler:
        dense = stored_linear(self._family.pooler, self.width, self.width, "float32", bias=True)
        return Pooler(dense, self._family.pooler_activation)

    def classifier(self) -> Affine:
        return stored_linear(
            self._family.classifier, self.width, self._logit_count, "float32", bias=True
        )

    def _embeddings(self) -> Embeddings:
        prefix = f"{self._family.body}.embeddings"

        def table(name: str, rows: int) -> Any:
            return stored(f"{prefix}.{name}_embeddings.weight", (rows, self.width))

        return Embeddings(
            words=table("word", self.vocabulary_size),
            positions=table("position", self._fields["max_position_embeddings"]),
            segments=table("token_type", self.segment_count) if self.segment_count else None,
            norm=self._norm(f"{prefix}.LayerNorm"),
            pad_position=self._pad_position,
        )

    def _norm(self, name: str) -> LayerNorm:
        scale, bias = (stored(f"{name}.{part}", (self.width,)) for part in ("weight", "bias"))
        return LayerNorm(scale, bias, self._fields["layer_norm_eps"])
