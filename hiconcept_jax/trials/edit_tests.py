"""Tests that edit texts, and expect no change or a move toward a class. They fit nothing."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.table import fold
from hiconcept_jax.text.excerpts import quoted, rate
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import split_words
from hiconcept_jax.trials.changes import ADDITIONS, Change
from hiconcept_jax.trials.sample import Example, Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import mean_interval
from hiconcept_jax.trials.trial import AFTER, BEFORE, CONTROL, Event, Outcome, Trial, Versions, run

MAX_RATE = STANDARDS.least_effect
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
    min_push: float | None = None  # A text fails if its log-odds of `not_toward` rise so much.
    one_per_family: bool = False  # Whether near-copies of a text count once.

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
        require(
            self.min_push is None or (self.min_push > 0 and self.not_toward),
            f"{title} has a min_push, which must be above 0 and needs not_toward.",
        )
        for edit in filter(None, (*self.prepare, self.edit)):
            if edit.kind in (*ADDITIONS, "swap", "delete"):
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
    failure_rate: float  # It is `rate`, unless a move was expected or a push is counted.
    max_rate: float
    moves: list[Move]
    label: str  # The class that `shift` is about.
    shift: float  # The mean change in log-odds, or in a regression's value.
    shift_interval: tuple[float, float]
    control_shift: float | None
    rows: list[int]  # Those that fail. Pairs count from 0 in their own order.
    examples: list[Example]
    skipped: int = 0  # Edited texts that the model could not score. They are not among `texts`.
    max_shift: float | None = None


def run_test(sample: Sample, test: EditTest) -> EditResult:
    """Runs a test on every row that it applies to. To apply to none is a mistake."""
    predictor, names = sample.predictor, sample.classifier.class_names
    by_value = sample.classifier.output is Output.REGRESSION
    every, event = run(sample, trial_of(sample, test)), event_of(test, names)
    own = every.counting(Event(event.label))
    require(
        len(own.rows),
        f"The test {test.title!r} applies to none of the {len(sample.rows.texts):,} texts"
        + f" outside the class {test.not_toward}" * bool(len(every.rows))
        + f" but for {own.skipped:,} that the model can't score when edited" * bool(own.skipped)
        + ". Check its words and its field, or give texts that it fits.",
    )
    require(
        len(every.rows) >= min(every.skipped, STANDARDS.fewest_texts),
        f"The test {test.title!r} shows nothing: the model can't score {every.skipped:,} of its "
        f"{every.skipped + len(every.rows):,} edited texts. Change the test, or the model.",
    )
    before, after = own.probabilities[[BEFORE, AFTER]]
    label = class_index(test.toward or test.not_toward, names)
    if label is None:  # For a regression, the value itself and not its mirror image.
        label = 1 if by_value else int((after - before).mean(axis=0).argmax())
    flips, failed = own.evidence, event.happens(own, AFTER)
    _, shifts, control_shifts = own.odds[..., label] - own.odds[BEFORE, :, label]
    if test.toward:
        certain = (np.minimum(before, after)[:, label] >= _CERTAIN) & (shifts > -_MOST_FALL)
        failed = (shifts < _LEAST_RISE) & ~(certain & (not by_value))
    shift = float(shifts.mean())
    rows = own.rows if test.pairs else sample.rows.source_rows[own.rows]

    def example(place: int) -> Example:
        texts = own.versions[place][:CONTROL]
        if not test.pairs:
            return sample.edit_example(own.rows[place], *texts)
        old, new = map(predictor.name, predictor.predict_edits(texts).decisions)
        return Example(texts[0], old, texts[1], new, int(rows[place]), original=texts[0])

    flipped = map(example, np.flatnonzero(flips.own).tolist())
    moves = collections.Counter((one.predicted, one.predicted_edited or "") for one in flipped)
    return EditResult(
        name=test.title,
        finding=test.finding,
        passed=bool(failed.mean() <= test.max_rate)
        and (test.max_shift is None or abs(shift) <= test.max_shift),
        summary=_summary(test, names[label], int(failed.sum()), flips.texts, shift)
        + f" Skipped {own.skipped:,} that the model can't score when edited." * bool(own.skipped),
        skipped=own.skipped,
        max_shift=test.max_shift,
        texts=flips.texts,
        flips=int(flips.own.sum()),
        rate=flips.rate,
        interval=flips.interval,
        control_rate=None if test.pairs else flips.control_rate,
        any_rate=every.evidence.rate,
        any_control_rate=None if test.pairs else every.evidence.control_rate,
        failure_rate=float(failed.mean()),
        max_rate=test.max_rate,
        moves=[{"from": a, "to": b, "count": n} for (a, b), n in moves.most_common()],
        label=names[label],
        shift=shift,
        shift_interval=mean_interval(shifts),
        control_shift=None if test.pairs else float(control_shifts.mean()),
        rows=rows[failed].tolist(),
        examples=list(map(example, _quoted(own, failed, np.abs(shifts)))),
    )


def trial_of(sample: Sample, test: EditTest) -> Trial:
    """Returns the test's trial on all rows, or on its own pairs. It counts every flip."""
    if test.edit:
        trial = change_of(test, sample.fields).trial(
            sample, np.arange(len(sample.rows.texts)), Event()
        )
        return dataclasses.replace(trial, one_per_family=test.one_per_family)
    paired = len(sample.fields) > 1
    require(
        all(
            (PAIR_SEPARATOR in text) == paired for pair in test.own_edits.values() for text in pair
        ),
        f"In the test {test.title!r}, each text must be "
        + ("a sentence pair, as in the data." if paired else "a single one, as in the data."),
    )
    versions = {row: Versions(old, new, old) for row, (old, new) in test.own_edits.items()}
    return Trial(np.array(list(versions)), versions.get, controlled=False, one_per_family=False)


def event_of(test: EditTest, names: Sequence[str]) -> Event:
    """Returns what fails a text, in a test that expects no move."""
    return Event(class_index(test.not_toward, names), test.min_push or 0.0)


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


def class_index(name: str | None, names: Sequence[str]) -> int | None:
    if name is None:
        return None
    # A later model may write the same class in other capitals.
    alike = [own for own in names if own.casefold() == name.casefold()]
    require_choice("class", name := alike[0] if len(alike) == 1 else name, names)
    return list(names).index(name)


def _quoted(
    outcome: Outcome, failed: Bool[np.ndarray, " n"], sizes: Float[np.ndarray, " n"]
) -> list[int]:
    """Picks failures that are short enough to read or, without any, the text that moves most."""
    places = np.flatnonzero(failed).tolist()
    short = sorted(places, key=lambda i: len(outcome.versions[i].before) > 200)
    return short[:_EXAMPLES] or [int(sizes.argmax())] * bool(sizes.any())


def _summary(test: EditTest, label: str, failed: int, count: int, shift: float) -> str:
    name = quoted([label])
    what = f"flip to {name}" if test.not_toward else "flip"
    if test.toward:
        what = f"neither move toward {name} nor stay certain of it"
    elif test.min_push:
        what = f"move toward {name} by {test.min_push:.3g} or more"
    summary = f"{failed:,} of {count:,} texts {what} "
    summary += f"({rate(failed / count)}; limit {rate(test.max_rate)})."
    if test.max_shift is not None:
        moves = f"{name} moves by {shift:+.2f} (limit {test.max_shift:.2f})."
        return f"{moves} {summary}" if abs(shift) > test.max_shift else f"{summary} {moves}"
    return summary
