"""Lists the rows whose gold label is likely a slip.

A good model is almost never wrong where it is surest, so its errors there tell how many labels
have slipped. The likeliest are listed: those that both the model and the words of the other rows
speak against.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.audit.findings import Check, Finding, Results, counted, no_labels
from hiconcept_jax.explain.fitted.mistakes import is_chance
from hiconcept_jax.trials.sample import Rows, Sample, keys_of
from hiconcept_jax.trials.statistics import LEVEL, share_interval

_LEAST_CHANCE, _MOST_SLIPS = 1 / 3, 0.45
_EXAMPLES = 8


def slip_rate(options: Float[np.ndarray, "N O"], labels: Int[np.ndarray, " N"]) -> float:
    """Returns the errors in the surer half that the model's own doubt doesn't explain, or 0."""
    from scipy.stats import binom

    surer = np.argsort(-options.max(axis=1), kind="stable")[: -(-len(labels) // 2)]
    errors = int((options.argmax(axis=1) != labels)[surer].sum())
    doubt = float(np.clip(1 - options[surer].max(axis=1).mean(), 0, 1))
    if binom.sf(errors - 1, len(surer), doubt) > LEVEL:
        return 0.0
    return min(errors / len(surer) - doubt, _MOST_SLIPS)


class _WordVotes:
    """Naive Bayes on the sample's own labels. It errs in other rows than the model does."""

    def __init__(self, sample: Sample, options: int) -> None:
        assert sample.rows.labels is not None
        self._given = sample.rows.labels[..., None] == np.arange(options)
        totals = sample.table.totals(self._given.reshape(len(self._given), -1).astype(float))
        self._counts = dict(
            zip(sample.table.words, totals.reshape(-1, *self._given.shape[1:]), strict=True)
        )
        self._usual = (self._given.sum(axis=0) + 0.5) / (
            self._given.sum(axis=(0, 2))[:, None] + options / 2
        )
        self._places = {row: place for place, row in enumerate(sample.rows.source_rows.tolist())}
        self._documents, self._caution = sample.documents, 2 * np.sqrt(options)

    def __call__(self, rows: Rows, row: int) -> Float[np.ndarray, "G O"]:
        """Returns a row's votes. Its own label takes no part in them."""
        place = self._places.get(int(rows.source_rows[row]))
        keys = keys_of(rows.texts[row]) if place is None else self._documents[place]
        if not (known := [self._counts[key] for key in dict.fromkeys(keys) if key in self._counts]):
            return np.zeros_like(self._usual)
        counts = np.array(known) - (0 if place is None else self._given[place])
        shares = (counts + self._caution * self._usual) / (
            counts.sum(-1, keepdims=True) + self._caution
        )
        return np.log(shares / self._usual).sum(axis=0) / np.sqrt(len(known))


def _slip_chances(sample: Sample, rows: Rows, wrong: Sequence[int]) -> tuple[float, np.ndarray]:
    """Returns the share of rows whose label has slipped, and that chance for each wrong row."""
    from scipy import optimize, special

    def options(own: Rows, chosen: Sequence[int]) -> Float[np.ndarray, "n G O"]:
        return sample.classifier.output.options(own.probabilities[chosen])

    def opinions(own: Rows, chosen: Sequence[int]) -> Float[np.ndarray, "n G O 2"]:
        logs = np.log(np.maximum(options(own, chosen), 1e-30))
        return np.stack([logs, [votes(own, row) for row in chosen]], axis=-1)

    def parts(weights: np.ndarray, seen: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        """Returns the chance of each label as the true one, and as a slip."""
        own = np.take_along_axis(special.softmax(seen @ weights, axis=-1), labels[..., None], -1)[
            ..., 0
        ]
        return [(1 - rate) * own + 1e-300, rate * (1 - own) / (count - 1)]

    assert rows.labels is not None and sample.rows.labels is not None
    if not (known := np.flatnonzero(sample.rows.labelled).tolist()):
        return 0.0, np.zeros(len(wrong))
    labels, probabilities = sample.rows.labels[known], options(sample.rows, known)
    count = probabilities.shape[-1]
    if not (rate := slip_rate(probabilities.reshape(-1, count), labels.ravel())):
        return 0.0, np.zeros(len(wrong))
    votes = _WordVotes(sample, count)
    seen = opinions(sample.rows, known)
    weights = optimize.minimize(
        lambda weights: -np.log(sum(parts(weights, seen, labels))).mean(),
        [0.5, 0.5],
        bounds=[(0, 5)] * 2,
    ).x
    true, slipped = parts(weights, opinions(rows, wrong), rows.labels[wrong])
    rejected = rows.answers.decisions[wrong] != rows.labels[wrong]
    return 1 - (1 - rate) ** labels.shape[1], (slipped / (true + slipped) * rejected).max(axis=1)


def find_label_errors(sample: Sample, tokens: float, rows: Rows) -> Results:
    """Looks at all `rows`, of which the sample is a part."""

    def results(outcome: str, *findings: Finding) -> Results:
        return Results(list(findings), [Check("label_error", "gold labels", outcome)])

    output = sample.classifier.output
    if not (known := int(rows.labelled.sum())):
        return results(no_labels(output))
    wrong = np.flatnonzero(rows.wrong)
    if not len(wrong):
        return results("The model agrees with every label.")
    options = output.gold_option_count(len(sample.classifier.class_names))
    agrees = (rows.answers.decisions == rows.labels)[rows.labelled]
    if is_chance(float(agrees.mean()), options):
        return results("Not tested: the model matches the labels no better than chance.")
    slipped, chances = _slip_chances(sample, rows, wrong.tolist())
    count = min(round(slipped * known), int((chances > _LEAST_CHANCE).sum()))
    if not len(listed := wrong[np.argsort(-chances, kind="stable")[:count]]):
        return results("The model's errors lie where it is unsure, so no label stands out.")
    title = f"The model firmly rejects the label of {counted(count, 'row')}, which may be wrong."
    finding = Finding(
        kind="label_error",
        topic="gold labels",
        title=title,
        details=[
            f"They are {count:,} of its {len(wrong):,} errors. Nothing proves these labels wrong: "
            "a model that is sure and mistaken looks the same.",
            "A model that was trained on these rows may have learned some wrong labels. Those are "
            "not listed.",
        ],
        advice="Read label_errors.csv, most doubtful first, and correct the labels that are wrong.",
        rate=count / known,
        interval=share_interval(count, known),
        measure=f"of {counted(known, 'labelled row')} are listed",
        texts=known,
        importance=2 * count / known,  # Wrong labels also spoil every other figure.
        examples=[rows.example(sample.classifier, row) for row in listed[:_EXAMPLES]],
        rows=rows.source_rows[listed].tolist(),
    )
    return results(title, finding)


def with_other_causes(finding: Finding, findings: Sequence[Finding]) -> Finding:
    """Warns of doubted labels that gather in another finding's rows, as slips would not."""
    if finding.kind != "label_error":
        return finding
    listed = set(finding.rows)
    remarks = [
        f"{shared:,} of them are also rows of {other.id}, where the model may be at fault instead."
        for other in findings
        if other is not finding and 2 * (shared := len(listed & {*other.rows})) >= len(listed)
    ]
    return dataclasses.replace(finding, details=[*finding.details, *remarks])
