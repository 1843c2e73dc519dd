"""The classifier's predictions against the gold labels, and which concepts go with its errors."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.metrics import accuracy
from hiconcept_jax.core.scoring import Measurements
from hiconcept_jax.models.classifier import Answers
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import normal_quantile

_MATRIX_CLASSES = 8  # A matrix of more is mostly zeros, and too wide to read.


@dataclasses.dataclass(frozen=True)
class Fix:
    """A wrong row, and the concept whose removal would correct it."""

    row: int  # Among the source's data rows.
    label: str
    predicted: str
    reproduced: bool  # Whether the concept model makes the same error.
    fixed_by: int | None
    fixed_in_real_model: bool


@dataclasses.dataclass(frozen=True)
class ConceptInErrors:
    """A concept's `Excess`, and how many rows its removal fixes and breaks."""

    id: int
    in_wrong: float
    in_correct: float
    low: float
    high: float
    fixes: int
    breaks: int


@dataclasses.dataclass(frozen=True)
class ClassErrors:
    """One gold class, and every class that it was taken for, the most frequent first."""

    name: str
    rows: int
    errors: int
    taken_for: list[tuple[str, int]]


@dataclasses.dataclass(frozen=True)
class Confusion:
    """A matrix of counts or, for many classes, `by_class` in its place."""

    rows: list[str]
    columns: list[str]
    counts: list[list[int]]
    right: list[list[int]]  # For each row, the columns that are no error.
    by_class: list[ClassErrors] = dataclasses.field(default_factory=list)  # Most errors first.

    @property
    def errors(self) -> int:
        """How many errors it shows. With several labels, a row can make several."""
        cells = zip(self.counts, self.right, strict=True)
        in_matrix = sum(sum(row) - sum(row[i] for i in right) for row, right in cells)
        return in_matrix + sum(own.errors for own in self.by_class)


@dataclasses.dataclass(frozen=True)
class Errors:
    labelled: int
    wrong: int
    fixable: int
    confusion: Confusion
    concepts: list[ConceptInErrors]  # Those most over-represented come first.
    exact: bool = False  # Whether an interval lies above zero only if an exact test agrees.


class Excess(NamedTuple):
    """How often one concept is strong in wrong rows, and in comparable correct ones."""

    in_wrong: float
    in_correct: float
    low: float  # Of the difference.
    high: float


def analyse_errors(
    test: Reading,
    labels: Int[np.ndarray, "N G"] | None,
    source_rows: Int[np.ndarray, " N"],
    measured: Measurements,
    live: Sequence[int],
) -> tuple[Errors | None, dict[int, Fix]]:
    """Returns a summary, None without gold labels, and each wrong row's fix by its place."""
    if labels is None or not (known := (labels >= 0).all(axis=1)).any():
        return None, {}
    classifier, predicted = test.classifier, test.decisions
    wrong = known & (predicted != labels).any(axis=1)
    # Where the concept model already disagrees with the classifier, a removal explains nothing.
    reproduced = (classifier.decide(measured.intact) == predicted).all(axis=1)
    fixes = {}
    for row in np.flatnonzero(wrong).tolist():
        gold = labels[row]
        fix = best_fix(
            classifier.output,
            classifier.threshold,
            measured.removed[row],
            gold,
            live if reproduced[row] else [],
        )
        really = fix is not None and bool(
            (classifier.decide(measured.erased[row, fix]) == gold).all()
        )
        names = classifier.name(gold), classifier.name(predicted[row])
        fixes[row] = Fix(int(source_rows[row]), *names, bool(reproduced[row]), fix, really)
    right_after = (classifier.decide(measured.removed) == labels[:, None]).all(axis=-1)
    mended = right_after[wrong & reproduced].sum(axis=0)
    broken = (~right_after[known & ~wrong & reproduced]).sum(axis=0)
    excess = excess_in_errors(measured.presence[known][:, live], predicted[known], wrong[known])
    by_concept = [
        ConceptInErrors(i, *found, int(mended[i]), int(broken[i]))
        for i, found in zip(live, excess, strict=False)
    ]
    summary = Errors(
        labelled=int(known.sum()),
        wrong=len(fixes),
        fixable=sum(fix.fixed_by is not None for fix in fixes.values()),
        confusion=confusion(classifier.output, labels, predicted, classifier.class_names),
        concepts=sorted(by_concept, key=lambda c: c.in_correct - c.in_wrong),
        exact=True,
    )
    return summary, fixes


def excess_in_errors(
    presence: Float[np.ndarray, "N K"],
    predicted: Int[np.ndarray, "N G"],
    wrong: Bool[np.ndarray, " N"],
) -> list[Excess]:
    """Compares rows only within one prediction, or a class's own concept would always lead.

    A concept is strong where it is positive and above its median for that prediction. The
    intervals are normal approximations for all K concepts at once. Those fail with few errors, so
    one reaches down to zero unless an exact test agrees. Empty where no prediction has both kinds
    of row.
    """
    _, group_of = np.unique(predicted, axis=0, return_inverse=True)
    count = presence.shape[1]
    in_wrong, in_correct, variance = np.zeros((3, count))
    compared, groups = 0, []
    for group in np.unique(group_of[wrong]):
        codes, missed = presence[group_of == group], wrong[group_of == group]
        if missed.all():
            continue
        strong = codes > np.maximum(np.median(codes, axis=0), 0)
        errors, others = int(missed.sum()), int((~missed).sum())
        compared += errors
        groups.append((len(codes), errors, strong.sum(axis=0)))
        in_wrong += strong[missed].sum(axis=0)
        in_correct += errors * strong[~missed].mean(axis=0)
        variance += errors**2 * strong.var(axis=0, ddof=1) * (1 / errors + 1 / others)
    if not compared:
        return []
    gap, margin = in_wrong - in_correct, normal_quantile(count) * np.sqrt(variance)
    low = gap - margin
    for i in np.flatnonzero(low > 0):
        draws = [(rows, int(strong[i]), errors) for rows, errors, strong in groups]
        if _chance_of_at_least(int(in_wrong[i]), draws) > STANDARDS.level / 2 / count:
            low[i] = 0
    columns = np.stack([in_wrong, in_correct, low, gap + margin], axis=1) / compared
    return [Excess(*row) for row in np.clip(columns, -1, 1).tolist()]


def _chance_of_at_least(count: int, draws: Sequence[tuple[int, int, int]]) -> float:
    """Fisher's exact test over groups, each given as its rows, strong rows and errors."""
    from scipy.stats import hypergeom

    chances = (hypergeom.pmf(np.arange(draw[2] + 1), *draw) for draw in draws)
    return float(functools.reduce(np.convolve, chances)[count:].sum())


def best_fix(
    output: Output,
    threshold: float | None,
    removed: Float[np.ndarray, "K C"],
    gold: Int[np.ndarray, " G"],
    candidates: Sequence[int],
) -> int | None:
    """Of the concepts whose removal gives one row its gold label, the one that does so best."""
    fixing = [i for i in candidates if (output.decide(removed[i], threshold) == gold).all()]
    target = output.chosen(gold[None], removed.shape[1])[0]
    return min(fixing, key=lambda i: np.abs(removed[i] - target).sum(), default=None)


def confusion(
    output: Output,
    labels: Int[np.ndarray, "N G"],
    predicted: Int[np.ndarray, "N G"],
    names: Sequence[str],
) -> Confusion:
    """Counts every error in the rows that have gold labels, which are those without a -1.

    With several labels, each gets one row of four counts, and that with most errors comes first.
    """
    known = (labels >= 0).all(axis=1)
    labels, predicted = labels[known], predicted[known]
    if output is not Output.MULTI_LABEL and len(names) > _MATRIX_CLASSES:
        return Confusion([], [], [], [], _by_class(labels[:, 0], predicted[:, 0], names))
    gold, chosen = (output.chosen(d, len(names)) for d in (labels, predicted))
    if output is not Output.MULTI_LABEL:
        counts = (gold.T.astype(int) @ chosen).tolist()
        return Confusion(list(names), list(names), counts, [[i] for i in range(len(names))])
    order = np.argsort(-(gold != chosen).sum(axis=0), kind="stable")
    cases = np.stack([gold & chosen, gold & ~chosen, ~gold & chosen, ~gold & ~chosen], axis=-1)
    columns = ["Found", "Missed", "False alarm", "Rightly absent"]
    counts = cases.sum(axis=0)[order].tolist()
    return Confusion([names[i] for i in order], columns, counts, [[0, 3]] * len(names))


def _by_class(
    gold: Int[np.ndarray, " N"], predicted: Int[np.ndarray, " N"], names: Sequence[str]
) -> list[ClassErrors]:
    found = []
    for label in np.unique(gold[gold != predicted]):
        own = predicted[gold == label]
        wrong = collections.Counter(np.sort(own[own != label]).tolist())
        taken_for = [(names[other], count) for other, count in wrong.most_common()]
        found.append(ClassErrors(names[label], len(own), wrong.total(), taken_for))
    return sorted(found, key=lambda own: (-own.errors, own.rows))


def is_chance(correct: float, options: int) -> bool:
    """Whether guessing among so many options would be right about as often."""
    return correct <= 1.1 / options


def check_predictions(
    answers: Answers,
    labels: Int[np.ndarray, "N G"] | None,
    output: Output,
    names: Sequence[str],
    fitting: bool = True,
    asked: bool = False,
) -> list[str]:
    """Refuses a classifier with nothing to explain, and warns about a doubtful one.

    Unless concepts are being fitted, one answer for all texts will do where their labels agree,
    or where the model is `asked` by a prompt, which may be the cause.
    """
    probabilities, decisions = answers
    if output is Output.REGRESSION:
        require(np.ptp(probabilities[:, 1]), "The model gives every text the same value.")
        return []
    known = np.zeros_like(decisions, bool) if labels is None else labels >= 0
    only = output.name_decisions(decisions[0], names) or "no label"
    rightly = not fitting and (asked or (known.any() and np.all(labels == decisions, where=known)))
    require(
        rightly or (decisions != decisions[0]).any(),
        f"The classifier predicts a single class ({only}) for all "
        f"{len(decisions)} texts, so there is no decision to explain. Give texts of more than "
        "one class, and check model.name, data.text_column and any model.prompt or "
        "model.label_bias.",
    )
    warnings = []
    shares = np.bincount(decisions[:, 0], minlength=len(names)) / len(decisions)
    if output is Output.LABEL_WORDS and shares[-1] > 0.5:
        warnings.append(
            f'{shares[-1]:.0%} of the answers are "Other", so the concepts mostly explain why '
            "the model gives no label word. Improve model.prompt or model.label_words."
        )
    elif output is not Output.MULTI_LABEL and shares.max() >= 0.9:
        warnings.append(
            f"Nearly all predictions ({shares.max():.0%}) are one class, "
            f"{names[int(shares.argmax())]}, so a high accuracy says little. Check the "
            "model, its prompt and the texts."
        )
    if labels is not None and known.any():
        correct = accuracy(labels[known], decisions[known])
        if is_chance(correct, output.gold_option_count(len(names))):
            prompt = "The prompt may be the cause, which an audit tests. Or the" if asked else "The"
            warnings.append(
                f"The classifier matches only {correct:.0%} of the gold labels, about chance or "
                f"worse. {prompt} labels may be matched to the wrong classes: see data.label_map."
            )
    return warnings
