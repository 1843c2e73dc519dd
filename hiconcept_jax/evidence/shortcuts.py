"""Finds words and phrases whose mere insertion flips predictions.

Removal cannot find them: where a shortcut agrees with the rest of the text, deleting it changes
nothing. Many candidates are screened in a few short texts. The best are then measured in whole
texts that took no part in the screening, so that their rates are not flattered by it.
"""

import collections
import dataclasses
import itertools
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.evidence.lexicon import Lexicon
from hiconcept_jax.evidence.predictor import Predictor
from hiconcept_jax.evidence.statistics import FEWEST_TEXTS, share_interval
from hiconcept_jax.text.edits import first_words, insert_phrase, join_words
from hiconcept_jax.text.keywords import WordTable

# Each round of screening: texts for each class, their length in words, and the survivors.
_ROUNDS = ((1, 10, 80), (4, 28, 20))
_CONTROLS = 3  # Control insertions in each text.
_TIMES_CONTROL, _LEAST_RATE = 3, 0.1
_RARE_SHARE = 0.05

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FlippedText:
    text: str
    before: float  # The probability of the shortcut's class.
    after: float


@dataclasses.dataclass(frozen=True)
class Shortcut:
    word: str
    label: str
    flip_rate: float
    flip_interval: tuple[float, float]
    control_rate: float
    texts: int
    share_of_texts: float
    rare: bool
    score: float
    examples: list[FlippedText]


class Candidate(NamedTuple):
    phrase: str
    share: float  # Of the training texts that hold it.

    @property
    def rarity(self) -> float:
        """A model is right to learn a common word of its task, and a rare one is more suspect."""
        return -math.log(min(max(self.share, 0.01), 0.9))


def candidates(
    documents: Sequence[Sequence[str]], chosen: Bool[np.ndarray, "N C"], count: int
) -> list[Candidate]:
    """The words and word pairs that go most with one predicted class."""
    units = [[*words, *map(" ".join, itertools.pairwise(words))] for words in documents]
    table = WordTable(units)
    seen = collections.Counter(phrase for unit in units for phrase in set(unit))
    # Each class is scaled by its own spread, so that a small class's words can compete.
    scores = (
        table.excess(chosen.astype(np.float32), 1.0) / (chosen.std(axis=0)[:, None] + 1e-9)
    ).max(axis=0)
    ranked = [table.words[i] for i in np.argsort(-scores, kind="stable")]
    pairs = [phrase for phrase in ranked if " " in phrase and seen[phrase] > 2][: count // 5]
    words = [phrase for phrase in ranked if " " not in phrase][: count - len(pairs)]
    return [Candidate(phrase, seen[phrase] / len(documents)) for phrase in words + pairs]


@dataclasses.dataclass(frozen=True)
class ShortcutSearch:
    predictor: Predictor
    lexicon: Lexicon
    class_names: Sequence[str]
    rng: np.random.Generator

    def screen(
        self, pool: Sequence[Candidate], texts: Sequence[str]
    ) -> list[tuple[Candidate, int]]:
        """The most promising candidates, each with the class that it pushes toward."""
        survivors: list[tuple[Candidate, int]] = []
        for each, length, keep in _ROUNDS:
            carriers = self._balanced([first_words(text, length) for text in texts], each)
            phrases = [candidate.phrase for candidate in pool]
            push = self._push(phrases, carriers)
            strength = dict(zip(phrases, push.max(axis=1), strict=True))
            # A pair stays only if it does clearly more than either of its words.
            adds = [
                all(strength[phrase] > 1.5 * strength.get(word, 0) for word in phrase.split())
                for phrase in phrases
            ]
            rarity = np.array(
                [c.rarity * (add or " " not in c.phrase) for c, add in zip(pool, adds, strict=True)]
            )
            best = np.argsort(-push.max(axis=1) * rarity, kind="stable")[:keep]
            survivors = [(pool[i], int(push[i].argmax())) for i in best if rarity[i]]
            pool = [candidate for candidate, _ in survivors]
        return survivors

    def measure(
        self, survivors: Sequence[tuple[Candidate, int]], texts: Sequence[str], most: int
    ) -> list[Shortcut]:
        """Those that flip far more predictions than controls do, strongest first."""
        found = []
        for label in sorted({label for _, label in survivors}):
            rows = np.flatnonzero(~self.predictor.chosen(self.predictor(texts))[:, label])[:most]
            carriers, places = [texts[row] for row in rows], 0.8 * self.rng.random(len(rows))
            own = [candidate for candidate, toward in survivors if toward == label]
            if len(carriers) < FEWEST_TEXTS:
                logger.warning(
                    "Shortcuts toward %s were not tested: only %d test texts have another class.",
                    *(self.class_names[label], len(carriers)),
                )
            else:
                control = self._control_rate(own, label, carriers, places)
                found += [self._record(c, label, carriers, places, control) for c in own]
        flagged = [
            record
            for record in found
            if record.flip_interval[0] > max(_TIMES_CONTROL * record.control_rate, _LEAST_RATE)
        ]
        return sorted(flagged, key=lambda record: -record.score)

    def _balanced(self, texts: Sequence[str], each: int) -> list[str]:
        """Up to `each` texts of each of a few predicted classes."""
        groups = collections.defaultdict(list)
        for text, chosen in zip(texts, self.predictor.chosen(self.predictor(texts)), strict=True):
            groups[chosen.tobytes()].append(text)
        return [text for group in list(groups.values())[:4] for text in group[:each]]

    def _push(self, phrases: Sequence[str], carriers: Sequence[str]) -> Float[np.ndarray, "N C"]:
        """The mean rise in each class's log-odds, in the carriers that are not of that class."""
        places = self.rng.random(len(carriers))
        edited = [
            insert_phrase(carrier, phrase, place)
            for phrase in map(self.lexicon.written, phrases)
            for carrier, place in zip(carriers, places, strict=True)
        ]
        before = self.predictor(carriers)
        after = self.predictor(edited).reshape(len(phrases), *before.shape)
        outside = ~self.predictor.chosen(before)
        log_odds = self.predictor.output.log_odds
        rise = (log_odds(after) - log_odds(before)) * outside
        return rise.sum(axis=1) / np.maximum(outside.sum(axis=0), 1)

    def _control_rate(
        self, own: Sequence[Candidate], label: int, carriers: Sequence[str], places: np.ndarray
    ) -> float:
        phrases = [candidate.phrase for candidate in own]
        edited = [
            insert_phrase(
                carrier, self.lexicon.matched_phrase(phrase, set(phrases), self.rng), place
            )
            for carrier, place in zip(carriers, places, strict=True)
            for phrase in self.rng.choice(phrases, _CONTROLS)
        ]
        return float(self.predictor.chosen(self.predictor(edited))[:, label].mean())

    def _record(
        self,
        candidate: Candidate,
        label: int,
        carriers: Sequence[str],
        places: np.ndarray,
        control: float,
    ) -> Shortcut:
        edited = list(
            map(
                insert_phrase,
                carriers,
                [self.lexicon.written(candidate.phrase)] * len(carriers),
                places,
            )
        )
        before, after = self.predictor(carriers), self.predictor(edited)
        flipped = np.flatnonzero(self.predictor.chosen(after)[:, label])
        rate = len(flipped) / len(carriers)
        return Shortcut(
            word=join_words(candidate.phrase.split()),
            label=self.class_names[label],
            flip_rate=rate,
            flip_interval=share_interval(len(flipped), len(carriers)),
            control_rate=control,
            texts=len(carriers),
            share_of_texts=candidate.share,
            rare=candidate.share < _RARE_SHARE,
            score=(rate - control) * candidate.rarity,
            examples=[
                FlippedText(edited[i], float(before[i, label]), float(after[i, label]))
                for i in sorted(flipped, key=lambda i: len(edited[i]))[:2]
            ],
        )
