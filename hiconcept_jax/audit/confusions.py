"""Finds pairs of classes that are taken for each other, and the words that tell them apart."""

import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from hiconcept_jax.audit.findings import (
    EXAMPLES,
    Check,
    Example,
    Finding,
    Results,
    counted,
    no_labels,
    quoted,
)
from hiconcept_jax.explain.relevance import word_relevance
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import term
from hiconcept_jax.trials.sample import Sample, keyed_words, unkeyed
from hiconcept_jax.trials.statistics import FEWEST_TEXTS, LEVEL, more_often, share_interval

_MOST_PAIRS, _FEWEST_ERRORS, _WORDS = 5, 5, 5
_TIMES_EVEN = 1.5  # A pair has this many times the errors that an even spread would give it.
_LEAST_WEIGHT = 0.02  # Of a separating word, beside the strongest for its class.
_TEXTS = 8, 60  # The fewest and the most of each class, to search and to prove.
_PASSES, _DELETIONS = 3, 12  # What relevance costs, with gradients and without them.
_ADVICE = (
    "Check the labels of the rows listed. If they are right, add training texts that differ only "
    "in what separates the two classes."
)


class _Pair(NamedTuple):
    classes: tuple[int, int]
    errors: int
    expected: float


def find_confusions(sample: Sample, tokens: float) -> Results:
    def results(outcome: str, *findings: Finding) -> Results:
        return Results(list(findings), [Check("confusion", "class pairs", outcome)])

    output, count = sample.classifier.output, sample.chosen.shape[1]
    if sample.rows.labels is None:
        return results(no_labels(output))
    if output.has_level or output.gold_option_count(count) < 3:
        return results("Not tested: it needs a choice among three or more classes.")
    pairs = sorted(_confused_pairs(sample), key=lambda pair: -pair.errors)
    worst = pairs[:_MOST_PAIRS]
    return results(
        f"{len(pairs)} of {math.comb(count, 2):,} pairs have more than their part of the errors."
        + f" The worst {len(worst)} are listed." * (len(pairs) > len(worst)),
        *(_explain(sample, pair, tokens / len(worst), len(worst)) for pair in worst),
    )


def _confused_pairs(sample: Sample) -> Iterator[_Pair]:
    from scipy.stats import binom

    gold, chosen = (own[sample.rows.labelled] for own in (sample.gold, sample.chosen))
    count = gold.shape[1]
    counts = (gold.T.astype(float) @ chosen) * (1 - np.eye(count))
    # By chance, an error goes to each other class as often as that class is predicted at all.
    others = chosen.sum(axis=0) * (1 - np.eye(count))
    even = others / np.maximum(others.sum(axis=1, keepdims=True), 1) * gold.sum(axis=0)[:, None]
    errors, both, shares = int(counts.sum()), counts + counts.T, (even + even.T) / (even.sum() or 1)
    many = both >= np.maximum(_FEWEST_ERRORS, _TIMES_EVEN * shares * errors)
    for a, b in np.argwhere(np.triu(many)).tolist():
        if binom.sf(both[a, b] - 1, errors, shares[a, b]) <= LEVEL / math.comb(count, 2):
            yield _Pair((a, b), int(both[a, b]), shares[a, b] * errors)


def _separating_words(sample: Sample, classes: tuple[int, int], count: int) -> list[list[str]]:
    """Returns the keys that speak most for each class against the other, in the searching half."""
    assert sample.rows.labels is not None
    rows = [sample.half(False, sample.rows.labels[:, 0] == label)[:count] for label in classes]
    texts = [sample.carrier(row) for row in np.concatenate(rows)]
    sample.predictor.spend(_passes(sample) * int(sample.predictor.cost(texts).sum()))
    shares = collections.defaultdict(list)
    for one in word_relevance(sample.classifier, texts, 0, classes, _DELETIONS):
        for (word, key), score in zip(keyed_words(one.text), one.scores, strict=True):
            if term(word):
                shares[key].append(score / (np.abs(one.scores).sum() or 1))
    # Weighed by their size, so that a word that is only frequent doesn't lead.
    net = {key: np.sum(own) * abs(np.mean(own)) for key, own in shares.items() if len(own) > 1}
    sides = (
        sorted((key for key in net if sign * net[key] > 0), key=lambda key: -abs(net[key]))[:_WORDS]
        for sign in (1, -1)
    )
    # The words are proven together, so that an idle one would pass on the strength of the first.
    return [[key for key in own if net[key] / net[own[0]] >= _LEAST_WEIGHT] for own in sides]


def _passes(sample: Sample) -> int:
    return _PASSES if sample.classifier.can(Ability.TOKENS) else _DELETIONS


class _Exchange(NamedTuple):
    """Texts in which the words of their class gave way to those of the other."""

    flipped: Bool[np.ndarray, " n"]
    control: Bool[np.ndarray, " n"]
    examples: list[Example]


class _Exchanged(NamedTuple):
    row: int
    toward: int
    places: int
    versions: tuple[str, str, str]  # As it was, exchanged, and with neutral words instead.


def _exchange(
    sample: Sample, classes: tuple[int, int], keys: Sequence[Sequence[str]], count: int
) -> _Exchange:
    edits, rng = [], sample.rng("exchange", classes)
    for side, label in enumerate(classes):
        rows = sample.half(True, sample.chosen[:, label] & sample.table.holding(keys[side]))
        others = [sample.lexicon.written(unkeyed(key)[0]) for key in keys[1 - side]]
        for row, text in sample.carriers(rows, count if others else 0).items():
            if places := [word for word, key in keyed_words(text) if key in keys[side]]:
                new = [others[i % len(others)] for i in range(len(places))]
                neutral = [sample.neutral.matched_word(word, others, rng) for word in new]
                own, control = (replace_words(text, places, words) for words in (new, neutral))
                edits.append(_Exchanged(row, classes[1 - side], len(places), (text, own, control)))
    sample.predictor([t for e in edits for t in e.versions])
    edits = [edit for edit in edits if sample.predictor.scored(edit.versions).all()]
    chosen = sample.predictor.classes([t for e in edits for t in e.versions])
    before, flipped, controlled = (
        chosen[i::3][np.arange(len(edits)), [edit.toward for edit in edits]] for i in range(3)
    )
    # One in each direction, with the fewest changes, since those read best.
    flips = sorted((edits[i] for i in np.flatnonzero(flipped & ~before)), key=lambda e: -e.places)
    shown = {edit.toward: edit for edit in flips}.values()
    examples = [sample.edit_example(edit.row, *edit.versions[:2]) for edit in shown]
    return _Exchange(flipped[~before], controlled[~before], examples)


def _explain(sample: Sample, pair: _Pair, tokens: float, comparisons: int) -> Finding:
    assert sample.rows.labels is not None
    gold, names = sample.rows.labels[:, 0], [sample.classifier.class_names[c] for c in pair.classes]
    inside = np.isin(gold, pair.classes)
    ways = [(gold == a) & sample.chosen[:, b] for a, b in (pair.classes, pair.classes[::-1])]
    confused, without = ways[0] | ways[1], np.zeros_like(inside)
    details = [
        f"{names[0]} is taken for {names[1]} in {counted(ways[0].sum(), 'row')}, and the reverse "
        f"happens in {ways[1].sum():,}."
    ]
    count = int(np.clip(tokens / (2 * (_passes(sample) + 2) * sample.text_cost), *_TEXTS))
    proof, words, examples = None, [], []
    with contextlib.suppress(OverBudget):  # The errors were counted without any edit.
        keys = _separating_words(sample, pair.classes, count)
        proof = _exchange(sample, pair.classes, keys, count)
    if proof is None:
        details.append("The words that tell them apart were not sought: audit.budget was spent.")
    elif more_often(proof.flipped, proof.control) <= LEVEL / comparisons:
        written = [[sample.lexicon.written(unkeyed(key)[0]) for key in own] for own in keys]
        words, examples = [*written[0], *written[1]], proof.examples
        without = inside & ~sample.table.holding([*keys[0], *keys[1]])
        details.append(
            f"The model tells them apart by {quoted(written[0])} for {names[0]}, and "
            f"{quoted(written[1])} for {names[1]}. Exchanging these words sends "
            f"{proof.flipped.mean():.0%} of {len(proof.flipped)} texts to the other class; neutral "
            f"words in their place send {proof.control.mean():.0%}."
        )
        if without.any() and (held := inside & ~without).any():
            details.append(
                f"{without.sum():,} of the {inside.sum():,} rows hold none of these words. "
                f"{confused[without].mean():.0%} of them are confused, against "
                f"{confused[held].mean():.0%} of the others."
            )
    elif len(proof.flipped) < FEWEST_TEXTS:
        details.append("Too few texts could be edited to test which words tell the two apart.")
    else:
        details.append(
            "No few words tell the two apart: exchanging the likeliest did no more than neutral "
            "words did."
        )
    rate, all_errors = pair.errors / inside.sum(), sample.rows.wrong.sum()
    return Finding(
        kind="confusion",
        topic="class pair",
        title=f"{names[0]} and {names[1]} are taken for each other in {rate:.0%} of their rows.",
        details=details,
        advice=_ADVICE,
        rate=float(rate),
        interval=share_interval(pair.errors, int(inside.sum())),
        measure=f"of their {counted(inside.sum(), 'row')} get the other class",
        texts=int(inside.sum()),
        # Its own rate, and its part of all errors.
        importance=float(2 * rate + pair.errors / all_errors / 4),
        examples=[
            *examples,
            *(
                sample.rows.example(sample.classifier, row)
                for row in np.flatnonzero(confused)[: EXAMPLES + 1 - len(examples)]
            ),
        ],
        control_rate=float(pair.expected / inside.sum()),
        control="if errors were spread over all classes",
        words=words,
        labels=names,
        rows=sorted(sample.rows.source_rows[confused].tolist()),
        rows_without_words=sorted(sample.rows.source_rows[without].tolist()),
    )
