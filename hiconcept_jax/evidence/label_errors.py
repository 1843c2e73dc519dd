"""Lists the rows whose gold label is more likely a slip than the model is wrong.

A label is taken to be drawn from the model's probabilities, softened by a temperature, and then
with a small chance replaced by another. Both numbers are fitted to the labels. So a model that is
only overconfident, and errs most where it is least sure, gets an empty list.
"""

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.evidence.findings import NO_LABELS, Check, Finding, Results, counted
from hiconcept_jax.evidence.sample import Rows
from hiconcept_jax.evidence.statistics import share_interval
from hiconcept_jax.models.classifier import Classifier

_FITTED = 20_000  # The most decisions that the two numbers are fitted on.
_LEAST_GAIN = 1.92  # In log-likelihood, over a fit without slips: half of χ²'s 95% point.
_LEAST_CHANCE = 0.5
_EXAMPLES = 8


def slip_chances(logs: Float[np.ndarray, "N O"], labels: Int[np.ndarray, " N"]) -> np.ndarray:
    """Returns the chance that each label is a slip, from the model's log-probabilities."""
    from scipy import optimize, special

    def parts(point: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chance of each label as the true one, and as a slip."""
        scaled = special.log_softmax(logs[rows] * np.exp(point[0]), axis=1)
        own = np.exp(np.take_along_axis(scaled, labels[rows, None], axis=1)[:, 0])
        return (1 - point[1]) * own + 1e-300, point[1] * (1 - own) / (logs.shape[1] - 1)

    def fit(least: float, most: float) -> optimize.OptimizeResult:
        return optimize.minimize(
            lambda point: -np.log(sum(parts(point, slice(_FITTED)))).sum(),
            [0.0, most / 8],
            bounds=[(-4, 4), (least, most)],
            method="Nelder-Mead",
        )

    with_slips, without = fit(0, 0.4), fit(0, 0)
    if without.fun - with_slips.fun < _LEAST_GAIN:
        return np.zeros(len(labels))
    true, slipped = parts(with_slips.x, slice(None))
    return slipped / (true + slipped)


def find_label_errors(classifier: Classifier, rows: Rows) -> Results:
    def results(outcome: str, *findings: Finding) -> Results:
        return Results(list(findings), [Check("label_error", "gold labels", outcome)])

    if rows.labels is None or not (known := np.flatnonzero(rows.labelled)).size:
        return results(NO_LABELS)
    output, labels = classifier.output, rows.labels[known]
    options = np.asarray(output.options(rows.probabilities[known]))  # type: ignore[arg-type]
    logs = np.log(np.maximum(options, 1e-30)).reshape(labels.size, -1)
    chances = slip_chances(logs, labels.ravel()).reshape(labels.shape)
    chances = (chances * (output.decide(rows.probabilities[known]) != labels)).max(axis=1)
    listed = known[np.argsort(-chances, kind="stable")[: (chances > _LEAST_CHANCE).sum()]]
    if not len(listed):
        return results("No label is more likely a slip than the model is to be wrong.")
    rate, errors = len(listed) / len(known), rows.wrong(output).sum()
    title = f"The model firmly rejects the label of {counted(len(listed), 'row')}, which may be mislabelled."
    finding = Finding(
        kind="label_error",
        topic="gold labels",
        title=title,
        details=[
            f"They are {len(listed):,} of its {errors:,} errors. Nothing proves these labels "
            "wrong: "
            "a model that is sure and mistaken looks the same.",
            "A model that was trained on these rows may have learned their wrong labels, and then "
            "misses them.",
        ],
        advice="Read the rows in label_errors.csv, most doubtful first, and correct those that are wrong.",
        rate=rate,
        interval=share_interval(len(listed), len(known)),
        measure=f"of {counted(len(known), 'labelled row')} are listed",
        texts=len(known),
        importance=rate,
        examples=[rows.example(classifier, row) for row in listed[:_EXAMPLES]],
        rows=rows.source_rows[listed].tolist(),
    )
    return results(title, finding)
