"""Each concept's strongest training texts, with the words that make it present in them."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.explain.fitted.concept_words import Rule, concept_relevance
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.keywords import TOP_SHARE
from hiconcept_jax.text.words import Word, split_words, term

_MOST_EXAMPLES = 40  # For one concept.
_SHORT = 48  # In tokens. Among texts this short, strength alone decides.
# The work that all highlights may take. Counting operations, not seconds, keeps runs repeatable.
_LEAST_BUDGET, _SHARE_OF_EXTRACTION = 5e11, 0.01
_TOKENS_OUTSIDE_FLAX = 100_000
_MOST_BOOST = 2.0
_PATCHES_EACH = 8


class Example(NamedTuple):
    row: int  # Among the texts that were searched.
    text: str
    score: float  # The concept's code in this text.
    words: list[Word]
    relevance: Float[np.ndarray, " W"]  # From 0 to 1.


def top_examples(
    reading: Reading, concepts: ConceptModel, ids: Sequence[int], extracted: int, rule: Rule
) -> dict[int, list[Example]]:
    """Returns each concept's examples, strongest first, and at least one if it is ever present.

    The work is kept to a share of what it took to extract that many texts.
    """
    classifier, texts = reading.classifier, reading.texts
    presence = scoring.presence(concepts, reading.activations)
    runs_again = classifier.can(Ability.TEXT) and not reading.token_level
    lengths = classifier.prepare(texts).lengths if runs_again else reading.activations.lengths
    queues = {i: _candidates(presence[:, i], lengths) for i in ids}
    if runs_again:
        queues = _within_budget(classifier, queues, lengths, extracted, rule)

    pairs = [
        (i, row) for i, own in queues.items() for row in sorted(own, key=lambda r: -presence[r, i])
    ]
    # One call for all concepts, so that they share their compiled shapes.
    quoted = reading.subset(np.array([row for _, row in pairs], int))
    columns = concept_relevance(quoted, concepts, [[i] for i, _ in pairs], rule)
    found: dict[int, list[Example]] = {i: [] for i in queues}
    for (i, row), column in zip(pairs, columns, strict=True):
        text, score = texts[row], float(presence[row, i])
        found[i].append(Example(row, text, score, split_words(text), column[:, 0]))
    return found


def top_patches(
    test: Reading, concepts: ConceptModel, ids: Sequence[int]
) -> UInt8[np.ndarray, "K n h w 3"] | None:
    """Returns each concept's strongest cell in its strongest pictures, for a model of pictures."""
    if not (test.token_level and test.classifier.can(Ability.PICTURES) and ids):
        return None
    scenes: Any = test.classifier.prepare(test.texts)
    codes = np.stack(scoring.token_codes(concepts, test.activations))
    top = np.argsort(-codes.max(axis=1), axis=0)[:_PATCHES_EACH]
    return np.array(
        [[scenes.patch(r, int(codes[r, :, i].argmax())) for r in top[:, i]] for i in ids]
    )


def boosts(examples: Mapping[int, Sequence[Example]], count: int) -> list[dict[str, float]]:
    """For each of `count` concepts, how relevant each word is beside the others in its texts.

    A word that only keeps a concept company gets less than 1, and so sinks among the keywords.
    """
    return [_boost(examples.get(i, ())) for i in range(count)]


def _boost(examples: Sequence[Example]) -> dict[str, float]:
    seen = collections.defaultdict(list)
    for example in examples:
        if example.relevance.any():
            usual = example.relevance[example.relevance > 0].mean()
            for word, value in zip(example.words, example.relevance, strict=True):
                seen[term(word)].append(float(value / usual))
    # One made-up ordinary occurrence keeps a single sighting from deciding.
    return {
        word: min((sum(values) + 1) / (len(values) + 1), _MOST_BOOST)
        for word, values in seen.items()
        if word
    }


def _candidates(presence: Float[np.ndarray, " N"], lengths: Int[np.ndarray, " N"]) -> list[int]:
    top = np.argsort(-presence, kind="stable")[: max(5, len(presence) // TOP_SHARE)]
    top = top[presence[top] > 0]
    shortest_first = np.argsort(np.maximum(lengths[top], _SHORT), kind="stable")
    return top[shortest_first][:_MOST_EXAMPLES].tolist()


def _within_budget(
    classifier: Network,
    queues: dict[int, list[int]],
    lengths: Int[np.ndarray, " N"],
    extracted: int,
    rule: Rule,
) -> dict[int, list[int]]:
    """Deals texts to the concepts in rounds, until the budget is spent."""
    extraction = extracted * classifier.forward_cost(int(lengths.mean()))
    least = _LEAST_BUDGET
    if classifier.body is None:  # There a small model's time goes to its calls, not to arithmetic.
        least = min(least, _TOKENS_OUTSIDE_FLAX * classifier.forward_cost(1))
    left = max(least, _SHARE_OF_EXTRACTION * extraction)
    dealt: dict[int, list[int]] = {i: [] for i in queues}
    for turn in range(_MOST_EXAMPLES):
        for i, queue in queues.items():
            if turn < len(queue):
                left -= rule.cost(classifier, int(lengths[queue[turn]]))
                if left < 0 and turn > 0:
                    return dealt
                dealt[i].append(queue[turn])
    return dealt
