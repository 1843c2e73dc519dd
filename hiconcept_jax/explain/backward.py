"""Relevance from one forward and one backward pass through a network."""

import functools
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.explain.relevance import (
    WordRelevance,
    asked_classes,
    leading_classes,
    margins_between,
)
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import padded_steps
from hiconcept_jax.networks.forward import class_logits, head_outputs, require_finite, shard_of
from hiconcept_jax.networks.network import Batch, Trace, network_of
from hiconcept_jax.networks.store import Shard
from hiconcept_jax.text.words import overlaps, split_words


def traced_relevance(
    classifier: Classifier,
    texts: Sequence[str],
    layer: int,
    classes: tuple[int, int],
    watch: Callable[[int, Shard], None],
) -> list[WordRelevance]:
    """Does what `word_relevance` promises. A text whose gradients can't be trusted scores NaN."""
    network = network_of(classifier, Ability.TOKENS, "Relevance")
    inputs, head, found = network.prepare(texts), network.psi(LAST_LAYER), {}
    objective = Partial(_margin, head, network.hurdles, np.array(classes, np.int32))

    def compute(batch: Batch) -> Trace:
        with full_precision():
            return network.trace(batch, layer, objective)

    plan = functools.partial(
        padded_steps, inputs.batch, inputs.lengths, shape_cost=network.shape_cost
    )
    for rows, (vectors, states, parts) in network.batches.run(
        "relevance", np.arange(len(texts)), plan, compute
    ):
        logits, probabilities = head_outputs(head, vectors)
        logits = logits - network.hurdles
        pairs = asked_classes(classes, leading_classes(head.output, logits))
        require_finite(np.isfinite(margins := margins_between(logits, pairs)))
        batch = vectors[:, None], np.ones((len(rows), 1), bool)
        watch(len(rows), shard_of(inputs, rows, LAST_LAYER, batch, probabilities))
        for place, row in enumerate(rows.tolist()):
            words = split_words(texts[row])
            owners = overlaps(words, inputs.offsets(row))
            count, weights = owners.shape[1], owners.astype(np.float32)
            # Words that share a token share its part.
            scores = weights @ (parts[place, :count] / np.maximum(weights.sum(axis=0), 1))
            means = weights / np.maximum(weights.sum(1, keepdims=True), 1) @ states[place, :count]
            found[row] = WordRelevance(
                texts[row],
                words,
                read=owners.any(axis=1) | ~inputs.truncated[row],
                tokens=owners.sum(axis=1),
                scores=scores.astype(float),
                states=means.astype(ml_dtypes.bfloat16),
                margin=float(margins[place]),
                classes=tuple(pairs[place].tolist()),
                probabilities=probabilities[place],
                decisions=network.decide(probabilities[place]),
            )
    return [found[row] for row in range(len(texts))]


def _margin(
    head: Head, hurdles: Float[Array, " C"], classes: Int[Array, " 2"], vectors: Float[Array, "B H"]
) -> Float[Array, " B"]:
    logits = class_logits(head, vectors) - hurdles
    return margins_between(logits, asked_classes(classes, leading_classes(head.output, logits)))
