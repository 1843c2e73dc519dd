"""Proposes groups of rows in which the model is wrong far more often than elsewhere."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.audit.claims import Claim, Inquiry, figures_of, without_labels
from hiconcept_jax.audit.findings import EXAMPLES, Finding
from hiconcept_jax.data.table import is_number
from hiconcept_jax.text.excerpts import clip, counted, quoted
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample, in_turns, unkeyed
from hiconcept_jax.trials.standards import STANDARDS

KIND, _TOPIC = "slice", "groups of rows"
_FEWEST_ROWS = 2 * STANDARDS.fewest_texts  # In a slice and outside it, in both halves together.
_PROPOSED = 8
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


def propose_slices(sample: Sample) -> Inquiry:
    if obstacle := without_labels(sample):
        return Inquiry(KIND, _TOPIC, obstacle=obstacle)
    known, search, proof = sample.rows.labelled, _Half(sample, False), _Half(sample, True)
    tried = [
        (one, search.errors(one.inside))
        for one in _slices(sample)
        if min((one.inside & known).sum(), (~one.inside & known).sum()) >= _FEWEST_ROWS
    ]
    if not tried:
        obstacle = f"a group needs {_FEWEST_ROWS} labelled rows, and as many beside it"
        return Inquiry(KIND, _TOPIC, obstacle=obstacle)
    tried.sort(key=lambda pair: (-pair[1].deviations, pair[1].control_rate - pair[1].rate))
    promising = [one for one, errors in tried if errors.deviations] or [tried[0][0]]
    claims = [
        Claim(
            f"Among {one.subject}, the model is wrong in",
            functools.partial(_finding, sample, one, errors, proof.outside(one.inside)),
            counts=errors,
            cause=KIND,
        )
        # Words are many, so that chance favours them.
        for one in in_turns(promising, lambda one: one.topic, 2)[:_PROPOSED]
        for errors in [proof.errors(one.inside)]
    ]
    searched = f"Searched {len(tried):,} slices by concept, word, length, truncation and column."
    return Inquiry(KIND, _TOPIC, claims, searched)


class _Half:
    """The errors in the labelled rows of one half."""

    def __init__(self, sample: Sample, proof: bool) -> None:
        assert sample.rows.labels is not None
        self._sample, self._rows = sample, sample.half(proof, sample.rows.labelled)
        self._class_rates = np.stack(
            [self._rates(own) for own in (sample.rows.labels, sample.rows.answers.decisions)]
        )

    def _rates(self, decisions: Int[np.ndarray, "N G"]) -> Float[np.ndarray, " N"]:
        """Returns the error rate of each row's class. A small one is taken to be like all rows."""
        classes = np.unique(decisions, axis=0, return_inverse=True)[1].reshape(-1)
        own, wrong = classes[self._rows], self._sample.rows.wrong[self._rows]
        errors, sizes = (np.bincount(own, w, classes.max() + 1) for w in (wrong, None))
        return ((errors + 2 * wrong.sum() / max(len(own), 1)) / (sizes + 2))[classes]

    def outside(self, inside: Bool[np.ndarray, " N"]) -> float:
        wrong = self._sample.rows.wrong[self._rows[~inside[self._rows]]]
        return float(wrong.mean()) if len(wrong) else 1.0

    def errors(self, inside: Bool[np.ndarray, " N"]) -> Evidence:
        """The control is the other rows or, if harder, the slice's gold or predicted classes."""
        rows = self._sample.one_per_family(self._rows[inside[self._rows]])
        control = max(
            self.outside(inside), *self._class_rates[:, rows].sum(axis=1) / max(len(rows), 1)
        )
        wrong = self._sample.rows.wrong[rows]
        return Evidence(wrong, np.full(len(rows), control), STANDARDS.least_error_effect, control)


def _slices(sample: Sample) -> Iterator[_Slice]:
    if sample.truncated is not None:
        yield _Slice("truncation", "texts that are too long for it to read whole", sample.truncated)
    lengths = np.array([sum(key[-1].isalnum() for key in keys) for keys in sample.documents])
    for bound, inside in _ends(lengths):
        yield _Slice("length", f"texts of {bound} words", inside)
    for name, cells in sample.columns.items():
        yield from _column_slices(clip(name), list(cells))
    for title, keys, rows in sample.concepts:
        if rows is None:
            subject = f"texts with a word of the concept {quoted([title])}"
            yield _Slice(
                "concept", subject, sample.table.holding(keys), (*title.split(", "),), keys
            )
        else:
            yield _Slice("concept", f"texts that say something like “{clip(title, 80)}”", rows)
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


def _finding(sample: Sample, one: _Slice, evidence: Evidence, outside: float) -> Finding:
    errors, share = one.inside & sample.rows.wrong, one.inside[sample.rows.labelled].mean()
    by_word, shown = _by_word(sample, one.keys, errors)
    by_class = not np.isclose(evidence.control_rate, outside)
    return Finding(
        **figures_of(evidence),
        kind=KIND,
        topic=one.topic,
        title=f"The model is wrong in {evidence.rate:.0%} of {one.subject}, "
        f"and {outside:.0%} of the rest.",
        details=[
            f"These are {share:.0%} of the rows, and hold "
            f"{errors.sum() / sample.rows.wrong.sum():.0%} of the errors.",
            *by_word,
            "The slice was found in one half of the rows, and measured in the other. It goes with "
            "errors, which does not show that it causes them.",
        ],
        advice=_TRUNCATION_ADVICE if one.topic == "truncation" else _ADVICE,
        measure=f"of {counted(evidence.texts, 'such row')} in the proving half are wrong",
        examples=[sample.rows.example(sample.classifier, row) for row in shown[:EXAMPLES]],
        control="in all rows of the same classes" if by_class else "in the other rows",
        words=list(one.words),
        rows=sorted(sample.rows.source_rows[errors].tolist()),
    )
