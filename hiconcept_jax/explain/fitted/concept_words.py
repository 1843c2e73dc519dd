"""Which words of a text make a concept present in it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from hiconcept_jax.core import sharding
from hiconcept_jax.core.batching import padded_length, plan_batches
from hiconcept_jax.core.clustering import directions
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import inverse_length
from hiconcept_jax.core.scoring import full_precision, token_codes
from hiconcept_jax.explain.fitted.lrp import transformer_attribution
from hiconcept_jax.explain.fitted.rollout import rollout, signed_directions
from hiconcept_jax.explain.queries import pooled_vectors
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import Word, overlaps, split_words, word_scores

_MOST_AT_ONCE = 4  # Concepts that share a forward pass. Each count is compiled apart.
MOST_CALLS = 32  # For one text. Where it has more words, neighbours are deleted together.
_SHORTEST = 32


class Rule(NamedTuple):
    """A way to lead a pooled concept back to words."""

    # From a classifier, a batch of one text, the concepts and their ids. None: occlusion.
    tokens: Callable[..., Float[np.ndarray, "P k"]] | None
    passes: int  # The work for one text and one concept, in forward passes.
    signed: bool = False  # Whether tokens' scores are parts of a sum, so that a word adds its own.

    def cost(self, classifier: Network, length: int) -> float:
        """Returns roughly the operations for one concept in a text of that many tokens."""
        return self.passes * classifier.forward_cost(_padded(length))


def _by_attention(
    rule: Callable[..., Array],
    classifier: Network,
    tokens: Any,
    concepts: ConceptModel,
    ids: Int[np.ndarray, " k"],
) -> Float[np.ndarray, "P k"]:
    size = 1 if len(ids) == 1 else _MOST_AT_ONCE
    groups = np.pad(ids, (0, -len(ids) % size), mode="edge").reshape(-1, size)
    scores = [np.asarray(rule(classifier.body, tokens, concepts, group)) for group in groups]
    return np.concatenate(scores)[: len(ids)].T


def _by_trace(
    classifier: Network, tokens: Any, concepts: ConceptModel, ids: Int[np.ndarray, " k"]
) -> Float[np.ndarray, "P k"]:
    """Shares each concept's cosine among the tokens, in one forward and one backward pass."""
    traces = (classifier.trace(tokens, 0, Partial(_cosine, concepts, i)) for i in ids[:, None])
    return np.stack([sharding.to_host(trace.relevance)[0] for trace in traces], axis=1)


def _cosine(
    concepts: ConceptModel, ids: Int[Array, " 1"], vectors: Float[Array, "1 D"]
) -> Float[Array, " 1"]:
    """Returns a concept's cosine, with its denominator held constant like a norm's."""
    centred = concepts.stretched(vectors - concepts.mean)
    direction = signed_directions(concepts, vectors[0], ids)
    return jnp.sum(centred * jax.lax.stop_gradient(direction * inverse_length(centred)), axis=1)


LINEARIZED = Rule(_by_trace, 2, signed=True)
LRP = Rule(functools.partial(_by_attention, transformer_attribution), 6)
ROLLOUT = Rule(functools.partial(_by_attention, rollout), 3)
OCCLUSION = Rule(None, MOST_CALLS)


def rule_for(classifier: Network, linearized: bool) -> Rule:
    """Returns the best rule that the classifier allows for pooled concepts.

    `linearized=False` rules out `LINEARIZED`, for a run whose keywords were ranked without it.
    """
    # Occlusion was ahead on a PyTorch model, and the two have not been compared on the LSTM.
    if linearized and classifier.can(Ability.GRADIENTS) and not classifier.can(Ability.LSTM_GATES):
        return LINEARIZED
    if classifier.can(Ability.ENCODER_BLOCKS):
        return LRP
    return ROLLOUT if classifier.can(Ability.ATTENTION) else OCCLUSION


def concept_relevance(
    reading: Reading, concepts: ConceptModel, ids: Sequence[Sequence[int]], rule: Rule
) -> list[Float[np.ndarray, "W k"]]:
    """For each text, a row for each of its `split_words` and a column for each of its `ids`.

    Values run from 0 to 1, and are 0 for words that the classifier did not read.
    """
    if not (reading.token_level and reading.classifier.can(Ability.TEXT) and ids):
        return pooled_relevance(reading.classifier, concepts, reading.texts, ids, rule)
    codes = token_codes(concepts, reading.activations)
    rows = zip(reading.texts, reading.offsets(), codes, ids, strict=True)
    return [code_relevance(text, offsets, own[:, asked]) for text, offsets, own, asked in rows]


def pooled_relevance(
    classifier: Network,
    concepts: ConceptModel,
    texts: Sequence[str],
    ids: Sequence[Sequence[int]],
    rule: Rule,
) -> list[Float[np.ndarray, "W k"]]:
    """Does the same for concepts of the last vector, which a rule must lead back to words."""
    found = [
        np.zeros((len(split_words(text)), len(own)), np.float32)
        for text, own in zip(texts, ids, strict=True)
    ]
    if not (classifier.can(Ability.WORDS) and found):
        return found  # Saved arrays and pooled pictures have no words to lead back to.
    inputs = classifier.prepare(texts)
    lengths = _in_few_shapes(inputs.lengths, classifier.shape_cost)
    for row, text in enumerate(texts):
        if not found[row].size:
            continue
        own, offsets = np.array(ids[row], np.int32), inputs.offsets(row)
        if rule.tokens is None:
            found[row] = _scaled(occlusion(classifier, concepts, text, offsets)[:, own])
        else:
            batch = inputs.batch(np.array([row]), lengths[row])
            with full_precision():
                scores = rule.tokens(classifier, batch, concepts, own)
            by_word = _positive_sums if rule.signed else word_scores
            found[row] = _scaled(by_word(split_words(text), offsets, scores))
    return found


def code_relevance(
    text: str, offsets: Int[np.ndarray, "P 2"], codes: Float[np.ndarray, "P k"]
) -> Float[np.ndarray, "W k"]:
    """Token-level concepts need no rule. Codes count if they have the strongest one's sign."""
    strongest = np.take_along_axis(codes, np.abs(codes).argmax(axis=0)[None], axis=0)
    return _scaled(word_scores(split_words(text), offsets, codes * np.sign(strongest)))


def _positive_sums(
    words: Sequence[Word], offsets: Int[np.ndarray, "p 2"], parts: Float[np.ndarray, "P k"]
) -> Float[np.ndarray, "W k"]:
    """Sums each word's tokens, and keeps the positive sums. Words that share a token split it."""
    owners = overlaps(words, offsets).astype(np.float32)
    return np.maximum(owners / np.maximum(owners.sum(axis=0), 1) @ parts[: len(offsets)], 0)


def _in_few_shapes(lengths: Int[np.ndarray, " N"], shape_cost: int) -> dict[int, int]:
    """Returns the length that each row is padded to."""
    planned = plan_batches(np.array([_padded(int(n)) for n in lengths]), 1, shape_cost=shape_cost)
    return {row: batch.length for batch in planned for row in batch.rows.tolist()}


def _padded(length: int) -> int:
    return padded_length(max(length, _SHORTEST))


def _scaled(scores: Float[np.ndarray, "W k"]) -> Float[np.ndarray, "W k"]:
    greatest = scores.max(axis=0, initial=0)
    return scores / np.where(greatest > 0, greatest, 1)


def cosines(concepts: ConceptModel, vectors: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "N K"]:
    on_host: Any = jax.device_get(concepts)  # JAX would compile for each number of vectors.
    centred, axes = (on_host.stretched(x) for x in (vectors - on_host.mean, on_host.directions))
    return directions(centred) @ directions(axes).T


def occlusion(
    classifier: Network, concepts: ConceptModel, text: str, offsets: Int[np.ndarray, "P 2"]
) -> Float[np.ndarray, "W K"]:
    """Deletes words, and sees how far each concept falls. It serves any model that reads text."""
    words = split_words(text)
    relevance = np.zeros((len(words), concepts.count), np.float32)
    read = np.flatnonzero(overlaps(words, offsets).any(axis=1))
    if not len(read):
        return relevance
    # Otherwise a deletion would pull in words that truncation had cut off.
    start = words[read[0]].start if read[0] else 0
    end = words[read[-1]].end if read[-1] < len(words) - 1 else len(text)
    inside = [word._replace(start=word.start - start, end=word.end - start) for word in words]
    unread = np.setdiff1d(np.arange(read[0], read[-1]), read).tolist()
    groups = np.array_split(read, min(len(read), MOST_CALLS - 1))
    kept = text[start:end]
    deleted = [unread, *(unread + group.tolist() for group in groups)]
    edits = [replace_words(kept, [inside[i] for i in gone]) for gone in deleted]
    vectors = pooled_vectors(classifier, edits)
    scores = cosines(concepts, vectors) * np.where(concepts.codes(vectors[0]) < 0, -1, 1)
    for group, score in zip(groups, scores[1:], strict=True):
        relevance[group] = np.maximum(scores[0] - score, 0)
    return relevance
