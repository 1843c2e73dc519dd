"""Words that set a concept apart. There is no stop list, so "not" and "but" can be keywords."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

_KEYWORDS = 30
TOP_SHARE = 8  # A concept's top texts are its strongest eighth.
_ENDING = re.compile(r"(?:'s|i?ly|ing|i?ed|i?es|(?<!s)s|e|y)$")


class Keyword(NamedTuple):
    word: str
    weight: float  # The first keyword's is 1.


class WordTable:
    """Which words occur in which units. A unit is a text, or one occurrence of one word."""

    def __init__(self, units: Iterable[Iterable[str]]) -> None:
        ids: dict[str, int] = {}
        columns = [[ids.setdefault(word, len(ids)) for word in dict.fromkeys(u)] for u in units]
        ends = np.cumsum([0, *map(len, columns)])
        flat = np.fromiter((i for unit in columns for i in unit), int)
        self.words, self._ids = list(ids), ids
        self.units = sparse.csr_array((np.ones(len(flat)), flat, ends), (len(columns), len(ids)))

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, " V"]:
        """How many units hold each word."""
        return self.units.sum(axis=0).astype(int)

    def totals(self, values: Float[np.ndarray, "N K"]) -> Float[np.ndarray, "V K"]:
        """Sums the values of the units that hold each word."""
        return self.units.T @ values

    def holding(self, words: Iterable[str]) -> Bool[np.ndarray, " N"]:
        """Marks the units that hold any of the words."""
        held = np.zeros(self.units.shape[0], bool)
        for column in (self._ids[word] for word in words if word in self._ids):
            start, end = self._by_word.indptr[column : column + 2]
            held[self._by_word.indices[start:end]] = True
        return held

    @functools.cached_property
    def _by_word(self) -> sparse.csc_array:
        return self.units.tocsc()

    def excess(
        self, strength: Float[np.ndarray, "N K"], caution: float
    ) -> Float[np.ndarray, "K V"]:
        """How far above chance each concept is on each word's units, as a kind of z-score.

        `caution` is added to each word's count, so that a rare word cannot lead by luck.
        """
        counts, surplus = self.counts, self.totals(strength - strength.mean(axis=0)).T
        return surplus / np.sqrt(counts + caution) * (counts >= min(2, counts.max(initial=0)))

    def keywords(
        self, scores: Float[np.ndarray, " V"], boost: Mapping[str, float]
    ) -> list[Keyword]:
        """The best words by `scores` times `boost`, without two forms of one word."""
        scores = scores * np.array([boost.get(word, 1.0) for word in self.words])
        by_stem: dict[str, Keyword] = {}
        for i in np.argsort(-scores, kind="stable")[: 3 * _KEYWORDS]:
            if scores[i] > 0:
                weight = round(float(scores[i] / scores.max()), 4)
                by_stem.setdefault(stem(self.words[i]), Keyword(self.words[i], weight))
        return list(by_stem.values())[:_KEYWORDS]


def top_texts(presence: Float[np.ndarray, "N K"]) -> Float[np.ndarray, "N K"]:
    """1 for the texts in which each concept is strongest, ties included."""
    place = min(max(5, len(presence) // TOP_SHARE), len(presence)) - 1
    least = -np.partition(-presence, place, axis=0)[place]
    return ((presence >= least) & (presence > 0)).astype(np.float32)


def stem(word: str) -> str:
    """Strips common English endings, only to tell that two keywords are one."""
    shorter = _ENDING.sub("", word)
    if len(shorter) < 3 or not shorter[-1].isalpha():  # 100 is no form of 10.
        return word
    return shorter[:-1] if shorter[-1] == shorter[-2] else shorter


def words_of(keywords: Sequence[Keyword], count: int = 10) -> list[str]:
    return [keyword.word for keyword in keywords[:count]]
