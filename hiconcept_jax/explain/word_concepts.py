"""The word concepts that format 1 stored. They still account for new texts as they did."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from hiconcept_jax.core.clustering import directions
from hiconcept_jax.explain.relevance import WordRelevance
from hiconcept_jax.explain.shares import NO_CONCEPT, densities, fields_of, toward_classes
from hiconcept_jax.text.words import term

_PUSH_WEIGHT, _LEAST_COSINE = 0.8, 0.15


@dataclasses.dataclass(frozen=True)
class WordConcepts:
    """Its fields mean what those of `Concepts` do. A centre joins a state and a push."""

    layer: int
    gains: list[float]
    means: list[list[float]]  # Of the states of one-token words, and of longer ones.
    deviations: list[float]
    centres: list[list[float]]
    fields: list[int]
    lexicon: list[dict[str, int]]
    pushes: dict[str, tuple[int, float]]

    def members(
        self, found: Sequence[WordRelevance], encode: object = None
    ) -> list[Int[np.ndarray, " W"]]:
        """Returns each word's concept. A new term goes to the nearest centre, if one is near."""
        means, centres = np.array(self.means, np.float32), np.array(self.centres, np.float32)
        members = [np.full(len(one.words), NO_CONCEPT) for one in found]
        for one, own in zip(found, members, strict=True):
            if not (len(centres) and len(own)):
                continue
            states = one.states.astype(np.float32) - means[(one.tokens > 1).astype(int)]
            sizes = np.tanh(densities(one) / 2) / np.sqrt(2) / 1.5
            pushes = _PUSH_WEIGHT * toward_classes(one, sizes, len(self.gains) - 1)
            points = directions(np.hstack([directions(states / self.deviations), pushes]))
            fields = fields_of(one)
            cosines = np.where(fields[:, None] == np.array(self.fields), points @ centres.T, -1)
            nearest = np.where(cosines.max(1) > _LEAST_COSINE, cosines.argmax(1), NO_CONCEPT)
            for place, word in enumerate(one.words):
                if (key := term(word)) and one.read[place]:
                    own[place] = self.lexicon[fields[place]].get(key, nearest[place])
        return members
