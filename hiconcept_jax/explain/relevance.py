"""Each word's part of a prediction's margin. With a baseline, the parts add up to the margin.

The margin is one class's logit less another's: by default the predicted class's less the
runner-up's. For a multi-label head it is one label's logit, and for a regression the value.
Where the model has a threshold, the margin counts from there.
"""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.outputs import AnyArray, Output
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.passages import passage_numbers
from hiconcept_jax.text.words import Word, split_words

if TYPE_CHECKING:
    from hiconcept_jax.networks.store import Shard

NO_CLASS = -1  # As the second class, where nothing is subtracted. As the first: choose both.
_DELETING_COST = 3
DELETIONS = 32  # The calls for one text, where a model shows nothing but its output.

logger = logging.getLogger(__name__)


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
    decisions: Int[np.ndarray, " G"]

    def without(self, gone: Bool[np.ndarray, " W"]) -> str:
        """Deletes those words, and the unread ones, which a deletion would otherwise pull in."""
        return replace_words(self.text, [self.words[i] for i in np.flatnonzero(gone | ~self.read)])


def leading_classes(output: Output, logits: AnyArray) -> Int[AnyArray, "B 2"]:
    """Returns the two classes of each row's margin. The logits are less their hurdles."""
    xp = logits.__array_namespace__()
    if output is Output.LABEL_WORDS:  # "Other" is no rival, unless it is the prediction.
        other = xp.where(logits[:, -1:] >= logits.max(axis=1, keepdims=True), xp.inf, -xp.inf)
        logits = xp.concat([logits[:, :-1], other], axis=1)
    best = xp.argsort(-logits, axis=1, stable=True)[:, :2]
    if output is Output.MULTI_LABEL:
        return xp.concat([best[:, :1], xp.full_like(best[:, :1], NO_CLASS)], axis=1)
    return xp.zeros_like(best) + xp.asarray([1, 0]) if output is Output.REGRESSION else best


def margins_between(logits: AnyArray, classes: Int[AnyArray, "B 2"]) -> Float[AnyArray, " B"]:
    own, other = (classes[:, side, None] == np.arange(logits.shape[1]) for side in (0, 1))
    return (logits * own - logits * other).sum(axis=1)


def margins_of(
    classifier: Classifier, texts: Sequence[str], classes: Int[np.ndarray, "N 2"]
) -> tuple[Float[np.ndarray, " N"], Answers]:
    """Runs the real model on edited texts. The margin of one that it can't score is NaN."""
    logits, answers = classifier.edit_logits(texts)
    return margins_between(logits - classifier.hurdles, classes), answers


def word_relevance(
    classifier: Classifier,
    texts: Sequence[str],
    layer: int = 0,
    classes: tuple[int, int] = (NO_CLASS, NO_CLASS),
    most_calls: int = DELETIONS,
    watch: Callable[[int, "Shard | None"], None] = lambda count, shard: None,
) -> list[WordRelevance]:
    """Takes one backward pass for each text or, where that can't be had, deletes its words.

    `layer` is that of the words' states. `watch` hears how many more texts are done. It also gets
    their last vectors as extraction would store them, so that they need no other forward pass.
    """
    classifier.require(Ability.WORDS, "Relevance")
    if classifier.can(Ability.TOKENS):
        from hiconcept_jax.explain.backward import traced_relevance

        found = traced_relevance(classifier, texts, layer, classes, watch)
        if failed := [row for row, one in enumerate(found) if np.isnan(one.scores).any()]:
            logger.info(
                "Gradients don't add up in %d texts, so their words are deleted", len(failed)
            )
        for row in failed:
            found[row] = _by_deleting(classifier, found[row], most_calls)
        return found
    if not texts:
        return []
    answers, found = classifier.predict(texts), []
    logits = classifier.logits_of(answers.probabilities) - classifier.hurdles
    # The class that its own rule chose leads, also where another is likelier.
    ranks = logits + 1e6 * classifier.chosen(answers.decisions)
    pairs = asked_classes(classes, leading_classes(classifier.output, ranks))
    for row, margin in enumerate(margins_between(logits, pairs).tolist()):
        words = split_words(texts[row])
        one = WordRelevance(
            *(texts[row], words, np.ones(len(words), bool), np.ones(len(words), int)),
            *(np.empty(0), classifier.word_vectors([word.text for word in words])),
            *(margin, tuple(pairs[row].tolist())),
            *(answers.probabilities[row], answers.decisions[row]),
        )
        found.append(_by_deleting(classifier, one, most_calls))
        watch(1, None)
    return found


def asked_classes(asked: Any, leading: Int[AnyArray, "B 2"]) -> Int[AnyArray, "B 2"]:
    """Returns the two classes that were asked for or, if none were, each row's leading ones."""
    xp = leading.__array_namespace__()
    return xp.where(asked[0] == NO_CLASS, leading, xp.asarray(asked))


def relevance_costs(classifier: Classifier, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
    """Returns each text's tokens. Without gradients, a text counts for its many deletions."""
    return classifier.cost(texts) * (1 if classifier.can(Ability.TOKENS) else _DELETING_COST)


def _by_deleting(classifier: Classifier, one: WordRelevance, most_calls: int) -> WordRelevance:
    """Deletes each word or, beyond the budget, runs within a passage that share their effect."""
    read, scores = np.flatnonzero(one.read), np.zeros(len(one.words))
    if len(read):
        groups = _runs(read, passage_numbers(one.text, one.words)[read], max(most_calls - 1, 1))
        edited = [one.without(np.isin(np.arange(len(scores)), group)) for group in groups]
        after, _ = margins_of(classifier, edited, np.tile(one.classes, (len(groups), 1)))
        for group, margin in zip(groups, after, strict=True):
            scores[group] = (one.margin - margin) / len(group)
    return one._replace(scores=np.nan_to_num(scores))  # A deletion that is skipped shows nothing.


def _runs(
    places: Int[np.ndarray, " n"], passages: Int[np.ndarray, " n"], count: int
) -> list[Int[np.ndarray, " m"]]:
    """Cuts the places into at most `count` runs, which keep within the passages if they can."""
    whole = np.split(places, np.flatnonzero(np.diff(passages)) + 1)
    if len(whole) > count:
        return [
            np.concatenate([whole[i] for i in own])
            for own in np.array_split(range(len(whole)), count)
        ]
    cuts = np.ones(len(whole), int)
    for _ in range(min(count, len(places)) - len(whole)):
        cuts[np.argmax([len(own) for own in whole] / cuts)] += 1
    return [run for own, n in zip(whole, cuts, strict=True) for run in np.array_split(own, n)]
