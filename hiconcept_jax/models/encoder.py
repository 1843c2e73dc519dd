"""The encoder that BERT, DistilBERT, RoBERTa and XLM-RoBERTa share: embed, blocks, head."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models import layers
from hiconcept_jax.models.layers import ACTIVATIONS, Attend, LayerNorm, project
from hiconcept_jax.models.packing import PackedTokens
from hiconcept_jax.models.tokens import Tokens

States = Float[Array, "B P D"]
Mask = Bool[Array, "B P"]


@nnx.dataclass
class Embeddings(nnx.Module):
    words: Float[Array, "V D"] = nnx.data()
    positions: Float[Array, "M D"] = nnx.data()
    segments: Float[Array, "S D"] | None = nnx.data()
    norm: LayerNorm = nnx.data()
    # RoBERTa gives its pad token this position, and counts the other tokens from the next.
    pad_position: int | None = nnx.static()

    def __call__(self, tokens: Tokens, starts: Int[Array, "B P"] | None = None) -> States:
        """`starts` is for rows that hold several texts."""
        x = self.words[tokens.ids]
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

    def __call__(self, states: States, mask: Mask, attend: Attend = layers.attend) -> States:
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
        weights = jax.nn.softmax(jnp.where(visible[:, :, None], scores, layers.MASKED))
        mixed = jnp.einsum("bshp,bpd->bshd", weights, states)
        context = jnp.einsum("bshd,dhe->bshe", mixed, self.value.weight.reshape(by_head))
        bias = 0 if self.value.bias is None else self.value.bias
        return self._finish(x, context.reshape(x.shape) + bias)

    def _finish(self, x: Float[Array, "N D"], context: Float[Array, "N D"]) -> Float[Array, "N D"]:
        x = self.attention_norm(x + project(self.merge, context))
        hidden = ACTIVATIONS[self.activation](project(self.expand, x))
        return self.output_norm(x + project(self.contract, hidden))


@nnx.dataclass
class Blocks(nnx.Module):
    """Consecutive blocks, stacked along every array's first axis so that one is compiled."""

    stacked: Block = nnx.data()

    def __len__(self) -> int:
        return len(self.stacked.query.weight)

    def at(self, index: int | Array) -> Block:
        return layers.pick(self.stacked, index)

    def __call__(
        self, states: States, mask: Mask, count: int | None = None, attend: Attend = layers.attend
    ) -> States:
        """Runs the first `count` blocks, or all. Indexing in the loop spares a copy of them."""
        count = len(self) if count is None else count
        if count == 0:
            return states
        return jax.lax.fori_loop(0, count, lambda n, x: self.at(n)(x, mask, attend), states)

    def first_token(self, states: States, mask: Mask) -> Float[Array, "B D"]:
        last = len(self) - 1
        states = self(states, mask, last)
        return self.at(last).few_tokens(states[:, :1], states, mask[:, None])

    def first_tokens(self, states: States, packed: PackedTokens) -> Float[Array, "B*S D"]:
        """Of each text in each row. A token attends to those of its own text alone."""
        mask, starts = jnp.asarray(packed.tokens.mask), packed.starts[:, None]
        apart = jnp.where(starts == starts.swapaxes(1, 2), 0, layers.MASKED)[:, None]
        last, firsts = len(self) - 1, packed.firsts[..., None]
        states = self(states, mask, last, lambda *arrays: layers.attend(*arrays, apart))  # type: ignore[call-arg]
        chosen = jnp.take_along_axis(states, firsts, axis=1)
        return self.at(last).few_tokens(chosen, states, mask[:, None] & (starts == firsts))


@nnx.dataclass
class Pooler(nnx.Module):
    """From the first token's last state to the vector that feeds the last linear layer."""

    dense: Affine = nnx.data()
    activation: str = nnx.static()

    def __call__(self, first: Float[Array, "B D"]) -> Float[Array, "B D"]:
        return ACTIVATIONS[self.activation](self.dense(first))


@nnx.dataclass
class Encoder(nnx.Module):
    embeddings: Embeddings = nnx.data()
    blocks: Blocks = nnx.data()
    pooler: Pooler = nnx.data()
    classifier: Affine = nnx.data()

    def __call__(self, tokens: Tokens) -> Float[Array, "B L"]:
        return self.classifier(self.pooler(self.states(tokens)[:, 0]))

    def states(self, tokens: Tokens, count: int | None = None) -> States:
        """Token states after `count` blocks, or after all."""
        return self.blocks(self.embeddings(tokens), jnp.asarray(tokens.mask), count)

    def pooled(self, tokens: Tokens) -> Float[Array, "B D"]:
        states = self.embeddings(tokens)
        return self.pooler(self.blocks.first_token(states, jnp.asarray(tokens.mask)))

    def pooled_packed(self, packed: PackedTokens) -> Float[Array, "B*S D"]:
        states = self.embeddings(packed.tokens, jnp.asarray(packed.starts))
        return self.pooler(self.blocks.first_tokens(states, packed))


@nnx.dataclass
class EncoderHead(Head):
    """ψ at a token-level split: the remaining blocks, then the head."""

    blocks: Blocks = nnx.data()
    pooler: Pooler = nnx.data()
    classifier: Affine = nnx.data()
    output: Output = nnx.static()

    def __call__(self, values: States, mask: Mask) -> Float[Array, "B L"]:
        states = jnp.where(mask[..., None], values, 0).astype(jnp.float32)
        return self.classifier(self.pooler(self.blocks.first_token(states, mask)))
