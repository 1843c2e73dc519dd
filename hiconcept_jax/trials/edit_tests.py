"""Tests that edit texts, and expect no change or a move toward a class. They fit nothing."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.audit.findings import Example, Finding, quoted
from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.table import fold
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import split_words
from hiconcept_jax.trials.paired import Change, Pairs, compared, control_of, run_pairs
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.statistics import mean_interval, share_interval

MAX_RATE = 0.05
_EXAMPLES = 5
_LEAST_RISE = 1e-3
_CERTAIN, _MOST_FALL = 0.99, 0.5  # A class that is certain has no room to rise, and need only stay.

Move = TypedDict("Move", {"from": str, "to": str, "count": int})


@dataclasses.dataclass(frozen=True)
class EditTest:
    """An edit or the user's own pairs, and what is expected of them."""

    name: str = ""
    finding: str = ""  # The id of the finding that it comes from.
    prepare: tuple[Edit, ...] = ()  # Are applied to both versions of a text.
    edit: Edit | None = None
    pairs: tuple[tuple[str, str], ...] = ()  # In place of an edit: texts before and after.
    field: str | None = None  # The column of a sentence pair that the edits keep to.
    toward: str | None = None  # Each text must move toward this class.
    not_toward: str | None = None  # Only flips into this class count, in texts of the others.
    max_rate: float = MAX_RATE  # Of texts that fail.
    max_shift: float | None = None  # Of the mean change in log-odds.

    def __post_init__(self) -> None:
        title = f"The test {self.title!r}"
        require("" not in (self.toward, self.not_toward), f"{title} names an empty class.")
        if self.toward is not None:  # A class may be a number.
            object.__setattr__(self, "toward", str(self.toward))
        require(bool(self.edit) != bool(self.pairs), f"{title} needs either an edit or pairs.")
        require(self.edit or self.own_edits, f"{title} has 0 pairs of different texts.")
        require(self.edit or not self.field, f"{title} has a field, which pairs can't have.")
        require(0 <= self.max_rate <= 1, f"max_rate must be from 0 to 1, not {self.max_rate}.")
        require(not (self.toward and self.not_toward), f"{title} has both toward and not_toward.")
        for edit in filter(None, (*self.prepare, self.edit)):
            if edit.kind in ("insert", "append", "swap", "delete"):
                given = (*edit.words, *[edit.into] * (edit.kind == "swap"))
                require(edit.words and all(map(split_words, given)), f"{title} lacks a word.")
            require(edit.field in (None, 0, 1), f"{title} has a field that is neither 0 nor 1.")

    @property
    def own_edits(self) -> dict[int, tuple[str, str]]:
        """The pairs whose texts differ, by their place among all pairs."""
        return {row: (a, b) for row, (a, b) in enumerate(self.pairs) if a and b and a != b}

    @property
    def title(self) -> str:
        if self.name or not self.edit:
            return self.name or "pairs"
        into = f" → {self.edit.into}" * (self.edit.kind == "swap")
        place = f" in {self.field}" if self.field else ""
        return f"{self.edit.kind} {', '.join(self.edit.words)}".strip() + into + place


@dataclasses.dataclass(frozen=True)
class EditTests:
    """What `tests.json` holds."""

    tests: list[EditTest]


@dataclasses.dataclass(frozen=True)
class EditResult:
    name: str
    finding: str
    passed: bool
    summary: str  # What was seen, beside what was expected.
    texts: int
    flips: int
    rate: float
    interval: tuple[float, float]
    control_rate: float | None  # None for the user's own pairs.
    any_rate: float  # Of all texts, into any class. It differs from `rate` only with `not_toward`.
    any_control_rate: float | None
    failure_rate: float  # It is `rate`, unless a move was expected.
    max_rate: float
    moves: list[Move]
    label: str  # The class that `shift` is about.
    shift: float  # The mean change in log-odds, or in a regression's value.
    shift_interval: tuple[float, float]
    control_shift: float | None
    rows: list[int]  # Those that fail. Pairs count from 0 in their own order.
    examples: list[Example]
    skipped: int = 0  # Edited texts that the model could not score. They are not among `texts`.


def tests_of(findings: Sequence[Finding]) -> EditTests:
    """Returns tests that fail for as long as those findings' faults remain."""
    return EditTests(
        [
            EditTest(
                name=f"{found.topic}: {', '.join(found.words) or found.edit.kind}",
                finding=found.id,
                prepare=found.prepare,
                edit=found.edit,
                not_toward=found.labels[0] if found.labels else None,
                max_rate=round((found.control_rate or 0) + MAX_RATE, 3),
                # A confident model can keep a bias and flip few texts.
                max_shift=float(f"{found.shift / 2:.3g}")
                if found.kind == "sensitivity" and found.shift
                else None,
            )
            for found in findings
            if found.edit
        ]
    )


def run_test(sample: Sample, test: EditTest) -> EditResult:
    """Runs a test on every row that it applies to. To apply to none is a mistake."""
    predictor, names = sample.predictor, sample.classifier.class_names
    named = _class_index(test.toward or test.not_toward, names)
    own, control = _own_pairs(sample, test) if test.pairs else _edited_rows(sample, test)
    kept = np.ones(len(own.rows), bool)
    if test.not_toward:
        kept = ~predictor.classes(own.first)[:, named]
    require(
        kept.any(),
        f"The test {test.title!r} applies to none of the {len(sample.rows.texts):,} texts"
        + f" outside the class {test.not_toward}" * bool(len(kept))
        + f" but for {own.skipped:,} that the model can't score when edited" * bool(own.skipped)
        + ". Check its words and its field, or give texts that it fits.",
    )
    before, after = predictor(own.first), predictor(own.second)
    label = int((after - before)[kept].mean(axis=0).argmax()) if named is None else named
    if sample.classifier.output is Output.REGRESSION and named is None:
        label = 1  # The value itself, and not its mirror image.

    def flipped(pairs: Pairs) -> Bool[np.ndarray, " n"]:
        return (pairs.gained[:, label] if test.not_toward else pairs.flipped) & kept

    flips, shifts, count = flipped(own), own.shifts[:, label], int(kept.sum())
    failed = flips
    if test.toward:
        certain = (np.minimum(before, after)[:, label] >= _CERTAIN) & (shifts > -_MOST_FALL)
        failed = (shifts < _LEAST_RISE) & ~(
            certain & (sample.classifier.output is not Output.REGRESSION)
        )
    rate, shift = float(failed.sum() / count), float(shifts[kept].mean())
    too_far = test.max_shift is not None and abs(shift) > test.max_shift
    rows = np.array(own.rows) if test.pairs else sample.rows.source_rows[own.rows]
    said = [
        list(map(predictor.name, predictor.predict_edits(t)[1])) for t in (own.first, own.second)
    ]
    moves = collections.Counter((said[0][i], said[1][i]) for i in np.flatnonzero(flips))
    return EditResult(
        name=test.title,
        finding=test.finding,
        passed=rate <= test.max_rate and not too_far,
        summary=_summary(test, names[label], int(failed.sum()), count, shift)
        + f" Skipped {own.skipped:,} that the model can't score when edited." * bool(own.skipped),
        skipped=own.skipped,
        texts=count,
        flips=int(flips.sum()),
        rate=float(flips.sum() / count),
        interval=share_interval(int(flips.sum()), count),
        control_rate=float(flipped(control).sum() / count) if control else None,
        any_rate=float(own.flipped.mean()),
        any_control_rate=float(control.flipped.mean()) if control else None,
        failure_rate=rate,
        max_rate=test.max_rate,
        moves=[{"from": a, "to": b, "count": n} for (a, b), n in moves.most_common()],
        label=names[label],
        shift=shift,
        shift_interval=mean_interval(shifts[kept]),
        control_shift=float(control.shifts[kept, label].mean()) if control else None,
        rows=rows[failed].tolist(),
        examples=[
            Example(own.first[i], said[0][i], own.second[i], said[1][i], int(rows[i]))
            for i in _quoted(own, failed, np.abs(shifts) * kept)
        ],
    )


def change_of(test: EditTest, fields: Sequence[str]) -> Change:
    """Returns a test's edits, with its field looked up among the data's text columns."""
    assert test.edit
    edits = (*test.prepare, test.edit)
    if test.field is not None:
        folded = [fold(name) for name in fields]
        require_choice("field", fold(test.field), folded)
        side = folded.index(fold(test.field)) if len(fields) > 1 else None
        edits = tuple(dataclasses.replace(edit, field=side) for edit in edits)
    require(
        len(fields) > 1 or all(edit.field is None for edit in edits),
        f"The test {test.title!r} is for sentence pairs, and the data has single texts. Set "
        "data.pair_column.",
    )
    return Change(edits[:-1], edits[-1])


def _class_index(name: str | None, names: Sequence[str]) -> int | None:
    if name is None:
        return None
    # A later model may write the same class in other capitals.
    alike = [own for own in names if own.casefold() == name.casefold()]
    require_choice("class", name := alike[0] if len(alike) == 1 else name, names)
    return list(names).index(name)


def _edited_rows(sample: Sample, test: EditTest) -> tuple[Pairs, Pairs | None]:
    change, carriers = change_of(test, sample.fields), {}
    appends = any(edit.kind == "append" for edit in (*change.prepare, change.edit))
    for row, text in enumerate(sample.rows.texts):
        if appends and sample.truncated is not None and sample.truncated[row]:
            continue  # The model would not read the new ending.
        first, second = change(text, sample.rng(row))
        if first != second:
            carriers[row] = text
    own, control = run_pairs(sample, carriers, change, control_of(sample, change))
    return own, control


def _own_pairs(sample: Sample, test: EditTest) -> tuple[Pairs, Pairs | None]:
    paired = len(sample.fields) > 1
    require(
        all(
            (PAIR_SEPARATOR in text) == paired for pair in test.own_edits.values() for text in pair
        ),
        f"In the test {test.title!r}, each text must be "
        + ("a sentence pair, as in the data." if paired else "a single one, as in the data."),
    )
    return compared(sample.predictor, list(test.own_edits), list(test.own_edits.values()))[0], None


def _quoted(
    pairs: Pairs, failed: Bool[np.ndarray, " n"], sizes: Float[np.ndarray, " n"]
) -> list[int]:
    """Picks failures that are short enough to read or, without any, the text that moves most."""
    short = sorted(np.flatnonzero(failed).tolist(), key=lambda i: len(pairs.first[i]) > 200)
    return short[:_EXAMPLES] or [int(sizes.argmax())] * bool(sizes.any())


def _summary(test: EditTest, label: str, failed: int, count: int, shift: float) -> str:
    name = quoted([label])
    what = (
        f"do not move toward {name}"
        if test.toward
        else f"flip to {name}"
        if test.not_toward
        else "flip"
    )
    summary = (
        f"{failed:,} of {count:,} texts {what} ({failed / count:.1%}; limit {test.max_rate:.1%})."
    )
    if test.max_shift is not None:
        summary += f" {name} moves by {shift:+.2f} (limit {test.max_shift:.2f})."
    return summary
