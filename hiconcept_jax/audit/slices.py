"""Finds groups of rows in which the model is wrong far more often than elsewhere."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.audit.findings import (
    EXAMPLES,
    Check,
    Finding,
    Results,
    counted,
    no_labels,
    quoted,
)
from hiconcept_jax.data.table import is_number
from hiconcept_jax.text.excerpts import clip
from hiconcept_jax.trials.sample import Sample, unkeyed
from hiconcept_jax.trials.statistics import LEVEL, more_often_than_others, share_interval

_FEWEST_ROWS, _LARGEST_SHARE = 20, 0.6  # Of a slice, in both halves together.
_TRIED, _LEAST_DEVIATIONS = 8, 2.5  # The slices that go on to the proof.
_TIMES_OUTSIDE, _LEAST_GAP = 1.5, 0.05
_OVERLAP = 0.5  # A slice is old news if a reported one holds this share of its errors.
_ENDS = 0.1, 0.25  # The shares of rows at either end of a number's range that form slices.
_MOST_VALUES = 200  # Of one column.
_NAMED_WORDS = 5  # Of a concept, among its wrong rows.


_TRUNCATION_ADVICE = "Raise model.max_length if the model allows it, or split long texts."
_ADVICE = (
    "Read the wrong rows, and check their labels. If those are right, train on more like them."
)


class _Slice(NamedTuple):
    topic: str
    subject: str  # Completes "The model is wrong in 30% of ...".
    inside: Bool[np.ndarray, " N"]
    words: tuple[str, ...] = ()
    keys: Sequence[str] = ()  # All words of a concept, whose title names only a few.


def find_slices(sample: Sample, tokens: float) -> Results:
    """Searches one half of the rows, and reports only what the other half shows again."""
    if sample.rows.labels is None:
        return Results(
            checks=[Check("slice", "groups of rows", no_labels(sample.classifier.output))]
        )
    wrong, known = sample.rows.wrong, sample.rows.labelled
    search, proof = (
        _Half(sample, wrong, known & (sample.in_proof == own)) for own in (False, True)
    )
    promising, tried = [], 0
    for one in _slices(sample):
        if _FEWEST_ROWS <= (one.inside & known).sum() <= _LARGEST_SHARE * known.sum():
            tried += 1
            if search.deviations(one.inside) >= _LEAST_DEVIATIONS:
                promising.append(one)
    if not tried:
        outcome = f"Not tested: a group needs {_FEWEST_ROWS} labelled rows, and others beside it."
        return Results(checks=[Check("slice", "groups of rows", outcome)])
    chosen = _of_each_topic(sorted(promising, key=lambda one: -search.deviations(one.inside)))
    results, explained = Results(), np.zeros_like(wrong)
    for one in sorted(chosen, key=lambda one: -proof.deviations(one.inside)):
        if (
            proof.bears_out(one.inside, len(chosen))
            and explained[one.inside & wrong].mean() < _OVERLAP
        ):
            results.findings.append(
                _finding(sample, one, wrong, one.inside & proof.rows, ~one.inside & proof.rows)
            )
            explained |= one.inside
    outcome = (
        f"Searched {tried:,} slices by concept, word, length, truncation and column. {len(chosen)} "
        f"looked weak in one half of the rows, and {len(results.findings)} held in the other."
    )
    results.checks.append(Check("slice", "groups of rows", outcome))
    return results


def _of_each_topic(ranked: Sequence[_Slice]) -> list[_Slice]:
    """Takes the best two of each topic in turns. Words are many, so that chance favours them."""
    taken: collections.Counter[str] = collections.Counter()

    def turn(one: _Slice) -> int:
        taken[one.topic] += 1
        return (taken[one.topic] - 1) // 2

    return sorted(ranked, key=turn)[:_TRIED]


class _Half:
    """The errors in some rows."""

    def __init__(
        self, sample: Sample, wrong: Bool[np.ndarray, " N"], rows: Bool[np.ndarray, " N"]
    ) -> None:
        assert sample.rows.labels is not None
        self.rows, self._wrong, self._families = rows, wrong[rows], sample.families[rows]
        # A slice must have more errors than its classes do, or it only restates a hard class.
        classes = np.unique(sample.rows.labels[rows], axis=0, return_inverse=True)[1].reshape(-1)
        usual = self._wrong.sum() / max(rows.sum(), 1)
        rates = (np.bincount(classes, self._wrong) + 2 * usual) / (np.bincount(classes) + 2)
        self._beyond_class = self._wrong - rates[classes]

    def deviations(self, inside: Bool[np.ndarray, " N"]) -> float:
        """Returns how far the errors inside exceed those of their classes, as a z-score."""
        inside, errors = inside[self.rows], self._beyond_class
        if inside.sum() < _FEWEST_ROWS / 4 or inside.all() or not errors.std():
            return 0.0
        weights = inside - inside.mean()
        return float(
            weights @ errors / errors.std() / np.linalg.norm(weights) / self._inflation(inside)
        )

    def bears_out(self, inside: Bool[np.ndarray, " N"], comparisons: int) -> bool:
        from scipy.stats import norm

        if self.deviations(inside) < 2:
            return False
        inside = inside[self.rows]
        exact = norm.isf(more_often_than_others(self._wrong, inside)) / self._inflation(inside)
        rate, others = self._wrong[inside].mean(), self._wrong[~inside].mean()
        return exact >= norm.isf(LEVEL / comparisons) and rate >= max(
            _TIMES_OUTSIDE * others, others + _LEAST_GAP
        )

    def _inflation(self, inside: Bool[np.ndarray, " n"]) -> float:
        """Returns the factor by which near-copies, that fail together, widen a gap's deviation."""
        parts = (inside - inside.mean()) * (self._beyond_class - self._beyond_class.mean())
        by_family = np.linalg.norm(np.bincount(self._families, parts))
        return max(float(by_family / (np.linalg.norm(parts) or 1)), 1.0)


def _slices(sample: Sample) -> Iterator[_Slice]:
    if sample.truncated is not None:
        yield _Slice("truncation", "texts that are too long for it to read whole", sample.truncated)
    lengths = np.array([sum(key[-1].isalnum() for key in keys) for keys in sample.documents])
    for bound, inside in _ends(lengths):
        yield _Slice("length", f"texts of {bound} words", inside)
    for name, cells in sample.columns.items():
        yield from _column_slices(clip(name), list(cells))
    for title, keys in sample.concepts.items():
        subject = f"texts with a word of the concept {quoted([title])}"
        yield _Slice("concept", subject, sample.table.holding(keys), tuple(title.split(", ")), keys)
    for place in np.flatnonzero(sample.table.counts >= _FEWEST_ROWS):
        word, field = unkeyed(key := sample.table.words[place])
        written = sample.lexicon.written(word)
        subject = f"texts with {quoted([written])}{sample.place(field)}"
        yield _Slice("word", subject, sample.table.holding([key]), (written,))


def _ends(values: Float[np.ndarray, " N"]) -> Iterator[tuple[str, Bool[np.ndarray, " N"]]]:
    for share in _ENDS:
        low, high = np.nanquantile(values, [share, 1 - share], method="nearest")
        yield f"at most {low:.10g}", values <= low
        yield f"at least {high:.10g}", values >= high


def _column_slices(name: str, cells: Sequence[Any]) -> Iterator[_Slice]:
    texts = np.array([None if cell is None else str(cell).strip() for cell in cells], object)
    counts = collections.Counter(texts)
    for value, _ in counts.most_common(_MOST_VALUES):
        said = "empty" if value is None else quoted([value])
        yield _Slice("column", f"rows whose {name} is {said}", texts == value)
    if len(counts) > 10 and _are_numbers([value for value in counts if value is not None]):
        numbers = np.array([float((text or "nan").replace(",", ".")) for text in texts])
        for bound, inside in _ends(numbers):
            yield _Slice("column", f"rows whose {name} is {bound}", inside)


def _are_numbers(values: Sequence[str]) -> bool:
    """Whether all can be read as numbers. "1,200" can't, unless another shows a decimal comma."""
    digits = {len(value.partition(",")[2]) for value in values if "," in value}
    return all(map(is_number, values)) and digits != {3}


def _by_word(
    sample: Sample, keys: Sequence[str], errors: Bool[np.ndarray, " N"]
) -> tuple[list[str], list[int]]:
    """Says which of the words the wrong rows hold, and puts rows with the commonest first."""
    rows = np.flatnonzero(errors).tolist()
    if not keys:
        return [], rows
    holders = {key: sample.table.holding([key]) & sample.rows.labelled for key in keys}
    counts = collections.Counter({key: int(errors[own].sum()) for key, own in holders.items()})
    common, parts = (+counts).most_common(_NAMED_WORDS), []
    for key, count in common:
        word, field = unkeyed(key)
        named = quoted([sample.lexicon.written(word)]) + sample.place(field)
        # Without the word's rows, a frequent and harmless word would look the worst.
        parts.append(f"{count:,} of {holders[key].sum():,} with {named}")
    rows.sort(key=lambda row: not holders[common[0][0]][row])
    return [f"The concept's words with the most wrong rows: {', '.join(parts)}."], rows


def _finding(
    sample: Sample,
    one: _Slice,
    wrong: Bool[np.ndarray, " N"],
    inside: Bool[np.ndarray, " N"],
    outside: Bool[np.ndarray, " N"],
) -> Finding:
    rate, control = float(wrong[inside].mean()), float(wrong[outside].mean())
    errors, share = one.inside & wrong, one.inside[sample.rows.labelled].mean()
    by_word, shown = _by_word(sample, one.keys, errors)
    return Finding(
        kind="slice",
        topic=one.topic,
        title=f"The model is wrong in {rate:.0%} of {one.subject}, and {control:.0%} of the rest.",
        details=[
            f"These are {share:.0%} of the rows, and hold {errors.sum() / wrong.sum():.0%} of the "
            "errors.",
            *by_word,
            "The slice was found in one half of the rows, and measured in the other. It goes with "
            "errors, which does not show that it causes them.",
        ],
        advice=_TRUNCATION_ADVICE if one.topic == "truncation" else _ADVICE,
        rate=rate,
        interval=share_interval(int(wrong[inside].sum()), int(inside.sum())),
        measure=f"of {counted(inside.sum(), 'such row')} in the proving half are wrong",
        texts=int(inside.sum()),
        # Its gap, and the part of all errors that closing the gap would remove.
        importance=float((rate - control) * (1 + 0.3 * share / wrong[sample.rows.labelled].mean())),
        examples=[sample.rows.example(sample.classifier, row) for row in shown[:EXAMPLES]],
        control_rate=control,
        control="in the other rows",
        words=list(one.words),
        rows=sorted(sample.rows.source_rows[errors].tolist()),
    )
