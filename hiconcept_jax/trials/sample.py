"""The rows that findings are sought in: one half to search, and the other to prove."""

import collections
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import connected_components

from hiconcept_jax.audit.findings import Example
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.text import english
from hiconcept_jax.text.edits import first_words
from hiconcept_jax.text.keywords import WordTable
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, split_words, term
from hiconcept_jax.trials.lexicon import Lexicon

CARRIER_WORDS = 64  # Texts are cut to this length for editing, so that long ones stay affordable.
_NEUTRAL_DENSITY = 0.7  # A neutral word has less relevance than this, beside the mean word's 1.
_LARGEST_FAMILY, _FEWEST_SHARED = 20, 4
_ENGLISH_SHARE = 0.12  # Of function words. English prose has about 0.4, and headlines 0.2.


def keyed(word: Word, field: int) -> str:
    """Returns the key of a word or a symbol. The second sentence of a pair has its own keys."""
    return PAIR_SEPARATOR * field + (term(word) or word.text)


def keyed_words(text: str) -> list[tuple[Word, str]]:
    border = text.find(PAIR_SEPARATOR)
    return [(word, keyed(word, 0 <= border < word.start)) for word in split_words(text)]


def keys_of(text: str) -> list[str]:
    return [key for _, key in keyed_words(text)]


def unkeyed(key: str) -> tuple[str, int]:
    """Returns a key's term and its sentence."""
    return key.replace(PAIR_SEPARATOR, ""), int(key.startswith(PAIR_SEPARATOR))


@dataclasses.dataclass(frozen=True)
class Rows:
    """Texts with their predictions and, where they are known, their gold labels."""

    texts: Sequence[str]
    answers: Answers
    source_rows: Int[np.ndarray, " N"]
    labels: Int[np.ndarray, "N G"] | None = None

    @functools.cached_property
    def labelled(self) -> Bool[np.ndarray, " N"]:
        return np.zeros(len(self.texts), bool) if self.labels is None else self.labels.min(1) >= 0

    @property
    def probabilities(self) -> Float[np.ndarray, "N C"]:
        return self.answers.probabilities

    @functools.cached_property
    def wrong(self) -> Bool[np.ndarray, " N"]:
        return self.labelled & (self.answers.decisions != self.labels).any(axis=1)

    def example(self, classifier: Classifier, row: int) -> Example:
        return Example(
            self.texts[row],
            classifier.name(self.answers.decisions[row]),
            row=int(self.source_rows[row]),
            label=None if self.labels is None else classifier.name(self.labels[row]),
        )


@dataclasses.dataclass(frozen=True)
class Sample:
    """Different texts, as the classifier read them, with all that is known about them."""

    classifier: Classifier
    predictor: Predictor
    rows: Rows
    fields: Sequence[str] = ("",)  # The names of the one or two text columns.
    # For some rows: each key's relevance to the prediction, beside the mean word's size.
    densities: Mapping[int, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    concepts: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # Their keys.
    truncated: Bool[np.ndarray, " N"] | None = None
    columns: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seed: int = 0
    held_out: Bool[np.ndarray, " N"] | None = None  # The proving rows, where they are given.

    def __post_init__(self) -> None:
        self.predictor.remember(self.rows.texts, self.rows.answers)

    @functools.cached_property
    def documents(self) -> list[list[str]]:
        return list(map(keys_of, self.rows.texts))

    @functools.cached_property
    def table(self) -> WordTable:
        return WordTable(self.documents)

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.rows.texts, self.classifier.count_tokens)

    @functools.cached_property
    def chosen(self) -> Bool[np.ndarray, "N C"]:
        return self.classifier.chosen(self.rows.answers.decisions)

    @functools.cached_property
    def gold(self) -> Bool[np.ndarray, "N C"]:
        assert self.rows.labels is not None
        return self.classifier.chosen(self.rows.labels)

    @functools.cached_property
    def families(self) -> Int[np.ndarray, " N"]:
        """Numbers the texts so that near-copies, which are no separate evidence, share a number.

        Two texts are near-copies if they share half of their runs of three words. A run that
        many texts hold, such as a greeting, does not count.
        """
        starts = (keys[:CARRIER_WORDS] for keys in self.documents)
        table = WordTable(map(" ".join, zip(k, k[1:], k[2:], strict=False)) for k in starts)
        runs = table.units[:, np.flatnonzero(table.counts <= _LARGEST_FAMILY)]
        shared, sizes = (runs @ runs.T).tocoo(), runs.sum(axis=1)
        shared.data = shared.data >= np.maximum(
            np.maximum(sizes[shared.row], sizes[shared.col]) / 2, _FEWEST_SHARED
        )
        shared.eliminate_zeros()
        return connected_components(shared, directed=False)[1]

    @functools.cached_property
    def in_proof(self) -> Bool[np.ndarray, " N"]:
        if self.held_out is not None:
            return self.held_out
        return (self.rng("halves").permutation(self.families.max() + 1) % 2 == 1)[self.families]

    def half(self, proof: bool, where: Bool[np.ndarray, " N"] | bool = True) -> np.ndarray:
        return np.flatnonzero((self.in_proof == proof) & where)

    @functools.cached_property
    def sureness(self) -> Float[np.ndarray, " N"]:
        """How far each row is from another decision, in log-odds."""
        odds = self.classifier.output.log_odds(self.rows.probabilities)
        if self.classifier.output.has_level:
            return np.abs(odds - self.classifier.hurdles).min(axis=1)
        odds -= 2 * self.classifier.hurdles
        return np.diff(np.sort(odds, axis=1)[:, -2:])[:, 0]

    @functools.cached_property
    def unit(self) -> float:
        """What counts as one in log-odds. For a regression, it is the values' deviation."""
        by_value = self.classifier.output is Output.REGRESSION
        return float(self.rows.probabilities[:, 1].std()) if by_value else 1.0

    @functools.cached_property
    def is_english(self) -> bool:
        counts = self.lexicon.counts
        return sum(counts[w] for w in english.FUNCTION_WORDS) >= _ENGLISH_SHARE * counts.total()

    @functools.cached_property
    def neutral_terms(self) -> frozenset[str]:
        """The words that the model makes little of, wherever their relevance is known."""
        seen = collections.defaultdict(list)
        for densities in self.densities.values():
            for key, density in densities.items():
                seen[unkeyed(key)[0]].append(abs(density))
        weak = {key for key, own in seen.items() if np.mean(own) < _NEUTRAL_DENSITY}
        gendered = {*english.TO_FEMALE, *english.TO_MALE}
        listed = {word.lower() for own in english.WORD_LISTS for word in own.words}
        return frozenset(key for key in weak - gendered - listed if key.isalpha())

    @functools.cached_property
    def neutral(self) -> Lexicon:
        return self.lexicon.among(self.neutral_terms)

    @functools.cached_property
    def text_cost(self) -> float:
        """The tokens of a typical edited text."""
        return self.cost(CARRIER_WORDS)

    def cost(self, words: int) -> float:
        """Returns the mean tokens of a text that is cut to so many words, with a word added."""
        texts = [first_words(text, words) for text in self.rows.texts[:200]]
        return float(self.predictor.cost(texts).mean()) + 2

    def rng(self, *purpose: object) -> np.random.Generator:
        """Returns numbers that depend on nothing that was drawn before."""
        return np.random.default_rng([self.seed, zlib.crc32(ascii(purpose).encode())])

    def carrier(self, row: int, words: int = CARRIER_WORDS) -> str:
        return first_words(self.rows.texts[row], words)

    def carriers(
        self,
        rows: Int[np.ndarray, " n"],
        count: int,
        fits: Callable[[str], object] = bool,
        words: int = CARRIER_WORDS,
    ) -> dict[int, str]:
        """Returns the first texts of those rows that fit, cut for editing."""
        texts = ((row, self.carrier(row, words)) for row in rows.tolist())
        return dict(itertools.islice(((row, text) for row, text in texts if fits(text)), count))

    def edit_example(self, row: int, text: str, edited: str) -> Example:
        before, after = map(self.classifier.name, self.predictor.predict_edits([text, edited])[1])
        return Example(text, before, edited, after, int(self.rows.source_rows[row]))

    def field_name(self, field: int) -> str | None:
        return self.fields[field] if len(self.fields) > 1 else None

    def place(self, field: int) -> str:
        """Names a pair's sentence, to follow a word in a title."""
        return f" in the {self.fields[field]}" if len(self.fields) > 1 else ""
