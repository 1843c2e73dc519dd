"""Which words of a text make a concept present in it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.clustering import directions
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import inverse_length
from hiconcept_jax.core.scoring import full_precision, token_codes
from hiconcept_jax.explain.backward import trace_texts
from hiconcept_jax.explain.fitted.lrp import transformer_attribution
from hiconcept_jax.explain.fitted.rollout import rollout, signed_directions
from hiconcept_jax.explain.queries import pooled_vectors
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import padded_steps
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.network import Inputs, Network, word_layer
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import Word, overlaps, split_words, word_scores

_MOST_PASSES = 6  # Of the rules that follow attention.
MOST_CALLS = 32  # For one text. Where it has more words, neighbours are deleted together.
_SHORTEST = 32


class Rule(NamedTuple):
    """A way to lead a pooled concept back to words."""

    # From a classifier, texts, the concepts and each text's ids. None: occlusion.
    tokens: Callable[..., list[Float[np.ndarray, "P k"]]] | None
    passes: int  # The work for one text and one concept, in forward passes.
    signed: bool = False  # Whether tokens' scores are parts of a sum, so that a word adds its own.

    def cost(self, classifier: Network, length: int) -> float:
        """Returns roughly the operations for one concept in a text of that many tokens."""
        return self.passes * classifier.forward_cost(_padded(length))


def _by_attention(
    rule: Callable[..., Array],
    classifier: Network,
    texts: Sequence[str],
    concepts: ConceptModel,
    ids: Sequence[Sequence[int]],
) -> list[Float[np.ndarray, "P k"]]:
    inputs, flat = classifier.prepare(_for_each_id(texts, ids)), np.concatenate(ids, dtype=np.int32)
    steps = functools.partial(
        padded_steps,
        lambda rows, length: (inputs.batch(rows, length), flat[rows]),
        inputs.lengths,
        shape_cost=classifier.shape_cost // _MOST_PASSES,
    )
    compute = functools.partial(_for_each_row, rule, classifier.body, concepts)
    batches = classifier.batches.run("highlights", np.arange(len(flat)), steps, compute)
    return _by_text(batches, inputs, ids)


@functools.partial(quick_jit, static_argnums=0)
def _for_each_row(
    rule: Callable[..., Array], body: Any, concepts: ConceptModel, batch: tuple[Any, Array]
) -> Float[Array, "B P"]:
    alone = jax.tree.map(lambda array: array[:, None], batch)
    with full_precision():
        return jax.vmap(lambda tokens, ids: rule(body, tokens, concepts, ids)[0])(*alone)


def _by_trace(
    classifier: Network, texts: Sequence[str], concepts: ConceptModel, ids: Sequence[Sequence[int]]
) -> list[Float[np.ndarray, "P k"]]:
    """Shares each concept's cosine among the tokens, in one forward and one backward pass."""
    rows = np.array(_for_each_id(range(len(texts)), ids))
    vectors = activations_of(classifier, LAST_LAYER, texts).subset(rows)
    slopes = vectors.map(functools.partial(_cosine_slopes, concepts), np.concatenate(ids))
    inputs = classifier.prepare(_for_each_id(texts, ids))
    # At the account's layer, so that its program serves.
    traced = trace_texts(classifier, inputs, word_layer(max(classifier.depth, 1)), slopes=slopes)
    return _by_text(((batch.rows, batch.relevance) for batch in traced), inputs, ids)


def _for_each_id(items: Sequence[Any], ids: Sequence[Sequence[int]]) -> list[Any]:
    return [item for item, own in zip(items, ids, strict=True) for _ in own]


def _by_text(
    batches: Iterable[tuple[np.ndarray, Any]], inputs: Inputs, ids: Sequence[Sequence[int]]
) -> list[Float[np.ndarray, "P k"]]:
    """Gathers the tokens' scores, which came in batches with a row for each text and id."""
    found = {row: own for rows, scores in batches for row, own in zip(rows, scores, strict=True)}
    columns = (found[row][:length] for row, length in enumerate(inputs.lengths))
    return [np.stack(list(itertools.islice(columns, len(own))), axis=1) for own in ids]


@quick_jit
def _cosine_slopes(
    concepts: ConceptModel, batch: Activations, ids: Int[Array, " B"]
) -> Float[Array, "B D"]:
    """Returns the slope of each row's cosine with its concept, with the denominator held."""
    vectors = batch.values[:, 0]
    axes = jax.vmap(signed_directions, (None, 0, 0))(concepts, vectors, ids[:, None])[:, 0]
    return concepts.stretched(axes) * inverse_length(concepts.stretched(vectors - concepts.mean))


LINEARIZED = Rule(_by_trace, 2, signed=True)
LRP = Rule(functools.partial(_by_attention, transformer_attribution), _MOST_PASSES)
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
    rows = [row for row, scores in enumerate(found) if scores.size]
    texts, ids = [texts[row] for row in rows], [ids[row] for row in rows]
    inputs = classifier.prepare(texts)
    by_token = rule.tokens(classifier, texts, concepts, ids) if rule.tokens and rows else []
    by_word = _positive_sums if rule.signed else word_scores
    for place, (row, text) in enumerate(zip(rows, texts, strict=True)):
        offsets = inputs.offsets(place)
        found[row] = _scaled(
            by_word(split_words(text), offsets, by_token[place])
            if by_token
            else occlusion(classifier, concepts, text, offsets)[:, ids[place]]
        )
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
