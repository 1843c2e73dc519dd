"""What a repair did, and the one verdict on it: repaired, not proven, or rejected."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.audit.check_record import CheckRecord
from hiconcept_jax.audit.counter_examples import holds_words, words_of
from hiconcept_jax.audit.shortcuts import is_needed
from hiconcept_jax.text.excerpts import counted, rate
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.edit_tests import EditResult, EditTest
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import share_interval

REJECTED, NOT_PROVEN, REPAIRED = OUTCOMES = "rejected", "not proven", "repaired"
_HEADLINES = {
    REJECTED: "Rejected: no model was written, for the reason that follows.",
    NOT_PROVEN: "Not proven: the unseen rows are too little evidence. Give more rows, or labels.",
    REPAIRED: "Repaired: the fault is gone, and the unseen rows rule out a real loss.",
}
_WHAT_TO_TRY = (
    "Try again with another --out. If a fault remains, raise finetune.epochs. If the repair does "
    "harm, repair fewer findings at once, or lower finetune.learning_rate."
)
Ruling = tuple[str, str]  # An outcome, and a sentence with its figures.


@dataclasses.dataclass(frozen=True)
class RepairRecord:
    """What `repair.json` holds. Until the proof ends, it has only `job`."""

    job: dict[str, Any]  # All that decides the result.
    counter_examples: int = 0
    held: int = 0  # Texts whose predictions were held in place.
    repaired: bool = False
    verdict: tuple[str, ...] = ()
    proof: CheckRecord | None = None


def judged(
    proof: CheckRecord, tests: Sequence[EditTest], old: Sample, new: Sample
) -> tuple[bool, tuple[str, ...]]:
    """Returns whether the repair is proven, and the verdict with its reasons, the worst first."""
    assert proof.diff
    old = dataclasses.replace(old, rows=dataclasses.replace(old.rows, labels=new.rows.labels))
    holders = [np.array([holds_words(t, test) for t in new.rows.texts]) for test in tests]
    rulings = [
        *map(_fault, proof.diff.old_tests, proof.tests),
        *_losses(old, new, tests, proof.diff.is_worse),
        *(ruling for pair in zip(tests, holders, strict=True) for ruling in _need(old, new, *pair)),
    ]
    if all(test.passed for test in proof.diff.old_tests):
        rulings.append((NOT_PROVEN, "The original passes on the unseen rows too."))
    rulings.sort(key=lambda ruling: OUTCOMES.index(ruling[0]))
    outcome, reasons = rulings[0][0], [said for _, said in rulings]
    advice = [_WHAT_TO_TRY] * (outcome == REJECTED)
    return outcome == REPAIRED, (_HEADLINES[outcome], *reasons, *advice)


def _fault(old: EditResult, new: EditResult) -> Ruling:
    name = new.finding or new.name
    figures = (
        f"{rate(old.failure_rate)} of {counted(old.texts, 'unseen text')} failed, and now "
        f"{rate(new.failure_rate)} of {new.texts:,} do (limit {rate(new.max_rate)})."
    )
    if not new.passed:
        return REJECTED, f"The fault {name} remains: {figures}"
    others = new.any_rate - (new.any_control_rate or 0)
    if new.any_rate != new.rate and new.rate <= new.max_rate < others > STANDARDS.least_effect:
        return REJECTED, f"The fault {name} has moved to other classes: {rate(new.any_rate)} flip."
    if share_interval(len(new.rows), new.texts)[1] > new.max_rate + STANDARDS.least_effect:
        return NOT_PROVEN, f"Too few texts test {name}: {figures}"
    return REPAIRED, f"{name}{f' ({new.name})' * (name != new.name)}: {figures}"


def _losses(old: Sample, new: Sample, tests: Sequence[EditTest], worse: bool) -> Iterator[Ruling]:
    """Judges all rows, and each class.

    A row without a label loses what the original's own probabilities expect its new answer to
    lose. The original is not trusted on the fault's words, so it is asked without them too.
    """
    known, deletion = (
        new.rows.labelled,
        Edit("delete", tuple(w for test in tests for w in words_of(test))),
    )
    plain = [
        text if has else deletion.apply(text, old.rng())
        for text, has in zip(old.rows.texts, known, strict=True)
    ]
    options = old.classifier.output.options(
        np.stack([old.rows.probabilities, old.predictor(plain)])
    )
    was, now = (
        np.take_along_axis(options, s.rows.answers.decisions[None, ..., None], -1)
        for s in (old, new)
    )
    expected = np.fmin(*(was - now).sum(axis=(2, 3))).clip(0, 1)
    broken = np.where(known, new.rows.wrong & ~old.rows.wrong, expected)
    fixed = old.rows.wrong & ~new.rows.wrong

    def loss(rows: Bool[np.ndarray, " N"]) -> Evidence:
        families = np.unique(new.families[rows], return_inverse=True)[1]

        def means(values: np.ndarray) -> Float[np.ndarray, " F"]:
            return np.bincount(families, values[rows]) / np.bincount(families)

        return Evidence(means(broken), means(fixed), STANDARDS.least_error_effect)

    whole = loss(np.ones_like(known))
    yield (
        REJECTED
        if worse or whole.lower > whole.least
        else REPAIRED
        if whole.is_ruled_out
        else NOT_PROVEN,
        f"Accuracy changes by {100 * (whole.control_rate - whole.rate):+.1f} points (95% interval: "
        f"{-100 * whole.upper:+.1f} to {-100 * whole.lower:+.1f}), going by {known.sum():,} rows "
        f"with labels and {(~known).sum():,} without. A fall of "
        f"{100 * whole.least:.0f} points is{' not' * (not whole.is_ruled_out)} ruled out.",
    )
    members = np.where(known[:, None], new.gold, old.chosen) if known.any() else old.chosen
    for name, rows in zip(new.classifier.class_names, members.T, strict=True):
        own = loss(rows)
        if (fall := own.rate - own.control_rate) > STANDARDS.least_effect and own.lower > 0:
            where = f"in its {own.texts:,} different texts"
            yield REJECTED, f"The class {name} loses {100 * fall:.0f} points of accuracy {where}."


def _need(
    old: Sample, new: Sample, test: EditTest, holders: Bool[np.ndarray, " N"]
) -> Iterator[Ruling]:
    """Judges the real rows that hold a test's words, as the audit judges a word's need."""
    known, right = new.rows.labelled, holders & ~old.rows.wrong
    rows = new.one_per_family(np.flatnonzero(right & known if (right & known).any() else right))
    lost, missed = (old.chosen != new.chosen).any(axis=1)[rows], None
    if (
        known[rows].any()
        and (alike := known & ~holders & new.gold[:, new.gold[rows].any(axis=0)].any(axis=1)).any()
    ):
        missed = float(new.rows.wrong[alike].mean())
    if not test.toward and is_needed(lost, missed):
        yield (
            NOT_PROVEN if missed is None else REJECTED,
            f"Real rows may need the words of {test.finding or test.title}: {lost.sum():,} of "
            f"the {len(rows):,} that hold them {'changed' if missed is None else 'went wrong'}.",
        )
