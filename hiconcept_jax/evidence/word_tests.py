"""Takes words out of texts and puts them into others, beside control words of like frequency."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.evidence.lexicon import Lexicon
from hiconcept_jax.evidence.predictor import Predictor, movement
from hiconcept_jax.evidence.statistics import Effect, paired_effect
from hiconcept_jax.text.edits import first_words, insert_phrase, join_words, replace_words
from hiconcept_jax.text.words import Word, split_words, term

_CARRIER_WORDS = 24  # In a long text that is sure of its class, no single word shows.


@dataclasses.dataclass(frozen=True)
class WordSet:
    places: Sequence[Sequence[Word]]  # Where it occurs in each text.
    vocabulary: Sequence[str]  # What to insert elsewhere.

    @classmethod
    def of_phrases(cls, phrases: Sequence[str], texts: Sequence[str]) -> "WordSet":
        def keys(words: Sequence[Word]) -> list[str]:
            return [term(word) or word.text for word in words]  # Punctuation counts too.

        wanted = [join_words(keys(split_words(phrase))) for phrase in phrases]
        places = []
        for text in texts:
            words = split_words(text)
            seen = keys(words)
            inside = {i for phrase in wanted for i in _places_of(phrase, seen)}
            places.append([words[i] for i in sorted(inside)])
        return cls(places, phrases)


def _places_of(phrase: str, words: Sequence[str]) -> Iterator[int]:
    """Yields the indexes of the words that spell the phrase, however it splits by itself."""
    for start, first in enumerate(words):
        end, joined = start + 1, first
        while joined != phrase and phrase.startswith(joined) and end < len(words):
            end += 1
            joined = join_words(words[start:end])
        if joined == phrase:
            yield from range(start, end)


class Removal(NamedTuple):
    rows: Int[np.ndarray, " n"]  # The texts that hold the words.
    edited: Float[np.ndarray, "n C"]
    effect: Effect
    per_word: float | None
    control_per_word: float | None


@dataclasses.dataclass(frozen=True)
class WordTester:
    predictor: Predictor
    texts: Sequence[str]
    lexicon: Lexicon
    substitute: bool  # Replace words by others of like frequency, instead of deleting them.
    carriers: int
    rng: np.random.Generator

    def removal(self, words: WordSet) -> Removal:
        rows = np.array([row for row, places in enumerate(words.places) if places], int)
        own_texts, control_texts, counts = [], [], []
        for row in rows:
            text, own = self.texts[row], words.places[row]
            others = [word for word in split_words(text) if term(word) and word not in own]
            controls = self.lexicon.matched_places(own, others, self.rng)
            own_texts.append(self._without(text, own, words))
            control_texts.append(self._without(text, controls, words))
            counts.append((len(own), len(controls)))
        before = self.predictor([self.texts[row] for row in rows])
        edited, controlled = np.split(self.predictor(own_texts + control_texts), 2)
        # A text with too few other words has no fair control, so it takes no part in the test.
        fair = np.array([own == control for own, control in counts], bool)
        moved, control = movement(before, edited)[fair], movement(before, controlled)[fair]
        total = sum(own for own, control in counts if own == control)
        per_word = (float(x.sum() / total) if total else None for x in (moved, control))
        return Removal(rows, edited, paired_effect(moved, control), *per_word)

    def insertion(self, words: WordSet) -> Effect:
        rows = [row for row, places in enumerate(words.places) if not places][: self.carriers]
        carriers = [first_words(self.texts[row], _CARRIER_WORDS) for row in rows]
        if not (carriers and words.vocabulary):
            return Effect(0)
        own, control = [], []
        for i, carrier in enumerate(carriers):
            phrase, place = words.vocabulary[i % len(words.vocabulary)], self.rng.random()
            matched = self.lexicon.matched_phrase(phrase, set(words.vocabulary), self.rng)
            own.append(insert_phrase(carrier, self.lexicon.written(phrase), place))
            control.append(insert_phrase(carrier, matched, place))
        before, *after = np.split(self.predictor(carriers + own + control), 3)
        return paired_effect(*(movement(before, probabilities) for probabilities in after))

    def _without(self, text: str, places: Sequence[Word], words: WordSet) -> str:
        if not self.substitute:
            return replace_words(text, places)
        avoid = set(words.vocabulary)
        others = [self.lexicon.matched_word(term(word), avoid, self.rng) for word in places]
        return replace_words(text, places, others)
