"""Finds concepts. A concept is the units of one topic that push toward one class.

Topics are found apart from classes, so that praise and blame of one thing share their evidence.
docs/method.md gives the method. Its numbers were chosen on validation rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts.bottleneck.refining import refined
from hiconcept_jax.core.clustering import anchored_centres, directions
from hiconcept_jax.explain.relevance import WordRelevance
from hiconcept_jax.explain.shares import (
    MOST_DENSITY,
    NO_CONCEPT,
    fit_gains,
    term_pushes,
    with_gains,
)
from hiconcept_jax.explain.units import Encode, Unit, Units
from hiconcept_jax.text.keywords import WordTable
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import fold_word, terms

_LEAST_COSINE, _LEAST_PUSH = 0.2, 0.05  # For a unit to belong to a concept.
_DUPLICATE_COSINE = 0.8
_LEAST_WEIGHT = 0.005  # Of all passages' weight, for a concept to be kept.
_MOST_PASSAGE_DENSITY = 3.0
_ANCHOR_PASSAGES = 2, 8  # How many must hold a word for it to start a topic: in few, and in many.
_ANCHOR_WORDS = 500
_SHARE_OF_WORDS = 0.55
# A passage's push is partly what its meaning predicts, which has none of its context's noise.
_PREDICTED_WEIGHT, _RIDGE, _CONSTANT = 0.8, 3.0, 0.3

# From meanings, pushes, weights, centres and their classes to better centres.
Refine = Callable[..., Float[np.ndarray, "K D"]]


@dataclasses.dataclass(frozen=True)
class Concepts:
    """What `word_concepts.json` holds: all that it takes to account for a new text."""

    unit: Unit
    layer: int  # That of the words' states, which stand in where there is no encoder.
    # Each class's factor on the relevance that speaks for it. The last is for `NO_CLASS`.
    gains: list[float]
    # The class that each term speaks for most, and how strongly beside the mean word.
    pushes: dict[str, tuple[int, float]]
    mean: list[float] = dataclasses.field(default_factory=list)  # Of the units' vectors.
    deviations: list[float] = dataclasses.field(default_factory=list)
    polarity: list[float] = dataclasses.field(default_factory=list)  # What topics leave out.
    probe: list[list[float]] = dataclasses.field(default_factory=list)  # Predicts a push.
    centres: list[list[float]] = dataclasses.field(default_factory=list)
    classes: list[int] = dataclasses.field(default_factory=list)
    fields: list[int] = dataclasses.field(default_factory=list)  # 1 for a pair's second sentence.
    # Where units are words: for each sentence, the concept of every term that was seen.
    lexicon: list[dict[str, int]] = dataclasses.field(default_factory=lambda: [{}, {}])
    encoder: str = ""  # A Hub id or a folder, with its commit and the hash of its content.
    encoder_commit: str = ""
    encoder_fingerprint: str = ""

    def keys(self, concept: int) -> list[str]:
        """Returns a concept's terms. Those of a second sentence start with the pair's separator."""
        field = self.fields[concept]
        own = (key for key, owner in self.lexicon[field].items() if owner == concept)
        return [PAIR_SEPARATOR * field + key for key in own]

    def members(
        self, found: Sequence[WordRelevance], encode: Encode | None = None
    ) -> list[Int[np.ndarray, " W"]]:
        """Returns each word's concept. The relevance must have its gains."""
        members = [np.full(len(one.words), NO_CONCEPT) for one in found]
        units = Units.of(found, self.unit, len(self.gains) - 1)
        for row, words, concept in zip(
            *units[:2], self.place(units, found, encode)[0], strict=True
        ):
            members[row][words] = concept
        return members

    def place(
        self, units: Units, found: Sequence[WordRelevance], encode: Encode | None
    ) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " N"]]:
        """Returns each unit's concept, and how typical of it the unit is."""
        if not (self.centres and units.texts):
            return np.full(len(units.texts), NO_CONCEPT), np.zeros(len(units.texts))
        meanings, predicted = self.read(units.vectors(found, encode))
        nearest, cosines = self.nearest(meanings, _blended(units.pushes, predicted), units.fields)
        if self.unit is Unit.WORD:
            own = zip(units.fields, units.texts, nearest, strict=True)
            nearest = np.array([self.lexicon[f].get(fold_word(word), new) for f, word, new in own])
        # A typical passage is near the centre, and speaks for its class whatever its context.
        plainly = predicted[np.arange(len(nearest)), np.array(self.classes)[nearest]]
        return nearest, cosines + plainly / 3

    def steadiness(
        self, units: Units, found: Sequence[WordRelevance], encode: Encode | None
    ) -> Float[np.ndarray, " K"]:
        """Returns how far the units that mean what a concept does push toward its class: -1 to 1.

        Its own members can't tell, since they were chosen for pushing that way. A neutral passage
        that waters down any prediction would be a concept of every class.
        """
        classes, count = np.array(self.classes, int), len(self.classes)
        if not (count and self.mean):
            return np.ones(count)
        meanings, predicted = self.read(units.vectors(found, encode))
        meant = np.eye(predicted.shape[1])[predicted.argmax(axis=1)]
        members = self.nearest(meanings, meant, units.fields)[0]
        pushes = units.pushes[np.arange(len(members)), classes[members]]
        net, total = (np.bincount(members + 1, x, count + 1)[1:] for x in (pushes, abs(pushes)))
        return net / np.where(total > 0, total, 1)

    def read(
        self, vectors: Float[np.ndarray, "N D"]
    ) -> tuple[Float[np.ndarray, "N D"], Float[np.ndarray, "N C"]]:
        """Returns what the vectors say of their topics, and the pushes that they predict."""
        mean, deviations, polarity, probe = self._arrays
        points = _standardised(vectors, mean, deviations)
        meanings = directions(points - np.outer(points @ polarity, polarity))
        return meanings, points @ probe[:-1] + _CONSTANT * probe[-1]

    def nearest(
        self,
        meanings: Float[np.ndarray, "N D"],
        pushes: Float[np.ndarray, "N C"],
        fields: Int[np.ndarray, " N"],
    ) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " N"]]:
        """Returns the nearest concept of each unit's class and sentence, and their cosine."""
        allowed = (pushes.argmax(axis=1)[:, None] == self.classes) & (
            fields[:, None] == self.fields
        )
        cosines = np.where(allowed, meanings @ np.array(self.centres, np.float32).T, -1)
        belongs = (cosines.max(axis=1) > _LEAST_COSINE) & (pushes.max(axis=1) > _LEAST_PUSH)
        return np.where(belongs, cosines.argmax(axis=1), NO_CONCEPT), cosines.max(axis=1)

    @functools.cached_property
    def _arrays(self) -> list[np.ndarray]:
        own = self.mean, self.deviations, self.polarity, self.probe
        return [np.array(values, np.float32) for values in own]


def find_concepts(
    found: Sequence[WordRelevance],
    output: Output,
    unit: Unit,
    count: int,
    layer: int = 0,
    encode: Encode | None = None,
    refine: Refine = refined,
) -> Concepts:
    """Finds at most `count` concepts. It finds none where no word has any relevance."""
    class_count = len(found[0].probabilities)
    gains = fit_gains(found, output, class_count)
    found = [with_gains(one, gains) for one in found if one.scores.any()]
    concepts = Concepts(unit, layer, _stored(gains), term_pushes(found, class_count))
    units = Units.of(found, unit, class_count)
    if not units.densities.any():
        return concepts
    vectors = units.vectors(found, encode)
    if unit is Unit.WORD:
        return _of_words(concepts, units, vectors, encode is None, count, refine)
    concepts = _with_space(concepts, vectors, units.pushes, encode is None, predicts=True)
    meanings, predicted = concepts.read(vectors)
    weights = np.minimum(np.abs(units.densities), _MOST_PASSAGE_DENSITY)
    # A topic starts from the passages that share a word, since the words recur in any sample.
    table = WordTable(map(terms, units.texts))
    common = table.units[:, table.counts >= np.clip(len(weights) // 300, *_ANCHOR_PASSAGES)].T

    def anchors(own: Float[np.ndarray, " N"]) -> Float[np.ndarray, "A D"]:
        return directions(common @ (meanings * own[:, None]))

    points = _Points(meanings, _blended(units.pushes, predicted), units.fields, weights)
    return _grouped(concepts, points, anchors, count, refine)


@dataclasses.dataclass(frozen=True)
class _Points:
    meanings: Float[np.ndarray, "N D"]
    pushes: Float[np.ndarray, "N C"]
    fields: Int[np.ndarray, " N"]
    weights: Float[np.ndarray, " N"]


def _of_words(
    concepts: Concepts,
    units: Units,
    vectors: Float[np.ndarray, "N D"],
    are_states: bool,
    count: int,
    refine: Refine,
) -> Concepts:
    """Groups the terms, so that a known word has one concept in all its places."""
    numbers: dict[tuple[int, str], int] = {}
    keys = zip(units.fields.tolist(), map(fold_word, units.texts), strict=True)
    owners = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    by_term = scipy.sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
    counts, sizes = np.bincount(owners), np.abs(units.densities)
    # Strong words weigh most. Frequent ones are damped, and so are those seen once or twice.
    weights = by_term @ np.minimum(sizes, MOST_DENSITY) ** 2 * counts**0.75 / (counts + 2)
    vectors, pushes = by_term @ vectors / counts[:, None], by_term @ units.pushes / counts[:, None]
    # Only the strongest words are grouped, until they are a good half of the texts' words.
    order = np.argsort(-(by_term @ sizes + 1) / (counts + 1), kind="stable")
    weights[order[np.cumsum(counts[order]) - counts[order] >= _SHARE_OF_WORDS * len(owners)]] = 0
    concepts = _with_space(concepts, vectors, pushes, are_states, predicts=False)
    fields = np.array([field for field, _ in numbers])
    points = _Points(concepts.read(vectors)[0], pushes, fields, weights)

    def anchors(own: Float[np.ndarray, " N"]) -> Float[np.ndarray, "A D"]:
        return points.meanings[np.argsort(-own, kind="stable")[:_ANCHOR_WORDS]]

    concepts = _grouped(concepts, points, anchors, count, refine)
    lexicon: list[dict[str, int]] = [{}, {}]
    if concepts.centres:
        nearest = concepts.nearest(points.meanings, pushes, fields)[0]
        for (field, key), n in numbers.items():
            lexicon[field][key] = int(nearest[n]) if weights[n] else NO_CONCEPT
    return dataclasses.replace(concepts, lexicon=lexicon)


def _with_space(
    concepts: Concepts,
    vectors: Float[np.ndarray, "N D"],
    pushes: Float[np.ndarray, "N C"],
    are_states: bool,
    predicts: bool,
) -> Concepts:
    """Adds what `Concepts.read` needs. A few of a classifier's own states dwarf the others."""
    mean, class_count = vectors.mean(axis=0), pushes.shape[1]
    deviations = np.maximum(vectors.std(axis=0), 1e-4) if are_states else np.ones_like(mean)
    points = _standardised(vectors, mean, deviations)
    polarity, probe = np.zeros(points.shape[1]), np.zeros((points.shape[1] + 1, class_count))
    # Among more than two classes, what tells them apart is the topic itself.
    if predicts and class_count == 2 and len(mean):
        polarity = directions(points.T @ (pushes[:, 0] - pushes[:, 0].mean()))
    if predicts:
        inputs = np.column_stack([points, np.full(len(points), _CONSTANT)])
        probe = np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(len(probe)), inputs.T @ pushes)
    arrays = {"mean": mean, "deviations": deviations, "polarity": polarity, "probe": probe}
    return dataclasses.replace(concepts, **{name: _stored(x) for name, x in arrays.items()})


def _grouped(
    concepts: Concepts,
    points: _Points,
    anchors: Callable[[Float[np.ndarray, " N"]], Float[np.ndarray, "A D"]],
    count: int,
    refine: Refine,
) -> Concepts:
    """Finds each sentence's topics, and keeps the weightiest pairs of a topic and a class."""
    of_passages, groups = concepts.unit is Unit.PASSAGE, []
    weights = points.weights * (points.pushes.max(axis=1) > _LEAST_PUSH)
    for field in np.unique(points.fields[weights > 0]).tolist():
        own = weights * (points.fields == field)
        # Most topics of passages have two sides. Most words' have one.
        size = max(1, round(count / (1 + of_passages) * own.sum() / weights.sum()))
        topics = anchored_centres(points.meanings, own, anchors(own), size, _LEAST_COSINE)
        cosines = points.meanings @ topics.T
        for topic, centre in enumerate(topics):
            inside = (cosines.argmax(axis=1) == topic) & (cosines[:, topic] > _LEAST_COSINE)
            held = own * (_sharing_meaning(points.meanings, own, inside) if of_passages else inside)
            by_class = np.bincount(points.pushes.argmax(axis=1), held)
            groups += [(total, centre, label, field) for label, total in enumerate(by_class)]
    kept: list[Any] = []
    for total, centre, *kind in sorted(groups, key=lambda group: -group[0]):
        repeats = any(kind == own and centre @ other > _DUPLICATE_COSINE for other, *own in kept)
        if total > _LEAST_WEIGHT * weights.sum() * of_passages and not repeats:
            kept.append((centre, *kind))
    if not kept:
        return concepts
    centres, classes, fields = map(np.array, zip(*kept[:count], strict=True))
    for field in np.unique(fields):
        own, inside = weights * (points.fields == field), fields == field
        centres[inside] = refine(
            points.meanings, points.pushes, own, centres[inside], classes[inside]
        )
    return dataclasses.replace(
        concepts, centres=_stored(centres), classes=classes.tolist(), fields=fields.tolist()
    )


def _sharing_meaning(
    meanings: Float[np.ndarray, "N D"],
    weights: Float[np.ndarray, " N"],
    inside: Bool[np.ndarray, " N"],
) -> Bool[np.ndarray, " N"]:
    """Marks the members that are near the others. Any few are near a centre that they help make."""
    parts, shares = meanings[inside] * weights[inside, None], inside.copy()
    others = directions(parts.sum(axis=0) - parts)
    shares[inside] = (meanings[inside] * others).sum(axis=1) > _LEAST_COSINE
    return shares


def _standardised(
    vectors: Float[np.ndarray, "N D"],
    mean: Float[np.ndarray, " D"],
    deviations: Float[np.ndarray, " D"],
) -> Float[np.ndarray, "N D"]:
    """Where nothing is known of meanings, all units have the same."""
    if not len(mean):
        return np.ones((len(vectors), 1), np.float32)
    return directions((vectors - mean) / deviations).astype(np.float32)


def _blended(
    pushes: Float[np.ndarray, "N C"], predicted: Float[np.ndarray, "N C"]
) -> Float[np.ndarray, "N C"]:
    return pushes + _PREDICTED_WEIGHT * predicted


def _stored(array: np.ndarray) -> Any:
    return array.astype(float).round(6).tolist()
