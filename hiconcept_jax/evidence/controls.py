"""Control words: as frequent as the words under test, and otherwise unrelated."""

import bisect
import collections
import math
from collections.abc import Iterable, Sequence

import numpy as np

from hiconcept_jax.text.edits import join_words
from hiconcept_jax.text.words import Word, split_words, term, terms

_MATCHES = 20  # A control word is drawn from this many of the nearest frequency.


class Lexicon:
    """How often words occur in the training texts, and how they are usually written."""

    def __init__(self, texts: Iterable[str]) -> None:
        forms = collections.Counter(
            (term(word), word.text) for text in texts for word in split_words(text) if term(word)
        )
        self.counts: collections.Counter[str] = collections.Counter()
        self._spellings: dict[str, str] = {}
        for (word, spelling), count in forms.most_common():
            self.counts[word] += count
            self._spellings.setdefault(word, spelling)
        self._by_count = sorted(self.counts, key=lambda word: (self.counts[word], word))
        self._sorted_counts = [self.counts[word] for word in self._by_count]

    def written(self, phrase: str) -> str:
        """To a cased model, "spielberg" is not "Spielberg". Capitals that are given stay."""
        return join_words([self._spellings.get(word, word) for word in phrase.split()])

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
        return self.written(allowed[rng.choice(nearest)])

    def matched_phrase(self, phrase: str, avoid: set[str], rng: np.random.Generator) -> str:
        return join_words(
            [self.matched_word(word, avoid, rng) for word in terms(phrase) or [phrase]]
        )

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
