"""BERT, DistilBERT, RoBERTa and XLM-RoBERTa: one encoder, under different names."""

import dataclasses
from collections.abc import Callable, Container, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.networks.body import Body, Stack
from hiconcept_jax.networks.families.layout import Layout
from hiconcept_jax.networks.linearizing import activate, held
from hiconcept_jax.networks.loading.weights import stack, stored, stored_linear
from hiconcept_jax.networks.tokenizing.packing import PackedTokens
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import (
    ACTIVATIONS,
    MASKED,
    Attend,
    LayerNorm,
    Mask,
    States,
    attend_to,
    pick,
    project,
    run_blocks,
)


@nnx.dataclass
class Embeddings(nnx.Module):
    words: Float[Array, "V D"] = nnx.data()
    positions: Float[Array, "M D"] = nnx.data()
    segments: Float[Array, "S D"] | None = nnx.data()
    norm: LayerNorm = nnx.data()
    # RoBERTa gives its pad token this position, and counts the other tokens from the next.
    pad_position: int | None = nnx.static()

    def __call__(
        self, tokens: Tokens, change: States | float = 0.0, starts: Int[Array, "B P"] | None = None
    ) -> States:
        """Returns layer 0. `starts` is for rows that hold several texts."""
        x = self.words[tokens.ids] + change
        if self.segments is not None:
            x += self.segments[tokens.segments]
        numbers = self._number(tokens, starts)
        # Only padding can lie beyond the table.
        return self.norm(x + jnp.take(self.positions, numbers, axis=0, mode="clip"))

    def _number(self, tokens: Tokens, starts: Int[Array, "B P"] | None) -> Array:
        if self.pad_position is None:
            return jnp.arange(tokens.ids.shape[-1]) - (0 if starts is None else starts)
        # A hole in the mask keeps its position; a "<pad>" written in the text takes none.
        counted = (tokens.ids != self.pad_position) | ~tokens.mask
        numbers = jnp.cumsum(counted, axis=-1)
        if starts is not None:
            numbers -= jnp.take_along_axis(numbers - counted, starts, axis=-1)
        return numbers * counted + self.pad_position


@nnx.dataclass
class Block(nnx.Module):
    query: Affine = nnx.data()
    key: Affine = nnx.data()
    value: Affine = nnx.data()
    merge: Affine = nnx.data()
    attention_norm: LayerNorm = nnx.data()
    expand: Affine = nnx.data()
    contract: Affine = nnx.data()
    output_norm: LayerNorm = nnx.data()
    heads: int = nnx.static()
    activation: str = nnx.static()

    def __call__(self, states: States, mask: Mask, attend: Attend = attend_to) -> States:
        x = states.reshape(-1, states.shape[-1])
        queries, keys, values = (
            project(layer, x).reshape(*mask.shape, self.heads, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        context = attend(queries, keys, values, mask).swapaxes(1, 2).reshape(x.shape)
        return self._finish(x, context).reshape(states.shape)

    def few_tokens(
        self, chosen: Float[Array, "B S D"], states: States, visible: Bool[Array, "B S P"]
    ) -> Float[Array, "B*S D"]:
        """The output for a few of the `states`, without forming any token's key or value.

        With few queries q it is cheaper to regroup: q·(xK) = (Kq)·x, and Σp(xV) = (Σpx)V. The
        keys' bias shifts all scores alike, so the softmax drops it.
        """
        x = chosen.reshape(-1, chosen.shape[-1])
        by_head = (x.shape[1], self.heads, -1)
        query = project(self.query, x).reshape(*chosen.shape[:2], self.heads, -1)
        query *= query.shape[-1] ** -0.5
        probe = jnp.einsum("bshe,dhe->bshd", query, self.key.weight.reshape(by_head))
        scores = jnp.einsum("bshd,bpd->bshp", probe, states)
        weights = jax.nn.softmax(jnp.where(visible[:, :, None], held(scores), MASKED))
        mixed = jnp.einsum("bshp,bpd->bshd", weights, states)
        context = jnp.einsum("bshd,dhe->bshe", mixed, self.value.weight.reshape(by_head))
        bias = 0 if self.value.bias is None else self.value.bias
        return self._finish(x, context.reshape(x.shape) + bias)

    def _finish(self, x: Float[Array, "N D"], context: Float[Array, "N D"]) -> Float[Array, "N D"]:
        x = self.attention_norm(x + project(self.merge, context))
        hidden = activate(ACTIVATIONS[self.activation], project(self.expand, x))
        return self.output_norm(x + project(self.contract, hidden))


@nnx.dataclass
class Blocks(nnx.Module):
    """Consecutive blocks, stacked along every array's first axis so that one is compiled."""

    stacked: Block = nnx.data()

    def __len__(self) -> int:
        return len(self.stacked.query.weight)

    def at(self, index: int | Array) -> Block:
        return pick(self.stacked, index)

    def __call__(
        self, states: States, mask: Mask, start: int, stop: int, attend: Attend = attend_to
    ) -> States:
        return run_blocks(lambda n, x: self.at(n)(x, mask, attend), states, start, stop)

    def packed(self, states: States, packed: PackedTokens, start: int, stop: int) -> States:
        """As a call, where a token attends to those of its own text alone."""
        mask, starts = jnp.asarray(packed.tokens.mask), packed.starts[:, None]
        apart = jnp.where(starts == starts.swapaxes(1, 2), 0, MASKED)[:, None]
        return self(states, mask, start, stop, lambda *arrays: attend_to(*arrays, apart))  # type: ignore[call-arg]

    def first_tokens(
        self, states: States, packed: PackedTokens, layer: int
    ) -> Float[Array, "B*S D"]:
        """Takes a layer's states to the last state of each text's first token."""
        last, firsts = len(self) - 1, packed.firsts[..., None]
        states = self.packed(states, packed, layer, last)
        chosen = jnp.take_along_axis(states, firsts, axis=1)
        visible = packed.tokens.mask[:, None] & (packed.starts[:, None] == firsts)
        return self.at(last).few_tokens(chosen, states, visible)


@nnx.dataclass
class Pooler(nnx.Module):
    """From the first token's last state to the vector that feeds the last linear layer."""

    dense: Affine = nnx.data()
    activation: str = nnx.static()

    def __call__(self, first: Float[Array, "B D"]) -> Float[Array, "B D"]:
        return activate(ACTIVATIONS[self.activation], self.dense(first))


@nnx.dataclass
class Encoder(Body):
    embeddings: Embeddings = nnx.data()
    blocks: Blocks = nnx.data()
    pooler: Pooler = nnx.data()

    abilities = Body.abilities | {Ability.ATTENTION, Ability.LAST_ATTENTION, Ability.ENCODER_BLOCKS}
    embeds_positions = reads_packed = True

    @property
    def words(self) -> Float[Array, "V D"]:  # type: ignore[override]
        return self.embeddings.words

    def embed(self, batch: Tokens, change: States | float = 0.0) -> tuple[States, Mask]:
        return self.embeddings(batch, change), jnp.asarray(batch.mask)

    def advance(self, states: States, mask: Mask, start: int, stop: int) -> States:
        return self.blocks(states, mask, start, stop)

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B D"]:
        last = len(self.blocks) - 1
        states = self.blocks(states, mask, layer, last)
        return self.pooler(self.blocks.at(last).few_tokens(states[:, :1], states, mask[:, None]))

    def pooled(self, batch: Tokens | PackedTokens) -> Float[Array, "B D"]:
        return self.traced(batch, 0.0, 0)[0]

    def traced(
        self, batch: Tokens | PackedTokens, change: States | float, layer: int
    ) -> tuple[Array, States]:
        if isinstance(batch, Tokens):
            return super().traced(batch, change, layer)
        states = self.embeddings(batch.tokens, change, jnp.asarray(batch.starts))
        states = self.blocks.packed(states, batch, 0, layer)
        return self.pooler(self.blocks.first_tokens(states, batch, layer)), states

    def pooled_in_full(self, batch: Tokens) -> Float[Array, "B D"]:
        return self.pooler(self.states(batch, len(self.blocks))[0][:, 0])

    def stack(self, tokens: Tokens) -> Stack:
        embedded, mask = self.embed(tokens)
        return Stack(
            embedded=embedded,
            depth=len(self.blocks),
            block=lambda n, states, attend: self.blocks.at(n)(states, mask, attend),
            pool=lambda states, _: self.pooler(states[:, 0]),
            read=jax.nn.one_hot(0, mask.shape[1]),
        )


@nnx.dataclass
class EncoderNetwork(Encoder):
    """An encoder with its head, as `finetune` trains it."""

    classifier: Affine = nnx.data()

    def __call__(
        self, batch: Tokens | PackedTokens, dropout: Callable[[States], States]
    ) -> Float[Array, "B L"]:
        if isinstance(batch, PackedTokens):
            states = dropout(self.embeddings(batch.tokens, starts=jnp.asarray(batch.starts)))
            return self.classifier(self.pooler(self.blocks.first_tokens(states, batch, 0)))
        states, mask = self.embed(batch)
        return self.classifier(self.pool(dropout(states), mask))


class BertLayout(Layout):
    """Its relatives differ only in how they name their config fields and weights."""

    class_prefix = "Bert"
    classifies = trains = True
    defaults: ClassVar = {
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
    }
    renamed_fields: ClassVar[Mapping[str, str]] = {}  # From BERT's names to its own.
    body_name, block_name, classifier_name = "bert", "encoder.layer", "classifier"
    pooler_name, pooler_activation = "bert.pooler.dense", "tanh"
    block_parts: ClassVar = {  # Block's field names to transformers'.
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "merge": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    }
    counts_from_pad = False
    # Buffers and pre-training heads that classification never reads.
    unused_weights = (
        r"\.(position_ids|token_type_ids)$|^(cls|lm_head|roberta\.pooler)\."
        r"|^vocab_(transform|layer_norm|projector)\."
    )

    def __init__(self, config: Mapping[str, Any], saved: Container[str], dtype: str) -> None:
        own = {name: self.renamed_fields.get(name, name) for name in self.defaults}
        super().__init__({n: config[key] for n, key in own.items() if key in config}, saved, dtype)
        fields = self._fields
        require_choice("activation in config.json", fields["hidden_act"], ACTIVATIONS)
        self.width = fields["hidden_size"]
        self.depth = fields["num_hidden_layers"]
        self.segment_count = fields["type_vocab_size"]
        self._pad_position = fields["pad_token_id"] if self.counts_from_pad else None
        reserved = 0 if self._pad_position is None else self._pad_position + 1
        self.max_length = fields["max_position_embeddings"] - reserved
        require(
            self.depth > 0 and self.width % fields["num_attention_heads"] == 0,
            "config.json must give one block or more, and a width that its attention heads "
            "divide. Use the config that was saved with the weights.",
        )

    def body(self) -> Encoder:
        dense = stored_linear(self.pooler_name, self.width, self.width, "float32", bias=True)
        return Encoder(self._embeddings(), self._blocks(), Pooler(dense, self.pooler_activation))

    def trainable(self, head: Affine) -> EncoderNetwork:
        body = self.body()
        return EncoderNetwork(body.embeddings, body.blocks, body.pooler, head)

    def as_saved(self, layout: Any) -> Any:
        """Returns the layout under the names of a bare body, if the checkpoint is one."""
        if layout.embeddings.words.name in self._saved:
            return layout
        prefix = f"{self.body_name}."
        return jax.tree.map(
            lambda leaf: dataclasses.replace(leaf, name=leaf.name.removeprefix(prefix)), layout
        )

    def _blocks(self) -> Blocks:
        fields, width, hidden = self._fields, self.width, self._fields["intermediate_size"]

        def name(part: str) -> str:
            return f"{self.body_name}.{self.block_name}.{{}}.{self.block_parts[part]}"

        def linear(part: str, inputs: int = width, outputs: int = width) -> Affine:
            return self._linear(name(part), inputs, outputs, bias=True)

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
        return Blocks(stack(block, self.depth))

    def classifier(self, logit_count: int) -> Affine:
        return stored_linear(self.classifier_name, self.width, logit_count, "float32", bias=True)

    def _embeddings(self) -> Embeddings:
        prefix = f"{self.body_name}.embeddings"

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


class RobertaLayout(BertLayout):
    class_prefix = "Roberta"
    defaults = BertLayout.defaults | {"vocab_size": 50265, "pad_token_id": 1}
    body_name, pooler_name, classifier_name = "roberta", "classifier.dense", "classifier.out_proj"
    counts_from_pad = True


class XLMRobertaLayout(RobertaLayout):
    class_prefix = "XLMRoberta"


class DistilBertLayout(BertLayout):
    class_prefix = "DistilBert"
    defaults = BertLayout.defaults | {"num_hidden_layers": 6}
    fixed: ClassVar = {"type_vocab_size": 0, "layer_norm_eps": 1e-12}
    renamed_fields: ClassVar = {
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "hidden_act": "activation",
    }
    body_name, block_name = "distilbert", "transformer.layer"
    pooler_name, pooler_activation = "pre_classifier", "relu"
    block_parts: ClassVar = {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "merge": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    }
