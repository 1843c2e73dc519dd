"""Takes words out of texts and puts them into others, beside control words that are like them."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.text.edits import find_phrases, first_words, insert_phrase, replace_words
from hiconcept_jax.text.words import Word, split_words, term, terms
from hiconcept_jax.trials.lexicon import Lexicon
from hiconcept_jax.trials.statistics import Pushes

_CARRIER_WORDS = 10  # In a long text that is sure of its class, no single word shows.
# Of the control lists, by strength, the middle three count. A word that neither the data nor the
# tokenizer knows is a heap of pieces, each with its own quirk, and must beat the strongest three.
_CONTROLS, _MIDDLE, _STRONGEST, _PIECES = 7, slice(2, 5), slice(4, 7), 3


@dataclasses.dataclass(frozen=True)
class WordSet:
    places: Sequence[Sequence[Word]]  # Where it occurs in each text.
    vocabulary: Sequence[str]  # What to insert elsewhere.

    @classmethod
    def of_phrases(cls, phrases: Sequence[str], texts: Sequence[str]) -> "WordSet":
        found = (find_phrases(text, phrases) for text in texts)
        return cls(
            [sorted({*itertools.chain(*own)}, key=lambda w: w.start) for own in found], phrases
        )


class Changes(NamedTuple):
    probability: Pushes
    log_odds: Pushes


_UNTESTED = Changes(*[Pushes(np.empty((0, 1)), np.empty((0, 1)))] * 2)


def directions(output: Output, names: Sequence[str]) -> list[str]:
    """Names the ways in which words can push. One of several labels can also just be lowered."""
    return [*names, *(f"not {name}" for name in names if output is Output.MULTI_LABEL)]


class Removal(NamedTuple):
    rows: Int[np.ndarray, " n"]  # The texts that hold the words.
    edited: Float[np.ndarray, "n C"]
    changes: Changes
    per_word: float | None
    control_per_word: float | None
    fair: Bool[np.ndarray, " n"]  # The texts that have a control, and so are in `changes`.


@dataclasses.dataclass(frozen=True)
class WordTester:
    predictor: Predictor
    texts: Sequence[str]
    lexicon: Lexicon
    substitute: bool  # Replace words by others of like frequency, instead of deleting them.
    carriers: int
    seed: int  # Each test starts from it, so no set's controls depend on the other sets.

    def removal_texts(self, words: WordSet) -> tuple[np.ndarray, list[str], list[tuple[int, int]]]:
        """Returns the rows that hold the words, their edits and then their controls, and how many
        words each of the two takes out.
        """
        rows = np.array([row for row, places in enumerate(words.places) if places], int)
        own_texts, control_texts, counts, rng = [], [], [], np.random.default_rng(self.seed)
        for row in rows:
            text, own = self.texts[row], words.places[row]
            others = [word for word in split_words(text) if term(word) and word not in own]
            controls = self.lexicon.matched_places(own, others, rng)
            own_texts.append(self._without(text, own, words, rng))
            control_texts.append(self._without(text, controls, words, rng))
            counts.append((len(own), len(controls)))
        return rows, own_texts + control_texts, counts

    def removal(self, words: WordSet) -> Removal:
        rows, texts, counts = self.removal_texts(words)
        before = self.predictor([self.texts[row] for row in rows])
        edited, controlled = np.split(self.predictor(texts), 2)
        # A text with too few other words has no fair control, so it takes no part in the test.
        fair = np.array([own == control for own, control in counts], bool)
        fair &= self.predictor.scored(
            [self.texts[r] for r in rows], texts[: len(rows)], texts[len(rows) :]
        )
        moved, control = (
            np.abs(after - before).max(axis=-1)[fair] for after in (edited, controlled)
        )
        total = sum(own for own, _ in itertools.compress(counts, fair))
        per_word, per_control = (
            float(x.sum() / total) if total else None for x in (moved, control)
        )
        # Each text has other control words, so each counts in its own direction.
        pushes = self._pushes(np.stack([edited, controlled])[:, fair], before[fair])
        changes = Changes(*(Pushes(own, np.abs(other)) for own, other in pushes))
        return Removal(rows, edited, changes, per_word, per_control, fair)

    def insertion(self, words: WordSet) -> Changes:
        """Puts the words, and then each list of controls, in the same places of the same texts."""
        rows = [row for row in self._classes_in_turn if not words.places[row]][: self.carriers]
        carriers = [first_words(self.texts[row], _CARRIER_WORDS) for row in rows]
        if not (carriers and words.vocabulary):
            return _UNTESTED
        rng = np.random.default_rng(self.seed)
        places = rng.random(len(carriers))
        phrases = [self._with_controls(phrase, words, rng) for phrase in words.vocabulary]
        edited = [
            insert_phrase(carrier, phrase, place)
            for listed in zip(*phrases, strict=True)
            for carrier, place, phrase in zip(carriers, places, itertools.cycle(listed))
        ]
        after = self.predictor(edited).reshape(1 + _CONTROLS, len(carriers), -1)
        pushes = self._pushes(self.predictor(carriers), after)
        strengths = pushes[1][1:].mean(axis=1)
        unknown = all(map(self._is_unknown, words.vocabulary))
        typical = np.argsort(strengths.max(axis=1))[_STRONGEST if unknown else _MIDDLE]
        toward = strengths[typical].argmax(axis=1)
        return Changes(*(Pushes(p[0], p[1 + typical, :, toward].mean(0)[:, None]) for p in pushes))

    @functools.cached_property
    def _classes_in_turn(self) -> list[int]:
        """Orders the texts so that the first hold each prediction equally often."""
        seen, turns = collections.Counter[bytes](), []
        for decision in self.predictor.predict_edits(self.texts).decisions:
            seen[decision.tobytes()] += 1
            turns.append(seen[decision.tobytes()])
        return np.argsort(turns, kind="stable").tolist()

    def _is_unknown(self, phrase: str) -> bool:
        words = terms(phrase) or [phrase]
        unseen = not any(self.lexicon.counts[word] for word in words)
        return unseen and bool(self.lexicon.tokens(words).min() >= _PIECES)

    def _with_controls(self, phrase: str, words: WordSet, rng: np.random.Generator) -> list[str]:
        """Returns the phrase as written, and then its controls, which differ where they can."""
        avoid = set(words.vocabulary)
        drawn = (self.lexicon.matched_phrase(phrase, avoid, rng) for _ in range(2 * _CONTROLS))
        controls = itertools.islice(itertools.cycle(dict.fromkeys(drawn)), _CONTROLS)
        return [self.lexicon.written(phrase), *controls]

    def _pushes(self, without: np.ndarray, held: np.ndarray) -> list[Float[np.ndarray, "S N D"]]:
        """Returns what holding words adds in each direction, in probability and in log-odds."""
        output = self.predictor.output
        pushes = [held - without, output.log_odds(held) - output.log_odds(without)]
        if output is Output.MULTI_LABEL:
            return [np.concatenate([push, -push], axis=-1) for push in pushes]
        return pushes

    def _without(
        self, text: str, places: Sequence[Word], words: WordSet, rng: np.random.Generator
    ) -> str:
        if not self.substitute:
            return replace_words(text, places)
        avoid = set(words.vocabulary)
        others = [self.lexicon.matched_word(term(word), avoid, rng) for word in places]
        return replace_words(text, places, others)
