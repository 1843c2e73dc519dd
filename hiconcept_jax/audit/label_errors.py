"""Lists the rows whose gold label is likely a slip.

A good model is almost never wrong where it is surest, so its errors there tell how many labels
have slipped. The likeliest are listed: those that both the model and the words of the other rows
speak against.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.audit.claims import Claim, Inquiry, without_labels
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.explain.fitted.mistakes import is_chance
from hiconcept_jax.models.classifier import Answers
from hiconcept_jax.text.excerpts import counted
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Rows, Sample, keys_of
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import share_interval

KIND, _TOPIC = "label_error", "gold labels"
_MOST_SLIPS = 0.45  # From one half on, a slipped label of two classes would be the usual one.
_EXAMPLES, _FOLDS = 8, 10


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


def _word_votes(sample: Sample, others: Sequence[str]) -> Float[np.ndarray, "n G O"]:
    """Returns a second opinion on the sample's labelled rows, and then on the other texts.

    It is a ridge regression on words and their pairs, which errs in other rows than the model
    does. No row's own label takes part in its votes.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_val_predict

    assert sample.rows.labels is not None
    known, count = (
        sample.rows.labelled,
        sample.classifier.output.options(sample.chosen[:1] * 1.0).shape[-1],
    )
    documents = [*itertools.compress(sample.documents, known), *map(keys_of, others)]
    words = TfidfVectorizer(
        analyzer=lambda keys: ["", *keys, *map(" ".join, itertools.pairwise(keys))],
        sublinear_tf=True,
    )
    table, labels = words.fit_transform(documents), sample.rows.labels[known]
    own, given = table[: len(labels)], np.eye(count)[labels].reshape(len(labels), -1)
    votes = [cross_val_predict(Ridge(), own, given, cv=_FOLDS)]
    if others:
        votes.append(Ridge().fit(own, given).predict(table[len(labels) :]))
    return np.concatenate(votes).reshape(len(documents), -1, count)


def _slip_chances(
    sample: Sample, rows: Rows, wrong: Int[np.ndarray, " n"], slipped: float
) -> Float[np.ndarray, " n"]:
    """Returns each wrong row's chance of a slip, if that share of all rows has one."""
    from scipy import optimize, special

    assert rows.labels is not None and sample.rows.labels is not None
    known = np.flatnonzero(sample.rows.labelled)
    places = {row: place for place, row in enumerate(sample.rows.source_rows[known].tolist())}
    beyond = [row for row in wrong.tolist() if rows.source_rows[row] not in places]
    places |= {rows.source_rows[row]: len(known) + place for place, row in enumerate(beyond)}
    labels = np.concatenate([sample.rows.labels[known], rows.labels[beyond]])
    answers = Answers.joined([sample.rows.answers.take(known), rows.answers.take(beyond)])
    logs = np.log(np.maximum(sample.classifier.output.options(answers.probabilities), 1e-30))
    opinions = np.stack([logs, _word_votes(sample, [rows.texts[row] for row in beyond])], axis=-1)
    rate = 1 - (1 - slipped) ** (1 / labels.shape[1])

    def chances(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chance of each label as the true one, and as a slip."""
        own = np.take_along_axis(special.softmax(opinions @ weights, -1), labels[..., None], -1)[
            ..., 0
        ]
        return (1 - rate) * own + 1e-300, rate * (1 - own) / (logs.shape[-1] - 1)

    def surprise(weights: np.ndarray) -> float:
        return -np.log(np.add(*chances(weights))[: len(known)]).mean()

    true, slip = chances(optimize.minimize(surprise, [0.5, 0.5], bounds=[(0, 25)] * 2).x)
    doubts = (slip / (true + slip) * (answers.decisions != labels)).max(axis=1)
    return doubts[[places[row] for row in rows.source_rows[wrong].tolist()]]


def propose_label_errors(sample: Sample, rows: Rows) -> Inquiry:
    """Lists among all `rows`, of which the sample is a part."""
    if obstacle := without_labels(sample):
        return Inquiry(KIND, _TOPIC, obstacle=obstacle)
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
    chances = _slip_chances(sample, rows, wrong, slipped)
    count = max(int((chances > STANDARDS.least_slip_chance).sum()), 1)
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
