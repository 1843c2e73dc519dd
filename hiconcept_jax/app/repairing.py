"""`repair`: make counter-examples, fine-tune a copy on them, and prove it on unseen rows."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from hiconcept_jax.app.audit_files import read_audit
from hiconcept_jax.app.checking import Named, check_examples, open_old, run_tests, sample_of
from hiconcept_jax.app.directory import CHECKPOINTS, PAGE, TESTS, read_header
from hiconcept_jax.app.monitors import CheckpointMonitor
from hiconcept_jax.app.progress import with_progress
from hiconcept_jax.app.reopening import reopen
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import open_examples
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.audit.counter_examples import Lesson, lessons_for
from hiconcept_jax.audit.findings import Finding, tests_of
from hiconcept_jax.audit.repair_record import RepairRecord, judged
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.csv_writing import csv_lines
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import read_word_lists
from hiconcept_jax.data.table import select
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.settings import FinetuneSettings
from hiconcept_jax.networks.loading.model_files import CONFIG, ModelFiles
from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier
from hiconcept_jax.networks.training.starts import open_start, trains_in_flax
from hiconcept_jax.networks.training.trainer import softened, train_classifier
from hiconcept_jax.report.check_output import render_check
from hiconcept_jax.text.english import WORD_LISTS
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.trials.sample import Sample

RECORD, COUNTER_EXAMPLES = "repair.json", "counter_examples.csv"
_TRAINING = ("epochs", "batch_size", "learning_rate", "seed")
_RATE_TIMES_WIDTH = 0.04  # 5e-5 for BERT-base. A narrower model bears, and needs, larger steps.
_TRAINING_ROWS = 10_000
_LONG_SHARE = 0.02  # Batches are as long as the longest text, so the very longest are left out.

logger = logging.getLogger(__name__)


def repair(
    folder: Path, ids: Sequence[str], out: Path, overrides: Mapping[str, Any]
) -> RepairRecord:
    """Repairs those findings of the audit in `folder`, and writes the new model to `out`."""
    findings = _chosen(read_audit(folder)[0].findings, ids)
    own = {k: v for k, v in overrides.items() if k.startswith(("finetune.", "data.source"))}
    for key in own:
        require_choice(
            "setting for a repair", key, ["data.source", *(f"finetune.{n}" for n in _TRAINING)]
        )
    settings, classifier, location = reopen(
        folder, {k: v for k, v in overrides.items() if k not in own}
    )
    require(
        classifier.output is not Output.REGRESSION,
        "repair trains classes, and this is a regression.",
    )
    rate = _RATE_TIMES_WIDTH / classifier.width
    usual = FinetuneSettings(epochs=2, learning_rate=rate, dropout=0)
    settings = dataclasses.replace(settings, finetune=usual).replace(own | {"model.name": location})
    examples = _audited_rows(folder, settings, classifier)
    job = {
        "audit": read_header(folder).fingerprint,
        "findings": [f"{found.id}: {', '.join(found.words) or found.topic}" for found in findings],
    } | {name: getattr(settings.finetune, name) for name in _TRAINING}
    _require_free(out, job)
    out.mkdir(parents=True, exist_ok=True)
    with files.locked(out, wait=False):
        if (earlier := _require_free(out, job)) and earlier.proof:
            return earlier
        files.write_record(out / RECORD, RepairRecord(job))
        try:
            return _repair(settings, classifier, examples, findings, out, RepairRecord(job))
        except UserError:
            # The fix is a change of settings, and this attempt must not stand in its way.
            if not (out / CONFIG).exists():
                files.remove(out / CHECKPOINTS, out / RECORD)
            raise


def _chosen(findings: Sequence[Finding], ids: Sequence[str]) -> list[Finding]:
    by_id = {found.id: found for found in findings}
    editable = ", ".join(found.id for found in findings if found.edit)
    require(
        editable, "This audit found no shortcut and no sensitivity, which are what repair mends."
    )
    require(ids, f"--findings needs one or more of: {editable}.")
    for name in ids:
        require_choice("finding", name, by_id)
        require(
            by_id[name].edit,
            f"No edit shows {name}, so there are no counter-examples to make. {by_id[name].advice} "
            f"These can be repaired: {editable}.",
        )
    return [found for found in findings if found.id in ids]


def _audited_rows(folder: Path, settings: Settings, classifier: Classifier) -> Examples:
    header = read_header(folder)
    require(
        settings.data.source,
        f"The audit in {folder} was made from a table in memory. Save that, and give it with "
        "--data.",
    )
    examples = open_examples(settings.data, classifier.class_names, classifier.output)
    workload = Workload(classifier, examples, settings.model, "")
    require(
        workload.fingerprint_with(header.classifier_fingerprint) == header.fingerprint,
        f"{settings.data.source} is not the data of the audit in {folder}: its rows or labels "
        "differ. Set --data to the original, or run audit again.",
    )
    return examples


def _require_free(out: Path, job: dict[str, Any]) -> RepairRecord | None:
    """Returns what this job has written so far. Any other model, the original too, is refused."""
    if not (out / RECORD).is_file():
        own = {out / ".lock", out / COUNTER_EXAMPLES, *out.glob(f"{RECORD}.*.partial")}
        taken = set(out.iterdir()) - own if out.exists() else ()
        require(
            not taken, f"{out} is not empty, and repair overwrites nothing. Choose another --out."
        )
        return None
    record = files.read_record(out / RECORD, RepairRecord)
    changes = [key for key, value in job.items() if record.job.get(key) != value]
    require(
        not changes,
        f"{out} holds another repair; these differ: {', '.join(changes)}. Nothing was overwritten. "
        "Choose another --out.",
    )
    return record


def _repair(
    settings: Settings,
    classifier: Classifier,
    examples: Examples,
    findings: Sequence[Finding],
    out: Path,
    record: RepairRecord,
) -> RepairRecord:
    others = np.setdiff1d(np.arange(len(examples.texts)), examples.rows_of("train"))
    unseen = _part(examples, others[np.argsort(examples.source_rows[others])])
    tests = tests_of(findings)
    # A test that fits no unseen row must say so before the training.
    run_tests(sample_of(classifier, unseen, settings.seed)[0], tests.tests)
    taught = _part(examples, examples.rows_of("train")[:_TRAINING_ROWS])
    sample, _ = sample_of(classifier, taught, settings.finetune.seed)
    lists = [*read_word_lists(settings.audit.word_lists), *WORD_LISTS]
    lessons = lessons_for(sample, findings, lists)
    counter = [lesson for lesson in lessons if lesson.finding]
    for found in findings:
        require(
            any(lesson.finding == found.id for lesson in counter),
            f"No training row can be made into a counter-example for {found.id}. Audit more rows.",
        )
    files.write_bytes(out / COUNTER_EXAMPLES, _table(sample, counter))
    logger.info("Saved %d counter-examples in %s", len(counter), out / COUNTER_EXAMPLES)
    for name, content in _trained(settings, classifier, lessons, out).items():
        files.write_bytes(out / name, content)

    new = open_old(settings, GivenModel(str(out)), cached=True)
    new.classifier.class_names = classifier.class_names
    old = Named(classifier, "the original")
    proof = check_examples(new, old, tests.tests, unseen, settings.seed)
    repaired, verdict = judged(proof)
    files.write_record(out / TESTS, tests)
    files.write_bytes(out / PAGE, render_check(proof, verdict))
    record = RepairRecord(
        record.job, len(counter), len(lessons) - len(counter), repaired, verdict, proof
    )
    files.write_record(out / RECORD, record)
    files.remove(out / CHECKPOINTS)
    return record


def _part(examples: Examples, rows: Int[np.ndarray, " n"]) -> Examples:
    return dataclasses.replace(
        examples,
        texts=select(examples.texts, rows),
        source_rows=examples.source_rows[rows],
        splits=examples.splits[rows],
        labels=None if examples.labels is None else examples.labels[rows],
        columns={},
        guessed_classes={},  # The audit has accepted these labels.
    )


def _table(sample: Sample, lessons: Sequence[Lesson]) -> Iterator[bytes]:
    """A text keeps its row's gold label. Without one, the model's prediction stands in."""
    rows, classifier = sample.rows, sample.classifier

    def cells(lesson: Lesson) -> list[object]:
        gold = (
            rows.labels[lesson.row]
            if rows.labels is not None and rows.labelled[lesson.row]
            else None
        )
        label = classifier.name(classifier.decide(lesson.probabilities) if gold is None else gold)
        source = int(rows.source_rows[lesson.row])
        return [
            *lesson.text.split(PAIR_SEPARATOR),
            label,
            "model" if gold is None else "data",
            lesson.finding,
            source,
        ]

    return csv_lines(
        [*sample.fields, "label", "labelled_by", "finding", "row"], map(cells, lessons)
    )


def _trained(
    settings: Settings, classifier: Classifier, lessons: Sequence[Lesson], out: Path
) -> dict[str, bytes]:
    """Returns the files of a copy that was trained on the lessons."""
    lengths = classifier.cost([lesson.text for lesson in lessons])
    longest = np.quantile(lengths, 1 - _LONG_SHARE)
    lessons = [lesson for lesson, length in zip(lessons, lengths, strict=True) if length <= longest]
    texts, output = [lesson.text for lesson in lessons], classifier.output
    targets = softened(output, np.array([lesson.probabilities for lesson in lessons]))
    model = dataclasses.replace(settings.model, dtype="float32")
    source = ModelFiles(model.name, model.revision, model.trust_remote_code)
    if not isinstance(classifier, AdaptedClassifier) and trains_in_flax(source):
        start = open_start(model, settings.finetune, settings.cache)
        monitor = CheckpointMonitor(out / CHECKPOINTS, settings.checkpoint_seconds)
        return train_classifier(
            start, texts, targets, classifier.class_names, settings.finetune, monitor
        )
    reason = f"{model.name} can't be trained in Flax."
    copy = AdaptedClassifier(source, model, settings.cache, reason)
    from hiconcept_jax.networks.pytorch.training import exported_files, imitate

    progress = functools.partial(with_progress, "Training", "step")
    imitate(copy.model, output, copy.prepare(texts), targets, settings.finetune, progress)
    return exported_files(copy.model, copy.tokenizer_files)
