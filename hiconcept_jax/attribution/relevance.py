"""Each word's part of a prediction's margin. With a baseline, the parts add up to the margin.

The margin is one class's logit less another's: by default the predicted class's less the
runner-up's. For a multi-label head it is one label's logit, and for a regression the value.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.attribution.queries import pooled_vectors
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Batch, Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import padded_steps
from hiconcept_jax.networks.forward import activations_of, require_finite, shard_of
from hiconcept_jax.networks.store import Shard
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import Word, count_words, overlaps, split_words

NO_CLASS = -1  # As the second class, where nothing is subtracted. As the first: choose both.
_DELETING_COST = 3
DELETIONS = 32  # The calls for one text, where a model shows nothing but its output.


class WordRelevance(NamedTuple):
    """One text's margin, shared among its words."""

    text: str
    words: list[Word]
    read: Bool[np.ndarray, " W"]  # False where truncation cut a word off. It then scores 0.
    tokens: Int[np.ndarray, " W"]  # How many the model makes of each word.
    scores: Float[np.ndarray, " W"]
    states: Float[np.ndarray, "W D"]  # What the model makes of each word in this text.
    margin: float
    classes: tuple[int, int]  # Those whose logits are added and subtracted.
    probabilities: Float[np.ndarray, " C"]

    def without(self, gone: Bool[np.ndarray, " W"]) -> str:
        """Deletes those words, and the unread ones, which a deletion would otherwise pull in."""
        return replace_words(self.text, [self.words[i] for i in np.flatnonzero(gone | ~self.read)])


def margins(
    head: Head, classes: Int[Array, "B 2"], vectors: Float[Array, "B H"]
) -> tuple[Float[Array, " B"], Int[Array, "B 2"]]:
    """Returns each row's margin, and the two classes that it is between."""
    logits = head(*one_position(vectors))
    if head.output.has_one_logit:
        logits = jnp.concatenate([-logits, logits], axis=1) / 2
    ranks = logits
    if head.output is Output.LABEL_WORDS:  # "Other" is no rival, unless it is the prediction.
        ranks = logits.at[:, -1].set(jnp.where(logits[:, -1] >= logits.max(axis=1), jnp.inf, -1e30))
    best = jax.lax.top_k(jnp.pad(ranks, ((0, 0), (0, 1)), constant_values=-jnp.inf), 2)[1]
    if head.output is Output.MULTI_LABEL:
        best = best.at[:, 1].set(NO_CLASS)
    if head.output is Output.REGRESSION:
        best = best.at[:].set(jnp.array([1, 0]))
    classes = jnp.where(classes[:, :1] == NO_CLASS, best, classes)
    own, other = (jax.nn.one_hot(column, logits.shape[1]) for column in classes.T)
    return jnp.sum(logits * (own - other), axis=1), classes


def margins_of(
    classifier: Classifier, texts: Sequence[str], classes: Int[np.ndarray, "N 2"]
) -> tuple[Float[np.ndarray, " N"], Float[np.ndarray, "N C"]]:
    """Runs the real model on the texts, and returns their margins and their probabilities."""
    rows = activations_of(classifier, LAST_LAYER, texts)
    found, _, probabilities = _outcomes(
        classifier.psi(LAST_LAYER), classes, np.concatenate(list(rows.vectors()))
    )
    return found, probabilities


def word_relevance(
    classifier: Classifier,
    texts: Sequence[str],
    layer: int = 0,
    classes: tuple[int, int] = (NO_CLASS, NO_CLASS),
    most_calls: int = DELETIONS,
    watch: Callable[[Shard], None] = lambda shard: None,
) -> list[WordRelevance]:
    """Takes one backward pass for each text or, for a model without tokens, deletes its words.

    `layer` is that of the words' states. `watch` gets each batch's last vectors, as extraction
    would store them, so that those texts need no other forward pass.
    """
    classifier.require(Ability.WORDS, "Relevance")
    inputs, head, found = classifier.prepare(texts), classifier.psi(LAST_LAYER), {}

    def asked(count: int) -> Int[np.ndarray, "B 2"]:
        return np.tile(np.array(classes, np.int32), (count, 1))

    def compute(batch: Batch) -> tuple[Array | np.ndarray | None, ...]:
        with full_precision():
            if classifier.can(Ability.TOKENS):
                return classifier.trace(batch, layer, Partial(_margin, head, asked(len(batch.ids))))
            return sharding.to_host(classifier.phi(LAST_LAYER)(batch)[0])[:, 0], None, None

    plan = functools.partial(
        padded_steps, inputs.batch, inputs.lengths, shape_cost=classifier.shape_cost
    )
    for rows, (vectors, states, parts) in classifier.batches.run(
        "relevance", np.arange(len(texts)), plan, compute
    ):
        size = len(rows)
        totals, chosen, probabilities = _outcomes(head, asked(size), vectors)
        require_finite(np.isfinite(totals))
        watch(
            shard_of(
                inputs,
                rows,
                LAST_LAYER,
                (vectors[:, None], np.ones((size, 1), bool)),
                probabilities,
            )
        )
        for place, row in enumerate(rows.tolist()):
            words, pair = split_words(texts[row]), tuple(chosen[place].tolist())
            owners = overlaps(words, inputs.offsets(row))
            read = owners.any(axis=1) | ~inputs.truncated[row]
            one = WordRelevance(
                texts[row],
                words,
                read,
                owners.sum(axis=1),
                np.empty(0),
                np.empty(0),
                float(totals[place]),
                pair,
                probabilities[place],
            )
            if classifier.can(Ability.TOKENS):
                found[row] = _from_tokens(one, owners, parts[place], states[place])
            else:
                found[row] = _from_deletions(classifier, one, most_calls)
    return [found[row] for row in range(len(texts))]


def relevance_costs(classifier: Classifier, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
    """Returns each text's tokens. Without gradients, a text counts for its many deletions."""
    if classifier.can(Ability.TOKENS):
        return classifier.prepare(texts).lengths
    return _DELETING_COST * count_words(texts)


def _from_tokens(
    one: WordRelevance,
    owners: Bool[np.ndarray, "W p"],
    parts: Float[np.ndarray, " P"],
    states: Float[np.ndarray, "P D"],
) -> WordRelevance:
    """Sums each word's tokens. Words that share a token share its part."""
    count, weights = owners.shape[1], owners.astype(np.float32)
    scores = weights @ (parts[:count] / np.maximum(weights.sum(axis=0), 1))
    means = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1) @ states[:count]
    return one._replace(scores=scores.astype(float), states=means.astype(ml_dtypes.bfloat16))


def _from_deletions(classifier: Classifier, one: WordRelevance, most_calls: int) -> WordRelevance:
    """Deletes each word or, beyond the budget, runs of neighbours that share their effect."""
    count, scores = len(one.words), np.zeros(len(one.words))
    if not count:
        return one._replace(scores=scores, states=np.empty((0, classifier.width)))
    groups = np.array_split(np.arange(count), min(count, max(most_calls - 1, 1)))
    edited = [one.without(np.isin(np.arange(count), group)) for group in groups]
    after, _ = margins_of(classifier, edited, np.tile(one.classes, (len(groups), 1)))
    for group, margin in zip(groups, after, strict=True):
        scores[group] = (one.margin - margin) / len(group)
    # With no states to see, a word stands for what a sentence encoder makes of it alone.
    alone = [word.text for word in one.words]
    states = (
        pooled_vectors(classifier, alone) if classifier.can(Ability.SPLIT) else np.empty((count, 0))
    )
    return one._replace(scores=scores, states=states)


def _margin(
    head: Head, classes: Int[Array, "B 2"], vectors: Float[Array, "B H"]
) -> Float[Array, " B"]:
    return margins(head, classes, vectors)[0]


def _outcomes(
    head: Head, classes: Int[np.ndarray, "N 2"], vectors: Float[np.ndarray, "N H"]
) -> list[np.ndarray]:
    """Returns the margins, their classes and the probabilities, from programs of few shapes."""
    padding = (0, -len(vectors) % 64), (0, 0)
    found = _padded_outcomes(
        head, np.pad(classes, padding).astype(np.int32), np.pad(vectors, padding)
    )
    return [sharding.to_host(array)[: len(vectors)] for array in found]


@quick_jit
def _padded_outcomes(
    head: Head, classes: Int[Array, "B 2"], vectors: Float[Array, "B H"]
) -> tuple[Array, ...]:
    with full_precision():
        return *margins(head, classes, vectors), classify(head, one_position(vectors))[0]
