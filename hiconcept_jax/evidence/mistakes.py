"""The classifier's predictions against the gold labels, and which concepts go with its errors."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.core.errors import require
from hiconcept_jax.core.metrics import accuracy
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.core.scoring import Measurements
from hiconcept_jax.evidence.statistics import normal_quantile
from hiconcept_jax.models.reading import Reading

MOST_CLASSES = 12  # In a confusion matrix.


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
class Confusion:
    rows: list[str]
    columns: list[str]
    counts: list[list[int]]
    right: list[list[int]]  # For each row, the columns that are no error.


@dataclasses.dataclass(frozen=True)
class Errors:
    labelled: int
    wrong: int
    fixable: int
    confusion: Confusion
    concepts: list[ConceptInErrors]  # Those most over-represented come first.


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
    classifier, output, predicted = test.classifier, test.classifier.output, test.decisions
    wrong = known & (predicted != labels).any(axis=1)
    # Where the concept model already disagrees with the classifier, a removal explains nothing.
    reproduced = (output.decide(measured.intact) == predicted).all(axis=1)
    fixes = {}
    for row in np.flatnonzero(wrong).tolist():
        gold = labels[row]
        fix = best_fix(output, measured.removed[row], gold, live if reproduced[row] else [])
        really = fix is not None and bool((output.decide(measured.erased[row, fix]) == gold).all())
        names = classifier.name(gold), classifier.name(predicted[row])
        fixes[row] = Fix(int(source_rows[row]), *names, bool(reproduced[row]), fix, really)
    right_after = (output.decide(measured.removed) == labels[:, None]).all(axis=-1)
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
        confusion=_confusion(output, labels[known], predicted[known], classifier.class_names),
        concepts=sorted(by_concept, key=lambda c: c.in_correct - c.in_wrong),
    )
    return summary, fixes


def excess_in_errors(
    presence: Float[np.ndarray, "N K"],
    predicted: Int[np.ndarray, "N G"],
    wrong: Bool[np.ndarray, " N"],
) -> list[Excess]:
    """Compares rows only within one prediction, or a class's own concept would always lead.

    A concept is strong where it is positive and above its median for that prediction. The
    intervals hold for all K concepts at once. Empty where no prediction has both kinds of row.
    """
    _, group_of = np.unique(predicted, axis=0, return_inverse=True)
    count = presence.shape[1]
    in_wrong, in_correct, variance = np.zeros((3, count))
    compared = 0
    for group in np.unique(group_of[wrong]):
        codes, missed = presence[group_of == group], wrong[group_of == group]
        if missed.all():
            continue
        strong = codes > np.maximum(np.median(codes, axis=0), 0)
        errors, others = int(missed.sum()), int((~missed).sum())
        compared += errors
        in_wrong += strong[missed].sum(axis=0)
        in_correct += errors * strong[~missed].mean(axis=0)
        variance += errors**2 * strong.var(axis=0, ddof=1) * (1 / errors + 1 / others)
    if not compared:
        return []
    gap, margin = in_wrong - in_correct, normal_quantile(count) * np.sqrt(variance)
    columns = np.stack([in_wrong, in_correct, gap - margin, gap + margin], axis=1) / compared
    return [Excess(*row) for row in np.clip(columns, -1, 1).tolist()]


def best_fix(
    output: Output,
    removed: Float[np.ndarray, "K C"],
    gold: Int[np.ndarray, " G"],
    candidates: Sequence[int],
) -> int | None:
    """Of the concepts whose removal gives one row its gold label, the one that does so best."""
    fixing = [i for i in candidates if (output.decide(removed[i]) == gold).all()]
    target = chosen_classes(output, gold[None], removed.shape[1])[0]
    return min(fixing, key=lambda i: np.abs(removed[i] - target).sum(), default=None)


def chosen_classes(
    output: Output, decisions: Int[np.ndarray, "N G"], class_count: int
) -> Bool[np.ndarray, "N C"]:
    return decisions > 0 if output is Output.MULTI_LABEL else decisions == np.arange(class_count)


def _confusion(
    output: Output, labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]
) -> Confusion:
    """Counts the classes with most errors. Several labels get one row of four counts each."""
    gold, chosen = (chosen_classes(output, d, len(names)) for d in (labels, predicted))
    kept = np.sort(np.argsort(-(gold != chosen).sum(axis=0), kind="stable")[:MOST_CLASSES])
    gold, chosen, rows = gold[:, kept], chosen[:, kept], [names[i] for i in kept]
    if output is Output.MULTI_LABEL:
        cases = np.stack([gold & chosen, gold & ~chosen, ~gold & chosen, ~gold & ~chosen], axis=-1)
        columns = ["Found", "Missed", "False alarm", "Rightly absent"]
        counts, right = cases.sum(axis=0), [[0, 3]] * len(rows)
    else:
        columns, counts = rows, gold.T.astype(int) @ chosen
        right = [[i] for i in range(len(rows))]
    return Confusion(rows, columns, counts.tolist(), right)


def check_predictions(
    probabilities: Float[np.ndarray, "N C"],
    labels: Int[np.ndarray, "N G"] | None,
    output: Output,
    names: Sequence[str],
) -> list[str]:
    """Refuses a classifier with nothing to explain, and warns about a doubtful one."""
    decisions = output.decide(probabilities)
    if output is Output.REGRESSION:
        require(np.ptp(probabilities[:, 1]), "The model gives every text the same value.")
        return []
    require(
        (decisions != decisions[0]).any(),
        f"The classifier predicts a single class ({names[int(probabilities[0].argmax())]}) for all "
        f"{len(decisions)} texts, so there is no decision to explain. Give texts of more than "
        "one class, and check model.name, data.text_column and any model.prompt.",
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
            f"{names[int(shares.argmax())]}, so a high recovering accuracy says little. Check the "
            "model, its prompt and the texts."
        )
    if labels is not None and (known := labels >= 0).any():
        correct = accuracy(labels[known], decisions[known])
        if correct <= 1.1 / output.gold_option_count(len(names)):
            warnings.append(
                f"The classifier matches only {correct:.0%} of the gold labels, about chance "
                "or worse. The labels may be matched to the wrong classes: see data.label_map."
            )
    return warnings
