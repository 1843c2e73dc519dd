"""The classifier's mistakes on the test rows that have a gold label."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.core import scoring
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.data.csv_writing import csv_bytes
from hiconcept_jax.evidence import mistakes
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.report.run_page import MOST_CLASSES
from hiconcept_jax.storage import files

_FIX_COLUMNS = ("row", "label", "predicted", "reproduced", "fixed_by", "fixed_in_real_model")

Fixes = dict[int, dict[str, Any]]  # By place among the test rows.


def analyse_errors(
    subject: Subject, test: scoring.Measurements, live: Sequence[int]
) -> tuple[dict[str, Any] | None, Fixes]:
    """A summary, None without gold labels, and what would fix each wrong row."""
    labels, output = subject.labels("test"), subject.head.output
    if labels is None or not (known := (labels >= 0).all(axis=1)).any():
        return None, {}
    names = subject.classifier.class_names
    predicted = output.decide(subject.split("test").probabilities)
    wrong = known & (predicted != labels).any(axis=1)
    # Where the concept model already disagrees with the classifier, a removal explains nothing.
    reproduced = (output.decide(test.intact) == predicted).all(axis=1)
    source_rows = subject.examples.source_rows[subject.examples.rows_of("test")]
    fixes = {}
    for row in np.flatnonzero(wrong).tolist():
        gold = labels[row]
        fix = mistakes.best_fix(output, test.removed[row], gold, live if reproduced[row] else [])
        fixes[row] = {
            "row": int(source_rows[row]),
            "label": output.name_decisions(gold, names),
            "predicted": output.name_decisions(predicted[row], names),
            "reproduced": bool(reproduced[row]),
            "fixed_by": fix,
            "fixed_in_real_model": fix is not None
            and bool((output.decide(test.erased[row, fix]) == gold).all()),
        }
    right_after = (output.decide(test.removed) == labels[:, None]).all(axis=-1)
    excess = mistakes.excess_in_errors(
        test.presence[known][:, live], predicted[known], wrong[known]
    )
    by_concept = [
        {
            "id": i,
            **found._asdict(),
            "fixes": int(right_after[wrong & reproduced, i].sum()),
            "breaks": int((~right_after[known & ~wrong & reproduced, i]).sum()),
        }
        for i, found in zip(live, excess, strict=False)
    ]
    summary = {
        "labelled": int(known.sum()),
        "wrong": len(fixes),
        "fixable": sum(fix["fixed_by"] is not None for fix in fixes.values()),
        "confusion": _confusion(output, labels[known], predicted[known], names),
        "concepts": sorted(by_concept, key=lambda c: c["in_correct"] - c["in_wrong"]),
    }
    return summary, fixes


def write_fixes(run: Path, fixes: Fixes) -> None:
    rows = sorted([fix[column] for column in _FIX_COLUMNS] for fix in fixes.values())
    files.write_bytes(run / "errors.csv", csv_bytes(_FIX_COLUMNS, rows))


def _confusion(
    output: Output, labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]
) -> dict[str, Any]:
    """Of the classes with most errors. Several labels get one row of four counts each."""
    gold, chosen = (mistakes.chosen_classes(output, d, len(names)) for d in (labels, predicted))
    kept = np.sort(np.argsort(-(gold != chosen).sum(axis=0), kind="stable")[:MOST_CLASSES])
    gold, chosen, rows = gold[:, kept], chosen[:, kept], [names[i] for i in kept]
    if output is Output.MULTI_LABEL:
        cases = np.stack([gold & chosen, gold & ~chosen, ~gold & chosen, ~gold & ~chosen], axis=-1)
        columns = ["Found", "Missed", "False alarm", "Rightly absent"]
        counts, right = cases.sum(axis=0), [[0, 3]] * len(rows)
    else:
        columns, counts = rows, gold.T.astype(int) @ chosen
        right = [[i] for i in range(len(rows))]
    return {"rows": rows, "columns": columns, "counts": counts.tolist(), "right": right}
