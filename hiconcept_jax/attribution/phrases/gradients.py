"""Word scores from inside a Flax network: its gradients, and its attention."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hiconcept_jax.attribution.phrases.masking import MaskedText
from hiconcept_jax.attribution.phrases.perturbation import Scores
from hiconcept_jax.attribution.phrases.settings import PhraseSettings
from hiconcept_jax.attribution.stacks import STACKS
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.models.encoder import Encoder, Mask, States
from hiconcept_jax.models.layers import attention_scores
from hiconcept_jax.models.llama import Llama
from hiconcept_jax.models.lstm import LSTM
from hiconcept_jax.models.t5 import T5
from hiconcept_jax.models.text_cnn import TextCNN
from hiconcept_jax.models.tokens import Tokens
from hiconcept_jax.models.transformer import Transformer

_POSITIONS_AT_ONCE = 640


def _encoder(network: Encoder, tokens: Tokens, change: States, mask: Mask) -> Array:
    summed = dataclasses.replace(network.embeddings, norm=lambda x: x)(tokens)  # type: ignore[arg-type]
    states = network.embeddings.norm(summed + change)
    return network.pooler(network.blocks.first_token(states, mask))


def _transformer(network: Transformer, tokens: Tokens, change: States, mask: Mask) -> Array:
    return network.pool(network.states(tokens, 0)[0] + change * change.shape[-1] ** 0.5, mask, 0)


def _plain(network: LSTM | TextCNN, tokens: Tokens, change: States, mask: Mask) -> Array:
    return network.pool(network.words[tokens.ids] + change, mask, 0)


def _llama(network: Llama, tokens: Tokens, change: States, mask: Mask) -> Array:
    return network.body(network.words[tokens.ids] + change, mask)


def _t5(network: T5, tokens: Tokens, change: States, mask: Mask) -> Array:
    states = network.blocks(network.words[tokens.ids] + change, mask)
    return network.decoder(network.words[network.start_token], states, mask)


# The pooled vectors of one text, under each of a batch of changes to its word embeddings.
POOL_CHANGED: dict[type, Callable[..., Array]] = {
    Encoder: _encoder,
    Transformer: _transformer,
    LSTM: _plain,
    TextCNN: _plain,
    Llama: _llama,
    T5: _t5,
}
ATTENDING = (Encoder, Transformer, Llama)  # T5 is read through its decoder, not a last block.


def gradient(text: MaskedText) -> Scores:
    """The predicted probability's gradient times each word's embedding less the pad token's."""
    return _along_path(text, np.ones(1))


def integrated_gradients(text: MaskedText, steps: int = PhraseSettings.steps) -> Scores:
    """From pad tokens in all words' places to the text, by the midpoint rule."""
    return _along_path(text, (np.arange(steps) + 0.5) / steps)


def attention(text: MaskedText) -> Scores:
    """What the pooled positions pay to each word in the last block; a mean over heads."""
    text.calls += 1
    with full_precision():
        return text.per_word(_last_attention(text.network, text.tokens))


def _along_path(text: MaskedText, points: Float[np.ndarray, " S"]) -> Scores:
    text.calls += len(points)
    full, real = text.tokens.ids.shape[1], int(text.tokens.mask.sum())
    length = full if real > 32 else -(-real // 8) * 8
    tokens = Tokens(*(array[:, :length] for array in text.tokens))
    moving = text.owners[:, :length].any(axis=0)
    groups = np.array_split(
        points, min(len(points), -(-len(points) * length // _POSITIONS_AT_ONCE))
    )
    with full_precision():
        parts = [
            _slopes(text.network, text.head, tokens, moving, text.pad_id, text.target, group)
            for group in groups
        ]
    return text.per_word(np.pad(np.sum(parts, axis=0), (0, full - length)) / len(points))


@jax.jit
def _slopes(
    network: Any,
    head: Head,
    tokens: Tokens,
    moving: Bool[Array, " P"],
    pad_id: int,
    target: int,
    points: Float[Array, " S"],
) -> Float[Array, " P"]:
    """Each token's derivative along its own way from the pad token, summed over `points`."""
    table = getattr(network, "embeddings", network).words
    way = (table[tokens.ids].astype(jnp.float32) - table[pad_id]) * moving[:, None]
    mask = jnp.broadcast_to(tokens.mask, (len(points), len(moving)))

    def total(shifts: Float[Array, " P"]) -> Float[Array, ""]:
        change = (points[:, None] - 1 + shifts)[..., None] * way
        pooled = POOL_CHANGED[type(network)](network, tokens, change, mask)
        logits = head(pooled[:, None], jnp.ones((len(points), 1), bool))
        return head.output.probabilities(logits)[:, target].sum()

    return jax.grad(total)(jnp.zeros(len(moving)))


@jax.jit
def _last_attention(network: Any, tokens: Tokens) -> Float[Array, " P"]:
    stack, seen = STACKS[type(network)](network, tokens), []

    def attend(queries: Array, keys: Array, values: Array, mask: Array, bias: Any = None) -> Array:
        seen.append(jax.nn.softmax(attention_scores(queries, keys, mask, bias)))
        return seen[0] @ values

    stack.block(jnp.array(stack.depth - 1), stack.run()[1][-1], attend)
    # A cached prompt prefix comes first among the keys.
    return stack.read @ seen[0][0].mean(axis=0)[:, -len(stack.read) :]
