"""Searches the whole vocabulary for the words that would force a class.

A free vector takes the place of one word in some texts, and gradient steps move it toward the
class. The words nearest to where it ends are the suspects. One gradient alone points too roughly.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import inverse_length
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.forward import class_logits
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.tokenizing.tokens import Tokens

STEPS = 12
_RATE = 0.3  # In deviations of the embeddings.
_PLACEHOLDER = "the"
_RANKED = 1000


def forcing_words(network: Network, texts: Sequence[tuple[str, str]], label: int) -> list[str]:
    """Returns whole words of the vocabulary, the likeliest first.

    Each text comes in two parts, between which the free word stands.
    """
    inputs: Any = network.prepare([f"{start} {_PLACEHOLDER} {end}" for start, end in texts])
    length = padded_length(int(inputs.lengths.max()))
    slots = np.zeros((len(texts), length), bool)
    for row, (start, _) in enumerate(texts):
        ends = inputs.offsets(row)[:, 1]
        slots[row, : len(ends)] = ends == len(start) + 1 + len(_PLACEHOLDER)
    batch = inputs.batch(np.arange(len(texts)), length)
    ids = np.asarray(_nearest(network.body, network.psi(LAST_LAYER), batch, slots, label))
    # After another word, a piece that only continues a word leaves no space.
    backend = network.tokenizer.backend  # type: ignore[attr-defined]
    first = backend.encode(_PLACEHOLDER, add_special_tokens=False).ids
    known = ids[ids < backend.get_vocab_size()].tolist()
    spelled = (text.split() for text in backend.decode_batch([[*first, i] for i in known]))
    return [words[1] for words in spelled if len(words) == 2]


@quick_jit
def _nearest(
    body: Body, head: Head, batch: Tokens, slots: Bool[Array, "B P"], label: Int[Array, ""]
) -> Int[Array, " n"]:
    table = body.words.astype(jnp.float32)
    mean, own = table.mean(axis=0), table[batch.ids]
    centred = table - mean
    adam = optax.adam(_RATE * centred.std())

    def loss(vector: Float[Array, " D"]) -> Float[Array, ""]:
        change = slots[..., None] * (mean + vector - own)
        logits = class_logits(head, body.traced(batch, change, 0)[0])
        rivals = jax.nn.logsumexp(logits, axis=1, where=jnp.arange(logits.shape[1]) != label)
        return jax.nn.softplus((0 if head.output.has_level else rivals) - logits[:, label]).mean()

    def step(_: int, state: tuple[Any, Any]) -> tuple[Any, Any]:
        update, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return state[0] + update, moments

    start = jnp.zeros_like(mean)
    vector, _ = jax.lax.fori_loop(0, STEPS, step, (start, adam.init(start)))
    cosines = centred @ vector * inverse_length(centred)[:, 0]
    return jax.lax.top_k(cosines, min(_RANKED, len(table)))[1]
