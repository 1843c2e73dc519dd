"""Lists the rows whose gold label is likely a slip.

A good model is almost never wrong where it is surest, so its errors there tell how many labels
have slipped. The likeliest are listed: those that both the model and the words of the other rows
speak against.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.audit.claims import Claim, Inquiry, without_labels
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.explain.fitted.mistakes import is_chance
from hiconcept_jax.text.excerpts import counted
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Rows, Sample, keys_of
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import share_interval

KIND, _TOPIC = "label_error", "gold labels"
_LEAST_CHANCE, _MOST_SLIPS = 1 / 3, 0.45
_EXAMPLES = 8


def _sure_errors(sample: Sample) -> Evidence:
    """Counts the errors in the surer half of the rows, beside those that the model expects."""
    rows = np.flatnonzero(sample.rows.labelled)
    surer = rows[np.argsort(-sample.sureness[rows], kind="stable")[: -(-len(rows) // 2)]]
    rows = sample.one_per_family(surer)
    options = sample.classifier.output.options(sample.rows.probabilities[rows])
    doubt = 1 - options.max(axis=-1).prod(axis=-1).clip(0, 1)
    return Evidence(
        sample.rows.wrong[rows], doubt, STANDARDS.least_error_effect, doubt.max(initial=0)
    )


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


def _slip_chances(sample: Sample, rows: Rows, wrong: Sequence[int], slipped: float) -> np.ndarray:
    """Returns each wrong row's chance of a slip, if that share of all rows has one."""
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
    known = np.flatnonzero(sample.rows.labelled).tolist()
    labels, count = sample.rows.labels[known], options(sample.rows, known).shape[-1]
    rate = 1 - (1 - slipped) ** (1 / labels.shape[1])
    votes = _WordVotes(sample, count)
    seen = opinions(sample.rows, known)
    weights = optimize.minimize(
        lambda weights: -np.log(sum(parts(weights, seen, labels))).mean(),
        [0.5, 0.5],
        bounds=[(0, 5)] * 2,
    ).x
    true, slip = parts(weights, opinions(rows, wrong), rows.labels[wrong])
    rejected = rows.answers.decisions[wrong] != rows.labels[wrong]
    return (slip / (true + slip) * rejected).max(axis=1)


def propose_label_errors(sample: Sample, rows: Rows) -> Inquiry:
    """Lists among all `rows`, of which the sample is a part."""
    if obstacle := without_labels(sample):
        return Inquiry(KIND, _TOPIC, obstacle=obstacle)
    if not rows.wrong.any():
        return Inquiry(KIND, _TOPIC, searched="The model agrees with every label.")
    if not sample.has_confidence:
        return Inquiry(KIND, _TOPIC, obstacle="the model does not say how sure it is")
    options = sample.classifier.output.gold_option_count(len(sample.classifier.class_names))
    if is_chance(float((rows.answers.decisions == rows.labels)[rows.labelled].mean()), options):
        return Inquiry(KIND, _TOPIC, obstacle="the model matches the labels no better than chance")
    errors = _sure_errors(sample)
    report = functools.partial(_finding, sample, rows, errors)
    return Inquiry(
        KIND, _TOPIC, [Claim("Where it is surest, the model is wrong in", report, counts=errors)]
    )


def _finding(sample: Sample, rows: Rows, errors: Evidence) -> Finding:
    wrong, known = np.flatnonzero(rows.wrong), int(rows.labelled.sum())
    slipped = min(errors.rate - errors.control_rate, _MOST_SLIPS)
    chances = _slip_chances(sample, rows, wrong.tolist(), slipped)
    count = max(min(round(slipped * known), int((chances > _LEAST_CHANCE).sum())), 1)
    listed = wrong[np.argsort(-chances, kind="stable")[:count]]
    return Finding(
        kind=KIND,
        topic=_TOPIC,
        title=f"The model firmly rejects the label of {counted(count, 'row')}, which may be wrong.",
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
        importance=errors.lower,
        examples=[rows.example(sample.classifier, row) for row in listed[:_EXAMPLES]],
        rows=rows.source_rows[listed].tolist(),
    )


def with_other_causes(finding: Finding, findings: Sequence[Finding]) -> Finding:
    """Warns of doubted labels that gather in another finding's rows, as slips would not."""
    if finding.kind != KIND:
        return finding
    listed = set(finding.rows)
    remarks = [
        f"{shared:,} of them are also rows of {other.id}, where the model may be at fault instead."
        for other in findings
        if other is not finding and 2 * (shared := len(listed & {*other.rows})) >= len(listed)
    ]
    return dataclasses.replace(finding, details=[*finding.details, *remarks])
