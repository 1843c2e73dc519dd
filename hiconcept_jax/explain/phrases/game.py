"""A scoring function as a game among words, in which each distinct mask is evaluated once."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.base.errors import as_scores, require

# From masks, true where a word is visible, to class probabilities. One column is a plain score.
Score = Callable[[Bool[np.ndarray, "M W"]], Float[np.ndarray, "M C"]]
WordSet = int  # Bit i is set where word i is visible.


class Span(NamedTuple):
    start: int
    end: int  # Exclusive.
    score: float


class Attribution(NamedTuple):
    scores: Float[np.ndarray, " W"]  # Positive where a word supports what is explained.
    spans: Sequence[Span] = ()  # A hierarchy: any two are nested or apart. The root is first.
    phrases: Sequence[Span] = ()  # Scored phrases that may overlap.
    complete: bool = True  # False where a budget left spans undivided.


def word_set(start: int, end: int) -> WordSet:
    return (1 << end) - (1 << start)


def word_sets(masks: Bool[np.ndarray, "M W"]) -> list[WordSet]:
    rows = np.packbits(masks, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


class Game:
    """v(S) is the probability of the class that the whole text gets, with only S visible."""

    def __init__(self, score: Score, count: int) -> None:
        require(count >= 0, f"count is the number of words, and cannot be {count}.")
        self._score, self.count, self.everything = score, count, word_set(0, count)
        self._seen: dict[WordSet, list[float]] = {}
        self.evaluate([self.everything, 0])
        self._target = int(np.argmax(self._seen[self.everything]))

    @property
    def calls(self) -> int:
        return len(self._seen)

    def unseen(self, sets: Iterable[WordSet]) -> list[WordSet]:
        return [words for words in dict.fromkeys(sets) if words not in self._seen]

    def evaluate(self, sets: Iterable[WordSet]) -> None:
        """All that is new goes to the scoring function in one batch."""
        if not (new := self.unseen(sets)):
            return
        size = self.count // 8 + 1
        packed = np.frombuffer(b"".join(words.to_bytes(size, "little") for words in new), np.uint8)
        masks = np.unpackbits(packed.reshape(-1, size), axis=1, count=self.count, bitorder="little")
        rows = as_scores(self._score(masks.astype(bool)), len(new), "The scoring function", "mask")
        self._seen.update(zip(new, rows.tolist(), strict=True))

    def values(self, sets: Sequence[WordSet]) -> Float[np.ndarray, " M"]:
        self.evaluate(sets)
        return np.array([self._seen[words][self._target] for words in sets])

    def margins(self, sets: Sequence[WordSet]) -> Float[np.ndarray, " M"]:
        """The lead over the strongest other class or, for a plain score, over the empty text."""
        values = self.values(sets)
        if len(self._seen[0]) == 1:
            return values - self._seen[0][0]
        rows = np.array([self._seen[words] for words in sets]).reshape(-1, len(self._seen[0]))
        return values - np.delete(rows, self._target, axis=1).max(axis=1)
