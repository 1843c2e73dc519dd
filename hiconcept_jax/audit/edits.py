"""Edits of real text, and control words to compare them with."""

import bisect
import collections
import math
from collections.abc import Iterable, Sequence

import numpy as np

from hiconcept_jax.attribution.words import Word, split_words, term

_MATCHES = 20  # A control word is drawn from this many of the nearest frequency.


def replace_words(
    text: str, words: Sequence[Word], substitutes: Sequence[str] | None = None
) -> str:
    """Deletes the words, or puts the substitutes in their places."""
    changes = zip(words, substitutes or [""] * len(words), strict=True)
    for word, substitute in sorted(changes, key=lambda change: -change[0].start):
        before, after = text[: word.start], text[word.end :]
        if not substitute and (not before or before.endswith(" ")):
            # One space goes with the word: byte-level tokenizers would notice a second.
            before, after = (before, after[1:]) if after.startswith(" ") else (before[:-1], after)
        text = before + substitute + after
    return text


def insert_phrase(text: str, phrase: str, place: float) -> str:
    """Puts the phrase before the word that lies `place`, from 0 to 1, through the text."""
    starts = [word.start for word in split_words(text) if text[word.start - 1 : word.start] == " "]
    start = [0, *starts][min(int(place * (len(starts) + 1)), len(starts))]
    return f"{text[:start]}{phrase} {text[start:]}"


def first_words(text: str, count: int) -> str:
    words = split_words(text)
    return text[: words[count - 1].end] if len(words) > count else text


class Lexicon:
    """How often words occur in the training texts."""

    def __init__(self, documents: Iterable[Sequence[str]]) -> None:
        self.counts = collections.Counter(word for document in documents for word in document)
        self._by_count = sorted(self.counts, key=lambda word: (self.counts[word], word))
        self._sorted_counts = [self.counts[word] for word in self._by_count]

    def matched_word(self, word: str, avoid: set[str], rng: np.random.Generator) -> str:
        """A random word that is about as frequent."""
        count = self.counts[word]
        low, high = (
            find(self._sorted_counts, count) for find in (bisect.bisect_left, bisect.bisect)
        )
        reach = _MATCHES // 2 + len(avoid)
        near = self._by_count[max(0, low - reach) : high + reach]
        allowed = [other for other in near if other not in avoid and other != word] or near
        gaps = np.array([self._gap(word, other) for other in allowed])
        nearest = np.argsort(gaps + 1e-6 * rng.random(len(gaps)))[:_MATCHES]
        return allowed[rng.choice(nearest)]

    def matched_phrase(self, phrase: str, avoid: set[str], rng: np.random.Generator) -> str:
        return " ".join(self.matched_word(word, avoid, rng) for word in phrase.lower().split())

    def matched_places(
        self, targets: Sequence[Word], others: Sequence[Word], rng: np.random.Generator
    ) -> list[Word]:
        """For each target, the unused word of `others` whose frequency is nearest."""
        free, chosen = [others[i] for i in rng.permutation(len(others))], []
        for target in targets[: len(others)]:
            chosen.append(min(free, key=lambda other: self._gap(term(target), term(other))))
            free.remove(chosen[-1])
        return chosen

    def _gap(self, word: str, other: str) -> float:
        return abs(math.log((self.counts[word] + 1) / (self.counts[other] + 1)))
