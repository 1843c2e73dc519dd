"""Chooses the words, symbols, phrases and pairs of words that might decide a class alone."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.text.keywords import WordTable
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.sample import Sample, keyed_words, unkeyed
from hiconcept_jax.trials.trial import Event, Trial

_LEAST_TIE = 0.5  # What decides a class must go with it in at least this share of its rows.
_FEWEST_ROWS = 3  # Of a phrase or a pair.
_PAIRED_WORDS, _MOST_PAIRS = 3000, 1000  # The most frequent words are tried in pairs.
_CLEAR_TIE = 4.0  # In deviations.


class Trigger(NamedTuple):
    """Something to insert, and the class that it goes with."""

    keys: tuple[str, ...]
    label: int
    apart: bool = False  # Its words go to places of their own. Otherwise they form a phrase.

    @property
    def field(self) -> int:
        return unkeyed(self.keys[0])[1]

    @property
    def terms(self) -> list[str]:
        return [unkeyed(key)[0] for key in self.keys]

    def written(self, sample: Sample) -> list[str]:
        """Returns what to insert. A phrase is written as a text has it: "$1", and not "$ 1"."""
        if len(self.keys) > 1 and not self.apart:
            for row in self._holders(sample):
                for (first, one), (last, two) in itertools.pairwise(
                    keyed_words(sample.rows.texts[row])
                ):
                    if (one, two) == self.keys:
                        return [" ".join(sample.rows.texts[row][first.start : last.end].split())]
        return list(map(sample.lexicon.written, self.terms))

    def edit(self, sample: Sample, words: Sequence[str] = ()) -> Edit:
        """Returns its insertion, or that of other words in its manner."""
        return Edit(
            "insert",
            tuple(words or self.written(sample)),
            field=self.field if len(sample.fields) > 1 else None,
        )

    def insertion(self, sample: Sample) -> Trial:
        """Returns the trial of whether it flips proving texts that lack it."""
        rows = sample.half(True, ~self.rows(sample))
        return Change((), self.edit(sample)).trial(sample, rows, Event(self.label))

    @property
    def singles(self) -> list["Trigger"]:
        """Each word of a phrase or a pair, alone."""
        return [Trigger((key,), self.label) for key in self.keys if len(self.keys) > 1]

    def rows(self, sample: Sample) -> Bool[np.ndarray, " N"]:
        """Marks the rows that hold it."""
        held = np.zeros(len(sample.documents), bool)
        held[list(self._holders(sample))] = True
        return held

    def _holders(self, sample: Sample) -> Iterator[int]:
        anywhere = len(self.keys) == 1 or self.apart
        holds_all = np.all([sample.table.holding([key]) for key in self.keys], axis=0)
        for row in np.flatnonzero(holds_all).tolist():
            if anywhere or self.keys in set(itertools.pairwise(sample.documents[row])):
                yield row


def candidates(sample: Sample) -> Iterator[Trigger]:
    """Yields every trigger that the rows allow, with the likeliest first.

    Rankings by relevance and by the tie to a class take turns, since each finds what the other
    misses: a word of one text has no tie to speak of, and not every row's relevance is known.
    """
    table = sample.table
    labels, strengths, plausible = _ties(table, sample.chosen)
    relevance = _mean_relevance(sample, dict(zip(table.words, labels.tolist(), strict=True)))
    weights = np.array([relevance.get(key, np.nan) for key in table.words])
    sureness = table.totals(sample.sureness[:, None])[:, 0] / table.counts

    def words(scores: np.ndarray, where: np.ndarray | bool = True) -> list[Trigger]:
        order = np.argsort(-scores, kind="stable")
        return [
            Trigger((table.words[i],), int(labels[i])) for i in order[(plausible & where)[order]]
        ]

    by_relevance = words(weights, ~np.isnan(weights))
    rankings = [
        *(by_relevance[::2], by_relevance[1::2]),
        words(strengths),
        words(sureness, np.isnan(weights)),
        _interleaved([_phrases(sample), _pairs(sample)]),
    ]
    return iter(dict.fromkeys(_interleaved(rankings)))


def most_tied(sample: Sample, count: int) -> list[Trigger]:
    """Returns the words that go most clearly with one predicted class."""
    labels, strengths, plausible = _ties(sample.table, sample.chosen)
    order = np.argsort(-strengths * plausible, kind="stable")[:count]
    clear = order[(strengths * plausible)[order] > _CLEAR_TIE]
    return [Trigger((sample.table.words[i],), int(labels[i])) for i in clear]


def most_misleading(sample: Sample, count: int) -> list[Trigger]:
    """Returns the words with which a predicted class is most often wrong, in the searching half."""
    predicted = sample.chosen & (sample.rows.labelled & ~sample.in_proof)[:, None]
    wrong = predicted & ~sample.gold
    errors, rows = (sample.table.totals(own.astype(float)) for own in (wrong, predicted))
    expected = rows * wrong.sum(axis=0) / np.maximum(predicted.sum(axis=0), 1)
    scores = (errors - expected) / np.sqrt(expected + 1)
    best = np.argsort(-scores.max(axis=1), kind="stable")[:count]
    return [
        Trigger((sample.table.words[i],), int(scores[i].argmax()))
        for i in best
        if scores[i].max() > 0
    ]


def _interleaved(rankings: Sequence[Sequence[Trigger]]) -> list[Trigger]:
    return [t for turn in itertools.zip_longest(*rankings) for t in turn if t is not None]


def _ties(
    table: WordTable, chosen: Bool[np.ndarray, "N C"]
) -> tuple[np.ndarray, Float[np.ndarray, " V"], Bool[np.ndarray, " V"]]:
    """Returns each word's class, its tie in deviations, and whether it could decide that class."""
    usual, counts = chosen.mean(axis=0), table.counts[:, None]
    shares = table.totals(chosen.astype(np.float32)) / counts
    scores = (shares - usual) * np.sqrt(counts / np.maximum(usual * (1 - usual), 1e-9))
    possible = (shares >= _LEAST_TIE) & (shares > usual)
    scores = np.where(possible, scores, 0)
    return scores.argmax(axis=1), scores.max(axis=1), possible.any(axis=1)


def _mean_relevance(sample: Sample, labels: dict[str, int]) -> dict[str, float]:
    """Averages each word's relevance over the rows of its class in which that is known."""
    seen = collections.defaultdict(list)
    for row, densities in sample.densities.items():
        for key, density in densities.items():
            if key in labels and sample.chosen[row, labels[key]]:
                seen[key].append(density)
    return {key: sum(own) / (len(own) + 0.5) for key, own in seen.items()}


def _phrases(sample: Sample) -> list[Trigger]:
    """Returns two neighbouring words at a time, by their tie to a class."""
    seen = collections.Counter(
        pair for keys in sample.documents for pair in set(itertools.pairwise(keys))
    )
    usable = {
        pair: str(n)
        for n, pair in enumerate(seen)
        if seen[pair] >= _FEWEST_ROWS and _of_one_field(*pair)
    }
    table = WordTable(
        [usable[p] for p in itertools.pairwise(keys) if p in usable] for keys in sample.documents
    )
    labels, strengths, plausible = _ties(table, sample.chosen)
    order, pairs = np.argsort(-strengths, kind="stable")[:_MOST_PAIRS], list(seen)
    return [Trigger(pairs[int(table.words[i])], int(labels[i])) for i in order[plausible[order]]]


def _pairs(sample: Sample) -> list[Trigger]:
    """Returns two words of a text at a time, by how much more they tell together than apart.

    Relevance would miss some: a model may book the whole effect on one of the two.
    """
    table, found = sample.table, []
    columns = np.argsort(-table.counts, kind="stable")[:_PAIRED_WORDS]
    holds, counts = table.units[:, columns], table.counts[columns]
    together = (holds.T @ holds).toarray()
    for label, rows in enumerate(sample.chosen.T):
        inside = (holds[rows].T @ holds[rows]).tocoo()
        kept = (inside.row < inside.col) & (inside.data >= _FEWEST_ROWS)
        first, second, hits = inside.row[kept], inside.col[kept], inside.data[kept]
        both, alone = together[first, second], inside.diagonal()
        # How often each word goes with the class without the other, or else any text does.
        apart = [(alone[w] - hits + rows.mean()) / (counts[w] - both + 1) for w in (first, second)]
        expected = np.clip(np.maximum(*apart), rows.mean(), 0.99)
        scores = (hits - both * expected) / np.sqrt(both * (1 - expected))
        for i in np.argsort(-scores * (hits >= _LEAST_TIE * both), kind="stable")[:_MOST_PAIRS]:
            keys = table.words[columns[first[i]]], table.words[columns[second[i]]]
            if scores[i] > 0 and _of_one_field(*keys):
                found.append((scores[i], Trigger(keys, label, apart=True)))
    return [trigger for _, trigger in sorted(found, reverse=True)[:_MOST_PAIRS]]


def _of_one_field(first: str, second: str) -> bool:
    return unkeyed(first)[1] == unkeyed(second)[1]
