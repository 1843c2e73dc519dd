"""Word scores from inside a Flax network: its gradients, and its attention."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.explain.phrases.masking import MaskedText
from hiconcept_jax.explain.phrases.perturbation import Scores
from hiconcept_jax.explain.settings import PhraseSettings
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import attention_scores

_POSITIONS_AT_ONCE = 640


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
        return text.per_word(_last_attention(text.body, text.tokens))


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
            _slopes(text.body, text.head, tokens, moving, text.pad_id, text.target, group)
            for group in groups
        ]
    return text.per_word(np.pad(np.sum(parts, axis=0), (0, full - length)) / len(points))


@quick_jit
def _slopes(
    body: Body,
    head: Head,
    tokens: Tokens,
    moving: Bool[Array, " P"],
    pad_id: int,
    target: int,
    points: Float[Array, " S"],
) -> Float[Array, " P"]:
    """Each token's derivative along its own way from the pad token, summed over `points`."""
    table = body.words
    way = (table[tokens.ids].astype(jnp.float32) - table[pad_id]) * moving[:, None]
    mask = jnp.broadcast_to(tokens.mask, (len(points), len(moving)))

    def total(shifts: Float[Array, " P"]) -> Float[Array, ""]:
        change = (points[:, None] - 1 + shifts)[..., None] * way
        logits = head(*one_position(body.pool(body.embed(tokens, change)[0], mask)))
        return head.output.probabilities(logits)[:, target].sum()

    return jax.grad(total)(jnp.zeros(len(moving)))


@quick_jit
def _last_attention(body: Body, tokens: Tokens) -> Float[Array, " P"]:
    stack, seen = body.stack(tokens), []

    def attend(queries: Array, keys: Array, values: Array, mask: Array, bias: Any = None) -> Array:
        seen.append(jax.nn.softmax(attention_scores(queries, keys, mask, bias)))
        return seen[0] @ values

    stack.block(jnp.array(stack.depth - 1), stack.run()[1][-1], attend)
    # A cached prompt prefix comes first among the keys.
    return stack.read @ seen[0][0].mean(axis=0)[:, -len(stack.read) :]
