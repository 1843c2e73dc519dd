"""The rows that findings are sought in: one half to search, and the other to prove."""

import collections
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.text import english
from hiconcept_jax.text.edits import first_words, insert_phrase
from hiconcept_jax.text.keywords import WordTable
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, split_words, term
from hiconcept_jax.trials.lexicon import Lexicon
from hiconcept_jax.trials.standards import STANDARDS

Item = TypeVar("Item")

SEARCH_WORDS = 64  # Searches cut texts to this length. Proofs take them whole.
# To find neutral words, so many are tried in a few short texts, for this share of the budget.
_TRIED_WORDS, _TRIED_IN, _TRIED_LENGTH, _NEUTRAL_SHARE = (20, 160), 4, 8, 0.04
NEUTRAL_TEXTS = _TRIED_IN * (_TRIED_IN + _TRIED_WORDS[1])  # The most that their search runs.
_COMMON_SHARE = 0.25  # Two words that more texts hold are a template's, and make no near-copy.
_COMPARED_AT_ONCE = 256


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


def in_turns(items: Iterable[Item], group: Callable[[Item], Hashable], each: int = 1) -> list[Item]:
    """Keeps the order, but lets a group have only `each` items while other groups wait."""
    counts: dict[Hashable, itertools.count[int]] = collections.defaultdict(itertools.count)
    return sorted(items, key=lambda item: next(counts[group(item)]) // each)


def families_of(documents: Iterable[Sequence[str]]) -> Int[np.ndarray, " N"]:
    """Numbers texts, given as keys, so that near-copies share a number.

    A text joins the first earlier text that leads a family and shares half of its pairs of
    neighbouring words. So a chain of small changes does not make all texts one family.
    """
    distinct: dict[tuple[str, ...], int] = {}
    places = [distinct.setdefault(tuple(keys[:SEARCH_WORDS]), len(distinct)) for keys in documents]
    table = WordTable(map(" ".join, itertools.pairwise(["", *keys, ""])) for keys in distinct)
    pairs = table.units[:, np.flatnonzero(table.counts <= max(_COMMON_SHARE * len(distinct), 2))]
    families, sizes = np.arange(len(distinct)), pairs.sum(axis=1)
    for start in range(0, len(families), _COMPARED_AT_ONCE):
        end = start + _COMPARED_AT_ONCE
        shared = (pairs[start:end] @ pairs[:end].T).tocoo()
        rows, others = shared.row + start, shared.col
        alike = shared.data >= STANDARDS.overlap * np.maximum(sizes[rows], sizes[others])
        for row, other in sorted(zip(rows[alike].tolist(), others[alike].tolist(), strict=True)):
            if other < row and families[row] == row and families[other] == other:
                families[row] = other
    return families[places]


@dataclasses.dataclass(frozen=True)
class Example:
    """A text, as findings and tests quote it."""

    text: str
    predicted: str
    edited: str | None = None
    predicted_edited: str | None = None
    row: int | None = None  # Where the text comes from.
    label: str | None = None
    original: str | None = None  # That row as it is. `text` may be a part of it, or prepared.


@dataclasses.dataclass(frozen=True)
class Rows:
    """Texts with their predictions and, where they are known, their gold labels."""

    texts: Sequence[str]
    answers: Answers
    source_rows: Int[np.ndarray, " N"]
    labels: Int[np.ndarray, "N G"] | None = None
    originals: Sequence[str] = ()  # Where `texts` hold only what the model reads of them.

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
            original=(self.originals or self.texts)[row],
        )


class Group(NamedTuple):
    """The rows that hold a concept: those that are marked, or those with one of its keys."""

    title: str
    keys: Sequence[str] = ()
    rows: Bool[np.ndarray, " N"] | None = None


@dataclasses.dataclass(frozen=True)
class Sample:
    """Different texts, as the classifier read them, with all that is known about them."""

    classifier: Classifier
    predictor: Predictor
    rows: Rows
    fields: Sequence[str] = ("",)  # The names of the one or two text columns.
    # For some rows: each key's relevance to the prediction, beside the mean word's size.
    densities: Mapping[int, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    concepts: Sequence[Group] = ()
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
        return families_of(self.documents)

    @functools.cached_property
    def in_proof(self) -> Bool[np.ndarray, " N"]:
        if self.held_out is not None:
            return self.held_out
        places = np.unique(self.families, return_inverse=True)[1]
        return (self.rng("halves").permutation(places.max() + 1) % 2 == 1)[places]

    def half(self, proof: bool, where: Bool[np.ndarray, " N"] | bool = True) -> np.ndarray:
        """Returns rows of the proving or the searching half, in one random order."""
        return self._order[((self.in_proof == proof) & where)[self._order]]

    def beside(
        self, searched: Sequence[int] | np.ndarray, where: Bool[np.ndarray, " N"] | bool = True
    ) -> np.ndarray:
        """Returns the proving half, and then the other families that a small search never saw."""
        unseen = ~np.isin(self.families, self.families[searched]) & where
        return np.concatenate([self.half(True, where), self.half(False, unseen)])

    def one_per_family(self, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " m"]:
        return rows[np.sort(np.unique(self.families[rows], return_index=True)[1])]

    @functools.cached_property
    def _order(self) -> Int[np.ndarray, " N"]:
        return self.rng("order").permutation(len(self.rows.texts))

    @functools.cached_property
    def has_confidence(self) -> bool:
        """Whether the model says how sure it is, and does not only answer 0 or 1."""
        return not np.isin(self.rows.probabilities, (0, 1)).all()

    @functools.cached_property
    def sureness(self) -> Float[np.ndarray, " N"]:
        """How far each row is from another decision, in log-odds."""
        return self.sureness_of(self.rows.probabilities)

    def sureness_of(self, probabilities: Float[np.ndarray, "n C"]) -> Float[np.ndarray, " n"]:
        odds = self.classifier.output.log_odds(probabilities)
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
        return english.is_english(list(self.lexicon.counts.elements()))

    @functools.cached_property
    def neutral(self) -> Lexicon:
        """Words that go with no class in the texts, and that move the model least when inserted."""
        named = (word.lower() for own in english.WORD_LISTS for word in own.words)
        listed = {*named, *english.GENDERED, *english.NEGATIONS}
        table, rng = self.table, self.rng("neutral")
        ties = np.abs(table.excess(self.chosen.astype(float), 0)).max(axis=0, initial=0)
        # Mostly frequent words, since only their tie is known.
        drawn = np.argsort(rng.exponential(size=len(ties)) / table.counts)[: 3 * _TRIED_WORDS[1]]
        keys = (unkeyed(table.words[i])[0] for i in drawn[np.argsort(ties[drawn], kind="stable")])
        words = [key for key in dict.fromkeys(keys) if key.isalpha() and key not in listed]
        affordable = _NEUTRAL_SHARE * self.predictor.budget / _TRIED_IN / self.cost(_TRIED_LENGTH)
        words = words[: int(min(np.clip(affordable, *_TRIED_WORDS), np.ceil(len(words) * 2 / 3)))]
        # The least sure of a few texts, since a sure one hides what a word does.
        texts = [self.cut(row, _TRIED_LENGTH) for row in self._order[: _TRIED_IN**2]]
        sureness = np.nan_to_num(self.sureness_of(self.predictor(texts)), nan=np.inf)
        texts = [texts[place] for place in np.argsort(sureness, kind="stable")[:_TRIED_IN]]
        edited = [insert_phrase(t, self.lexicon.written(w), 0.5) for w in words for t in texts]
        before, after = (
            self.classifier.output.log_odds(self.predictor(t)) for t in (texts, edited)
        )
        moves = np.abs(after.reshape(-1, *before.shape) - before).max(axis=2)
        weakest = np.argsort(np.nansum(moves, axis=1), kind="stable")[: -(-len(words) // 3)]
        return self.lexicon.among({words[i] for i in weakest})

    def cost(self, words: int | None = None) -> float:
        """Returns the mean tokens of a text, whole or cut to so many words, with a word added."""
        texts = [
            self.cut(row, words) if words else self.rows.texts[row] for row in self._order[:200]
        ]
        return float(self.predictor.cost(texts).mean()) + 2

    def rng(self, *purpose: object) -> np.random.Generator:
        """Returns numbers that depend on nothing that was drawn before."""
        return np.random.default_rng([self.seed, zlib.crc32(ascii(purpose).encode())])

    def cut(self, row: int, words: int = SEARCH_WORDS) -> str:
        return first_words(self.rows.texts[row], words)

    def edit_example(self, row: int, text: str, edited: str) -> Example:
        before, after = map(self.classifier.name, self.predictor.predict_edits([text, edited])[1])
        shown = self.rows.example(self.classifier, row)
        return Example(text, before, edited, after, shown.row, original=shown.original)

    def field_name(self, field: int) -> str | None:
        return self.fields[field] if len(self.fields) > 1 else None

    def place(self, field: int) -> str:
        """Names a pair's sentence, to follow a word in a title."""
        return f" in the {self.fields[field]}" if len(self.fields) > 1 else ""
