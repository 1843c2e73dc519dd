"""The decoder that Llama, Mistral and Qwen2 share, run after a cached prompt prefix."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from hiconcept_jax.models import layers
from hiconcept_jax.models.encoder import Mask, States
from hiconcept_jax.models.layers import Attend, Attention, FeedForward, RMSNorm
from hiconcept_jax.models.tokens import Tokens
from hiconcept_jax.models.vocabulary import VocabularyHead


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

    def __call__(
        self,
        states: States,
        mask: Mask,
        prefix: Prefix | None = None,
        attend: Attend = layers.attend,
    ) -> States:
        return self._at(states, jnp.arange(states.shape[1])[None], states, mask, prefix, attend)

    def last_token(self, states: States, mask: Mask, prefix: Prefix | None) -> Float[Array, "B D"]:
        """The output at each row's last real position alone."""
        last = last_position(mask)[:, None]
        asking = jnp.take_along_axis(states, last[..., None], axis=1)
        return self._at(asking, last, states, mask, prefix, layers.attend)[:, 0]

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
        visible = jnp.arange(mask.shape[1]) <= positions[:, None, :, None]
        context = attend(queries, keys, values, mask, jnp.where(visible, 0, layers.MASKED))
        return self.feed_forward(asking + own.merged(context))

    def _rotate(
        self, x: Float[Array, "B H P E"], positions: Int[Array, "#B P"]
    ) -> Float[Array, "B H P E"]:
        angles = positions[:, None, :, None] * jnp.array(self.frequencies, jnp.float32)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@nnx.dataclass
class LlamaBody(nnx.Module):
    """From token states to the vector that feeds lm_head."""

    stacked: Block = nnx.data()
    norm: RMSNorm = nnx.data()
    prefix: Prefix | None = nnx.data(default=None)

    def __call__(self, states: States, mask: Mask) -> Float[Array, "B D"]:
        last = layers.stack_size(self.stacked) - 1
        block, prefix = layers.pick((self.stacked, self.prefix), last)
        return self.norm(block.last_token(self.run(states, mask, last), mask, prefix))

    def run(self, states: States, mask: Mask, count: int | None = None) -> States:
        """Runs the first `count` blocks, or all."""

        def step(index: Array, x: States) -> States:
            block, prefix = layers.pick((self.stacked, self.prefix), index)
            return block(x, mask, prefix)

        count = layers.stack_size(self.stacked) if count is None else count
        return jax.lax.fori_loop(0, count, step, states)


@nnx.dataclass
class Llama(nnx.Module):
    """It reads whole prompts, or what follows the prefix if its body holds one."""

    words: Float[Array, "V D"] = nnx.data()
    body: LlamaBody = nnx.data()
    unembedding: Float[Array, "V D"] | None = nnx.data()  # None: tied to `words`.
    labels: tuple[int, ...] = nnx.static()

    def __call__(self, tokens: Tokens) -> Float[Array, "B L"]:
        states = self.states(tokens)
        last = states[jnp.arange(len(states)), last_position(jnp.asarray(tokens.mask))]
        weight = self.words if self.unembedding is None else self.unembedding
        return VocabularyHead(weight, self.labels).logits(self.body.norm(last))

    def embed(self, ids: Int[Array, "B P"]) -> States:
        return self.words[ids].astype(jnp.float32)

    def states(self, tokens: Tokens, count: int | None = None) -> States:
        """Token states after `count` blocks, or after all."""
        return self.body.run(self.embed(jnp.asarray(tokens.ids)), jnp.asarray(tokens.mask), count)

    def pooled(self, tokens: Tokens) -> Float[Array, "B D"]:
        return self.body(self.embed(jnp.asarray(tokens.ids)), jnp.asarray(tokens.mask))


@jax.jit
def read_prefix(network: Llama, ids: Int[Array, " S"]) -> Prefix:
    def step(states: States, block: Block) -> tuple[States, Prefix]:
        keys, values = block.keys_and_values(states)
        return block(states, jnp.ones((1, len(ids)), bool)), Prefix(keys[0], values[0])

    return jax.lax.scan(step, network.embed(ids[None]), network.body.stacked)[1]


def last_position(mask: Mask) -> Int[Array, " B"]:
    return jnp.max(mask * jnp.arange(mask.shape[1]), axis=1)  # The mask may have holes.


def _prepend(shared: Float[Array, "G S E"], own: Float[Array, "B G P E"]) -> Array:
    return jnp.concatenate([jnp.broadcast_to(shared, (len(own), *shared.shape)), own], axis=2)
