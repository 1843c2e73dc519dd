"""`repair`: make counter-examples, fine-tune a copy on them, and prove it on unseen rows."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.app import folders
from hiconcept_jax.app.audit_files import read_audit
from hiconcept_jax.app.checking import Named, check_examples, open_old, run_tests, sample_of
from hiconcept_jax.app.directory import PAGE, TESTS, read_header
from hiconcept_jax.app.folders import CHECKPOINTS
from hiconcept_jax.app.identity import require_unchanged
from hiconcept_jax.app.monitors import CheckpointMonitor
from hiconcept_jax.app.opening import locate_model, open_classifier
from hiconcept_jax.app.progress import with_progress
from hiconcept_jax.app.reopening import reopen
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import open_examples, open_rows
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.audit.counter_examples import OWN_PAIR, Lesson, lessons_for
from hiconcept_jax.audit.findings import Finding, tests_of
from hiconcept_jax.audit.repair_record import RepairRecord, judged
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.class_matching import require_fitting_labels
from hiconcept_jax.data.csv_writing import csv_lines
from hiconcept_jax.data.examples import TRAIN, Examples
from hiconcept_jax.data.load import read_word_lists
from hiconcept_jax.data.table import select
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.models.settings import LAST_LAYER, FinetuneSettings
from hiconcept_jax.networks.loading.model_files import CONFIG, ModelFiles
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier
from hiconcept_jax.networks.training.starts import open_start, trains_in_flax
from hiconcept_jax.networks.training.trainer import softened, train_classifier
from hiconcept_jax.report.check_output import render_check
from hiconcept_jax.text.english import WORD_LISTS
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.trials.edit_tests import EditTest, EditTests
from hiconcept_jax.trials.sample import Rows, Sample, families_of, keys_of

RECORD, COUNTER_EXAMPLES = "repair.json", "counter_examples.csv"
_NEEDS_FILES = (
    "repair trains a transformers model from its files: give its folder with --model. A function "
    "or a scikit-learn model can't be repaired."
)
_TRAINING = ("epochs", "batch_size", "learning_rate", "seed")
_RATE_TIMES_WIDTH = 0.04  # 5e-5 for BERT-base. A narrower model bears, and needs, larger steps.
_MOST_ROWS = 20_000
_LONG_SHARE = 0.02  # The very longest texts are left out, since they would lengthen every batch.

logger = logging.getLogger(__name__)


def repair(
    folder: Path, ids: Sequence[str], out: Path, overrides: Mapping[str, Any]
) -> RepairRecord:
    """Repairs those findings of the audit in `folder`, and writes a proven model to `out`."""
    findings = _chosen(read_audit(folder).record.findings, ids)
    require(
        read_header(folder).model_location or "model.name" in overrides,
        f"The audit in {folder} is of a model in memory. {_NEEDS_FILES}",
    )
    own = {k: v for k, v in overrides.items() if k.startswith(("finetune.", "data.source"))}
    settings, classifier, location = reopen(
        folder, {k: v for k, v in overrides.items() if k not in own}
    )
    settings = _for_training(settings, classifier, own | {"model.name": location})
    examples = _audited_rows(folder, settings, classifier)
    job = {
        "audit": read_header(folder).fingerprint,
        "findings": [f"{found.id}: {', '.join(found.words) or found.topic}" for found in findings],
    }
    return _repair(settings, classifier, examples, tests_of(findings).tests, out, job)


def repair_tests(
    settings: Settings, tests: Sequence[EditTest], out: Path, overrides: Mapping[str, Any]
) -> RepairRecord:
    """Repairs the model that the settings name, until it passes the tests on their data."""
    require(tests, "The file holds no test, and so there is nothing to repair.")
    require(settings.data.source, "Set --data (data.source) to the texts to repair on.")
    location = locate_model(settings := settings.replace({"model.layer": LAST_LAYER}))
    classifier = open_classifier(settings, settings.cache, location)
    settings = _for_training(settings, classifier, {**overrides, "model.name": location})
    classifier, examples = open_rows(settings.data, classifier)
    job = {
        "the model or the data": Workload(classifier, examples, settings.model, "").fingerprint,
        "tests": files.digest(repr(tests)),
    }
    return _repair(settings, classifier, examples, tests, out, job)


def evidence_of(out: Path) -> Path:
    """Returns the folder of the counter-examples and the proof, which hold the user's rows."""
    if (out / RECORD).exists() and files.read_json(out / RECORD)["format_version"] == 1:
        return out  # That format kept them with the model.
    return Path(f"{os.path.abspath(out)}-evidence")


def _for_training(
    settings: Settings, classifier: Classifier, overrides: Mapping[str, Any]
) -> Settings:
    """Returns the settings with a repair's own way to train. It refuses what can't be trained."""
    require(
        not classifier.question,
        "repair trains a model with classes of its own. This one is mended by its prompt: see the "
        "audit's findings of the kind prompt.",
    )
    require(isinstance(classifier, Network), _NEEDS_FILES)
    require(
        classifier.output is not Output.REGRESSION,
        "repair trains classes, and this is a regression.",
    )
    for key in (key for key in overrides if key.startswith("finetune.")):
        require_choice("setting for a repair", key, [f"finetune.{name}" for name in _TRAINING])
    usual = FinetuneSettings(
        epochs=2, learning_rate=_RATE_TIMES_WIDTH / classifier.width, dropout=0
    )
    return dataclasses.replace(settings, finetune=usual).replace(dict(overrides))


def _owners(job: dict[str, Any]) -> tuple[folders.Owner, folders.Owner]:
    """Returns the job as the evidence's folder knows it, and as the model's does.

    The job names words of the user's, so the model's folder has only its hash.
    """

    def owner(key: dict[str, Any], *results: str) -> folders.Owner:
        def require_same(path: Path) -> None:
            before = files.read_record(path, RepairRecord).job
            require_unchanged(path.parent, [k for k in key if before.get(k) != key[k]], "--out")

        return folders.Owner(RECORD, {"job": key}, require_same, results, "--out")

    hashed = {"the repair": files.digest(job)}
    return owner(job, "*", PAGE), owner(hashed, "*", CONFIG)


def _finished(out: Path, job: dict[str, Any]) -> RepairRecord | None:
    """Returns the verdict if there is nothing left to do. It refuses folders that are not free."""
    evidence, (of_evidence, of_model) = evidence_of(out), _owners(job)
    begun = folders.require_own(evidence, of_evidence)
    record = files.read_record(evidence / RECORD, RepairRecord) if begun else RepairRecord(job)
    whole = folders.is_whole(out, CONFIG) and any(out.glob("*.safetensors"))
    if evidence == out:
        require(
            record.proof and whole,
            f"{out} holds an earlier release's repair, which is unfinished or has lost its "
            "weights. Choose another --out, or delete this one.",
        )
        logger.warning("%s holds your rows beside the model. Remove them before you share it.", out)
        return record
    folders.require_own(out, of_model)
    require(
        not any(name.endswith(".safetensors") for name in folders.edited(out)),
        f"The weights in {out} are not those that were proven. Choose another --out.",
    )
    judged_before = record.proof and folders.has_published(evidence)
    return record if judged_before and (whole or not record.repaired) else None


def _chosen(findings: Sequence[Finding], ids: Sequence[str]) -> list[Finding]:
    by_id = {found.id: found for found in findings}
    editable = ", ".join(found.id for found in findings if found.has_tests)
    require(
        editable, "This audit found no shortcut and no sensitivity, which are what repair mends."
    )
    require(ids, f"--findings needs one or more of: {editable}.")
    for name in ids:
        require_choice("finding", name, by_id)
        require(
            by_id[name].has_tests,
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


def _repair(
    settings: Settings,
    classifier: Classifier,
    examples: Examples,
    tests: Sequence[EditTest],
    out: Path,
    job: dict[str, Any],
) -> RepairRecord:
    job = job | {name: getattr(settings.finetune, name) for name in _TRAINING}
    if finished := _finished(out, job):
        return finished
    in_torch = _copy_in_torch(settings, classifier)
    taught, unseen = _parts(classifier, examples, settings.seed)
    proving = [dataclasses.replace(_half(test, 1), one_per_family=True) for test in tests]
    # A test that fits no unseen row must say so before the training.
    original, _ = sample_of(classifier, unseen, settings.seed)
    require_fitting_labels(unseen, original.rows.answers.decisions)
    before, unseen = run_tests(original, proving), dataclasses.replace(unseen, guessed_classes={})
    require(
        not all(result.passed for result in before),
        "The model passes every test on the rows that would prove a repair. Nothing was trained.",
    )
    sample, _ = sample_of(classifier, taught, settings.finetune.seed)
    lists = [*read_word_lists(settings.audit.word_lists), *WORD_LISTS]
    lessons = lessons_for(sample, [_half(test, 0) for test in tests], lists)
    counter = [lesson for lesson in lessons if lesson.test]
    for name in (test.finding or test.title for test in tests):
        require(
            any(lesson.test == name for lesson in counter),
            f"No training row can be made into a counter-example for {name}. Give more rows.",
        )

    evidence, (of_evidence, of_model) = evidence_of(out), _owners(job)
    with folders.claim(evidence, of_evidence):
        trained = _trained(settings, classifier, in_torch, lessons, evidence / CHECKPOINTS)
        copy = evidence / CHECKPOINTS / "unproven" / out.name  # It is proven as it will be loaded.
        try:
            folders.publish(copy, trained)
            old = Named(classifier, "the original")
            new = open_old(settings, GivenModel(str(copy)), old, cached=True)
            new.classifier.class_names = classifier.class_names
            proof, *samples = check_examples(new, old, proving, unseen, settings.seed, original)
        finally:
            files.remove(copy)
        repaired, verdict = judged(proof, tests, *samples)
        held = len(lessons) - len(counter)
        record = RepairRecord(job, len(counter), held, repaired, verdict, proof)
        contents: folders.Contents = {
            COUNTER_EXAMPLES: _table(sample, counter),
            TESTS: files.json_bytes(EditTests(list(tests))),
            PAGE: render_check(proof, verdict, repaired),
            RECORD: files.json_bytes(record),
        }
        folders.publish(evidence, contents)
        if repaired:
            with folders.claim(out, of_model):
                folders.publish(out, trained)
        files.remove(evidence / CHECKPOINTS)
    return record


def _parts(classifier: Classifier, examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """Returns the rows to teach, and those to prove on. No family of near-copies is in both."""
    rows = np.arange(min(len(examples.texts), _MOST_ROWS))
    texts = select(examples.texts, rows)
    sample = Sample(
        classifier,
        Predictor(classifier),
        Rows(texts, classifier.unscored(len(rows)), rows),
        seed=seed,
    )
    taught = examples.splits[rows] == TRAIN if examples.own_splits else ~sample.in_proof
    unseen = rows[~np.isin(sample.families, sample.families[taught])]
    require(
        len(unseen) and taught.any(), "The rows are all near-copies, so none can prove a repair."
    )
    return examples.take(rows[taught]), examples.take(
        unseen[np.argsort(examples.source_rows[unseen])]
    )


def _half(test: EditTest, side: int) -> EditTest:
    """Keeps half of a test's own pairs. The rest become pairs that edit nothing.

    Pairs that share a text, or a near-copy of one, stay together.
    """
    from scipy.sparse import coo_array, csgraph

    if not test.pairs:
        return test
    families = families_of(keys_of(text) for pair in test.own_edits.values() for text in pair)
    links = coo_array(
        (np.ones(len(families) // 2), (families[::2], families[1::2])), (len(families),) * 2
    )
    groups = np.unique(csgraph.connected_components(links)[1][families[::2]], return_inverse=True)[
        1
    ]
    require(groups.any(), f"The test {test.title!r} needs pairs of other texts too, to prove on.")
    kept = {row for row, group in zip(test.own_edits, groups, strict=True) if group % 2 == side}
    pairs = ((old, new if row in kept else old) for row, (old, new) in enumerate(test.pairs))
    return dataclasses.replace(test, pairs=tuple(pairs))


def _table(sample: Sample, lessons: Sequence[Lesson]) -> Iterator[bytes]:
    """A text keeps its row's gold label. Without one, the model's prediction stands in."""
    rows, classifier = sample.rows, sample.classifier

    def cells(lesson: Lesson) -> list[object]:
        known = lesson.row != OWN_PAIR and rows.labelled[lesson.row]
        gold = rows.labels[lesson.row] if rows.labels is not None and known else None
        label = classifier.name(classifier.decide(lesson.probabilities) if gold is None else gold)
        source = "" if lesson.row == OWN_PAIR else int(rows.source_rows[lesson.row])
        return [
            *lesson.text.split(PAIR_SEPARATOR),
            label,
            "model" if gold is None else "data",
            lesson.test,
            source,
        ]

    return csv_lines(
        [*sample.fields, "label", "labelled_by", "finding", "row"], map(cells, lessons)
    )


def _copy_in_torch(settings: Settings, classifier: Classifier) -> AdaptedClassifier | None:
    """Opens a copy of a model that Flax can't train, and refuses one that PyTorch can't either."""
    model = dataclasses.replace(settings.model, dtype="float32")
    source = ModelFiles(model.name, model.revision, model.trust_remote_code)
    if not isinstance(classifier, AdaptedClassifier) and trains_in_flax(source):
        return None
    reason = f"{model.name} can't be trained in Flax."
    require(
        classifier.output is not Output.LABEL_WORDS,
        f"{reason} In PyTorch, repair trains only a model with a classification head, and this "
        "one is prompted. Change its prompt, or train a classifier with finetune.",
    )
    copy = AdaptedClassifier(source, model, settings.cache, reason)
    require(not copy.model.is_quantized, "A quantised model can't be trained. Give the original.")
    return copy


def _trained(
    settings: Settings,
    classifier: Classifier,
    copy: AdaptedClassifier | None,
    lessons: Sequence[Lesson],
    checkpoints: Path,
) -> dict[str, bytes]:
    """Returns the files of a copy that was trained on the lessons: that one, or one in Flax."""
    lengths = classifier.cost([lesson.text for lesson in lessons])
    longest = np.quantile(lengths, 1 - _LONG_SHARE)
    lessons = [lesson for lesson, length in zip(lessons, lengths, strict=True) if length <= longest]
    texts, output, options = [one.text for one in lessons], classifier.output, settings.finetune
    targets = softened(output, np.array([lesson.probabilities for lesson in lessons]))
    if copy is None:
        start = open_start(settings.model, options, settings.cache)
        monitor = CheckpointMonitor(checkpoints, settings.checkpoint_seconds)
        return train_classifier(start, texts, targets, classifier.class_names, options, monitor)
    from hiconcept_jax.networks.pytorch.training import exported_files, imitate

    progress = functools.partial(with_progress, "Training", "step")
    imitate(copy.model, output, copy.prepare(texts), targets, options, progress)
    return exported_files(copy.model, copy.tokenizer_files)
