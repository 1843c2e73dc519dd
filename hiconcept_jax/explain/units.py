"""The units that concepts are made of: passages or, where texts are one clause long, words."""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.explain.relevance import WordRelevance
from hiconcept_jax.explain.shares import fields_of, toward_classes
from hiconcept_jax.text.excerpts import readable
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.passages import passage_numbers
from hiconcept_jax.text.words import lower_case, term

# From texts to vectors that stand for their meanings.
Encode = Callable[[Sequence[str]], Float[np.ndarray, "N D"]]

_FEWEST_PASSAGES = 1.75  # In the mean text. Questions to a bank have 1.4, and tweets 2.2.


class Unit(enum.StrEnum):
    PASSAGE = "passage"
    WORD = "word"

    @classmethod
    def suiting(cls, found: Sequence[WordRelevance]) -> "Unit":
        counts = [
            len(cls.PASSAGE.places(one)) / (1 + (PAIR_SEPARATOR in one.text)) for one in found
        ]
        return cls.PASSAGE if np.mean(counts) >= _FEWEST_PASSAGES else cls.WORD

    def places(self, one: WordRelevance) -> list[Int[np.ndarray, " w"]]:
        """Returns the words of each unit that the model read. Plain punctuation alone is none."""
        is_term = np.array([bool(term(word)) for word in one.words], bool) & one.read
        if self is Unit.WORD:
            return list(np.flatnonzero(is_term)[:, None])
        numbers = passage_numbers(one.text, one.words)
        return [np.flatnonzero((numbers == n) & one.read) for n in np.unique(numbers[is_term])]


class Units(NamedTuple):
    """All units of some texts, in order."""

    rows: Int[np.ndarray, " N"]
    places: list[Int[np.ndarray, " w"]]
    texts: list[str]
    fields: Int[np.ndarray, " N"]  # 1 in the second sentence of a pair.
    densities: Float[np.ndarray, " N"]  # Relevance, beside that of its text's mean unit.
    pushes: Float[np.ndarray, "N C"]  # The same, from -1 to 1 toward each class.

    @classmethod
    def of(cls, found: Sequence[WordRelevance], unit: Unit, class_count: int) -> "Units":
        rows, places, texts, fields = [], [], [], []
        densities, pushes = [np.zeros(0)], [np.zeros((0, class_count), np.float32)]
        for row, one in enumerate(found):
            own, field = unit.places(one), fields_of(one)
            sums = np.array([one.scores[words].sum() for words in own])
            densities.append(sums * len(own) / (np.abs(sums).sum() or 1))
            pushes.append(toward_classes(one, np.tanh(densities[-1]), class_count))
            rows += [row] * len(own)
            places += own
            texts += [one.text[one.words[w[0]].start : one.words[w[-1]].end] for w in own]
            fields += [field[words[0]] for words in own]
        texts = [lower_case(text) if unit is Unit.WORD else readable(text) for text in texts]
        numbers = np.array(rows, int), np.array(fields, int)
        return cls(
            numbers[0], places, texts, numbers[1], np.concatenate(densities), np.concatenate(pushes)
        )

    def vectors(
        self, found: Sequence[WordRelevance], encode: Encode | None
    ) -> Float[np.ndarray, "N D"]:
        """Without an encoder, a unit has the mean of its words' states in the classifier."""
        if encode:
            return encode(self.texts)
        own = zip(self.rows, self.places, strict=True)
        return np.array([found[row].states[words].astype(np.float32).mean(0) for row, words in own])
