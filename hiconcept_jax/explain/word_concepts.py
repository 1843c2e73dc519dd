"""Word concepts: groups of words that the model treats alike, and that hold its relevance."""

import collections
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.clustering import directions, find_centres
from hiconcept_jax.explain.relevance import NO_CLASS, WordRelevance
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import term

NO_CONCEPT = -1
# These were chosen on validation rows. docs/method.md gives the method.
_LEADING_TERMS, _ROUNDS = 250, 3
_PUSH_WEIGHT = 0.8  # Beside the state's 1. It parts "best" from "worst", whose states are alike.
_LEAST_COSINE = 0.15
_SHARE_OF_WORDS = 0.55
MOST_DENSITY = 8.0  # So that one text can't make a word lead.
_GAIN_RIDGE, _GAIN_RANGE = 3.0, 4.0


@dataclasses.dataclass(frozen=True)
class WordConcepts:
    """What `word_concepts.json` holds: all that it takes to account for a new text."""

    layer: int
    # Each class's factor on the relevance that speaks for it. The last is for `NO_CLASS`.
    gains: list[float]
    means: list[list[float]]  # Of the states of one-token words, and of longer ones.
    deviations: list[float]
    centres: list[list[float]]
    fields: list[int]  # Each concept's sentence: 1 for the second of a pair.
    lexicon: list[dict[str, int]]  # For each sentence, the concept of every term that was seen.
    # The class that each term speaks for most, and how strongly beside the mean word.
    pushes: dict[str, tuple[int, float]]

    @property
    def count(self) -> int:
        return len(self.centres)

    def keys(self, concept: int) -> list[str]:
        """Returns a concept's terms. Those of a second sentence start with the pair's separator."""
        field = self.fields[concept]
        own = (key for key, owner in self.lexicon[field].items() if owner == concept)
        return [PAIR_SEPARATOR * field + key for key in own]

    def calibrated(self, one: WordRelevance) -> WordRelevance:
        return _with_gains(one, np.array(self.gains))

    def members(self, one: WordRelevance) -> Int[np.ndarray, " W"]:
        """Returns each word's concept. A new term goes to the nearest centre, if one is near."""
        found = np.full(len(one.words), NO_CONCEPT)
        if not (self.count and len(found)):
            return found
        means, deviations, centres = self._arrays
        fields = fields_of(one)
        pushes = _pushes(one, len(self.gains) - 1) / 1.5
        points = _points(_standardised(one, means, deviations), pushes)
        cosines = np.where(fields[:, None] == np.array(self.fields), points @ centres.T, -1)
        nearest = np.where(cosines.max(axis=1) > _LEAST_COSINE, cosines.argmax(axis=1), NO_CONCEPT)
        for place, word in enumerate(one.words):
            if (key := term(word)) and one.read[place]:
                found[place] = self.lexicon[fields[place]].get(key, nearest[place])
        return found

    @functools.cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(x, np.float32) for x in (self.means, self.deviations, self.centres)]


def fields_of(one: WordRelevance) -> Int[np.ndarray, " W"]:
    border = one.text.find(PAIR_SEPARATOR)
    return np.array([0 <= border < word.start for word in one.words], int)


def shares_of(one: WordRelevance) -> Float[np.ndarray, " W"]:
    """Returns each word's signed share of its text's absolute relevance."""
    return one.scores / (np.abs(one.scores).sum() or 1)


def toward_classes(
    one: WordRelevance, values: Float[np.ndarray, " W"], class_count: int
) -> Float[np.ndarray, "W C"]:
    """Books each value for the margin's first class, and against its second."""
    sides = np.zeros(class_count, np.float32)
    sides[one.classes[0]] = 1
    if one.classes[1] != NO_CLASS:
        sides[one.classes[1]] = -1
    return values[:, None].astype(np.float32) * sides


def fit_word_concepts(
    found: Sequence[WordRelevance], output: Output, class_count: int, count: int, layer: int
) -> WordConcepts:
    """Finds at most `count` concepts. It finds none where no word has any relevance."""
    gains = _gains(found, output, class_count)
    found = [_with_gains(one, gains) for one in found if one.scores.any()]
    keys = [
        (int(field), term(word) if read else "")
        for one in found
        for field, word, read in zip(fields_of(one), one.words, one.read, strict=True)
    ]
    numbers = {key: n for n, key in enumerate(dict.fromkeys(key for key in keys if key[1]))}
    if not numbers:
        return WordConcepts(layer, gains.tolist(), [], [], [], [], [{}, {}], {})
    places = np.array([place for place, key in enumerate(keys) if key[1]])
    owners = np.array([numbers[keys[place]] for place in places])
    by_term = scipy.sparse.csr_array(
        (np.ones(len(places), np.float32), (owners, places)), shape=(len(numbers), len(keys))
    )

    means, deviations = _moments(found, places)
    density = np.abs(np.concatenate([_densities(one) for one in found]))
    states = np.concatenate([_standardised(one, means, deviations) for one in found])
    pushes = np.concatenate([_pushes(one, class_count) for one in found])
    counts = np.bincount(owners)
    points = _points(
        by_term @ (states * (density[:, None].astype(np.float32) + 1e-9)),
        by_term @ pushes / (counts[:, None] + 0.5),
    )
    # Strong words weigh most. Frequent ones are damped, and so are those seen once or twice.
    weights = by_term @ np.minimum(density, MOST_DENSITY) ** 2 * counts**0.75 / (counts + 2)
    term_fields = np.array([field for field, _ in numbers])
    centres, fields = _centres_by_field(points, weights, term_fields, count)

    cosines = np.where(term_fields[:, None] == fields, points @ centres.T, -1)
    strengths = (by_term @ density + 1) / (counts + 1)
    eligible = (cosines.max(axis=1) > _LEAST_COSINE) & (weights > 0)
    order = np.argsort(-strengths * eligible, kind="stable")
    before = np.cumsum(counts[order]) - counts[order]
    eligible[order[before >= _SHARE_OF_WORDS * sum(one.read.sum() for one in found)]] = False
    nearest = cosines.argmax(axis=1)
    held = np.bincount(nearest, eligible * (by_term @ density), len(centres))
    kept = np.argsort(-held, kind="stable")[: np.count_nonzero(held)]
    ids = {int(old): new for new, old in enumerate(kept)}

    lexicon: list[dict[str, int]] = [{}, {}]
    for (field, key), n in numbers.items():
        lexicon[field][key] = ids[nearest[n]] if eligible[n] else NO_CONCEPT
    arrays = (x.astype(float).round(6).tolist() for x in (gains, means, deviations, centres[kept]))
    return WordConcepts(
        layer, *arrays, fields[kept].tolist(), lexicon, _term_pushes(found, class_count)
    )  # type: ignore[call-arg, arg-type]


def _term_pushes(found: Sequence[WordRelevance], class_count: int) -> dict[str, tuple[int, float]]:
    seen = collections.defaultdict(list)
    for one in found:
        values = toward_classes(one, _densities(one), class_count)
        for place in np.flatnonzero(one.read):
            seen[term(one.words[place])].append(values[place])
    nets = {key: np.sum(values, axis=0) for key, values in seen.items() if key}
    # One made-up ordinary occurrence keeps a single sighting from deciding.
    return {
        key: (int(net.argmax()), round((max(float(net.max()), 0) + 1) / (len(seen[key]) + 1), 2))
        for key, net in nets.items()
    }


def _gains(
    found: Sequence[WordRelevance], output: Output, class_count: int
) -> Float[np.ndarray, " C+1"]:
    """Scales relevance to the margin, by ridge regression toward one common factor.

    The biases inside a model absorb relevance, and more for one class than for another. So the
    raw sum can be several times the margin, and lean to one side.
    """
    sums, margins = np.zeros((len(found), class_count + 1)), np.array([o.margin for o in found])
    for row, one in enumerate(found):
        sums[row, list(one.classes)] = one.scores.clip(0).sum(), one.scores.clip(None, 0).sum()
    if output.has_level:
        sums, margins = sums - sums.mean(axis=0), margins - margins.mean()
    totals = sums.sum(axis=1)
    if totals @ margins <= 0:
        return np.ones(class_count + 1)
    common = totals @ margins / (totals @ totals)
    ridge = _GAIN_RIDGE * np.mean(totals**2) * np.eye(class_count + 1)
    own = np.linalg.solve(sums.T @ sums + ridge, sums.T @ (margins - common * totals))
    return (common + own).clip(common / _GAIN_RANGE, common * _GAIN_RANGE)


def _with_gains(one: WordRelevance, gains: Float[np.ndarray, " C+1"]) -> WordRelevance:
    return one._replace(scores=one.scores * np.where(one.scores > 0, *gains[list(one.classes)]))


def _moments(
    found: Sequence[WordRelevance], places: Int[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, "2 D"], Float[np.ndarray, " D"]]:
    """Words of several tokens get their own mean, or they would form a concept of their own."""
    states = np.concatenate([one.states for one in found])[places].astype(np.float32)
    several = np.concatenate([one.tokens > 1 for one in found])[places]
    means = [states[own if own.any() else slice(None)].mean(axis=0) for own in (~several, several)]
    return np.array(means), np.maximum(states.std(axis=0), 1e-4)


def _standardised(
    one: WordRelevance, means: Float[np.ndarray, "2 D"], deviations: Float[np.ndarray, " D"]
) -> Float[np.ndarray, "W D"]:
    own_means = means[(one.tokens > 1).astype(int)]
    return directions((one.states.astype(np.float32) - own_means) / deviations)


def _densities(one: WordRelevance) -> Float[np.ndarray, " W"]:
    """Returns each word's relevance beside the mean word's."""
    return shares_of(one) * one.read.sum()


def _pushes(one: WordRelevance, class_count: int) -> Float[np.ndarray, "W C"]:
    return toward_classes(one, np.tanh(_densities(one) / 2) / np.sqrt(2), class_count)


def _points(
    states: Float[np.ndarray, "N D"], pushes: Float[np.ndarray, "N C"]
) -> Float[np.ndarray, "N D+C"]:
    return directions(np.hstack([directions(states), _PUSH_WEIGHT * pushes])).astype(np.float32)


def _centres_by_field(
    points: Float[np.ndarray, "N F"],
    weights: Float[np.ndarray, " N"],
    fields: Int[np.ndarray, " N"],
    count: int,
) -> tuple[Float[np.ndarray, "K F"], Int[np.ndarray, " K"]]:
    """Each sentence of a pair gets concepts of its own, in proportion to its weight."""
    second = round(count * weights[fields == 1].sum() / (weights.sum() or 1))
    found = {
        field: find_centres(points[own], weights[own], size, max(_LEADING_TERMS, 4 * size), _ROUNDS)
        for field, size in enumerate((count - second, second))
        if size and (own := fields == field).any()
    }
    owners = [field for field, centres in found.items() for _ in centres]
    return np.concatenate([points[:0], *found.values()]), np.array(owners, int)
