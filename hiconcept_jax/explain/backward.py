"""Relevance from one forward and one backward pass through a network."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.explain.relevance import (
    NO_CLASS,
    WordRelevance,
    asked_classes,
    leading_classes,
    margins_between,
)
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import ByToken, Step
from hiconcept_jax.networks.forward import (
    class_logits,
    head_outputs,
    plan,
    require_finite,
    shard_of,
)
from hiconcept_jax.networks.network import Batch, Inputs, Network, network_of
from hiconcept_jax.networks.store import Shard
from hiconcept_jax.text.words import overlaps, split_words


class Traced(NamedTuple):
    """One batch's texts after a forward and a backward pass. Tokens run on past a text's end."""

    rows: Int[np.ndarray, " n"]
    vectors: Float[np.ndarray, "n H"]
    states: list[Float[np.ndarray, "P D"]]
    relevance: list[Float[np.ndarray, " P"]]


def trace_texts(
    network: Network,
    inputs: Inputs,
    layer: int,
    classes: tuple[int, int] = (NO_CLASS, NO_CLASS),
    slopes: Float[np.ndarray, "N H"] | None = None,
) -> Iterator[Traced]:
    """Shares each text's margin among its tokens or, with `slopes`, its last vector times those.

    One program does both.
    """
    head = network.psi(LAST_LAYER)
    asked = head, network.hurdles, np.array(classes, np.int32)
    width = network.width if slopes is None else slopes.shape[1]

    def with_slopes(step: Step) -> tuple[Batch, Float[np.ndarray, " B"], Float[np.ndarray, "B H"]]:
        """An empty slot reads its row's first text, and so must count for nothing."""
        count = step.shape[0] * step.slots
        margins, own = np.zeros(count, np.float32), np.zeros((count, width), np.float32)
        margins[step.places] = slopes is None
        own[step.places] = 0 if slopes is None else slopes[step.rows]
        return step.batch(), margins, own

    def steps(rows: Int[np.ndarray, " n"], positions: int) -> list[Step]:
        planned = plan(inputs, network.reads_packed, rows, positions, network.shape_cost)
        return [step._replace(batch=functools.partial(with_slopes, step)) for step in planned]

    def compute(given: tuple[Batch, Array, Array]) -> tuple[Any, ...]:
        with full_precision():
            found = network.trace(given[0], layer, Partial(_objective, *asked, *given[1:]))
        return found.vectors, ByToken(found.states), ByToken(found.relevance)

    everything = np.arange(len(inputs.lengths))
    for rows, found in network.batches.run("relevance", everything, steps, compute):
        yield Traced(rows, *found)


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
    for rows, vectors, states, parts in trace_texts(network, inputs, layer, classes):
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
            scores = weights @ (parts[place][:count] / np.maximum(weights.sum(axis=0), 1))
            means = weights / np.maximum(weights.sum(1, keepdims=True), 1) @ states[place][:count]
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


def _objective(
    head: Head,
    hurdles: Float[Array, " C"],
    classes: Int[Array, " 2"],
    margin_weights: Float[Array, " B"],
    slopes: Float[Array, "B h"],
    vectors: Float[Array, "B H"],
) -> Float[Array, " B"]:
    logits = class_logits(head, vectors) - hurdles
    margins = margins_between(logits, asked_classes(classes, leading_classes(head.output, logits)))
    if slopes.shape != vectors.shape:  # They are zeros, of a width that was only guessed.
        return margin_weights * margins
    return margin_weights * margins + (slopes * vectors).sum(axis=1)
