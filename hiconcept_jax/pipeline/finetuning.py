"""Trains a classifier into a folder that is then a valid `model.name`. See docs/finetune.md."""

import dataclasses
import functools
import logging
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from hiconcept_jax.core import sharding
from hiconcept_jax.core.batching import plan_batches
from hiconcept_jax.core.descent import Feed, Optimizer, Terms, descend
from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.core.metrics import accuracy
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.data.cells import select
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models.classifier import Batch, Classifier
from hiconcept_jax.models.forward import batch_positions
from hiconcept_jax.models.loading.dispatch import load_classifier
from hiconcept_jax.models.loading.model_files import CONFIG, WEIGHTS
from hiconcept_jax.models.scratch.network import dropout
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.models.training.starts import open_start
from hiconcept_jax.models.training.trainee import Start
from hiconcept_jax.pipeline.progress import CheckpointMonitor
from hiconcept_jax.pipeline.settings import Settings, flatten
from hiconcept_jax.pipeline.sources import open_examples
from hiconcept_jax.pipeline.workdir import CHECKPOINTS
from hiconcept_jax.storage import files

RECORD = "finetune.json"

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    settings: Settings
    start: Start
    examples: Examples
    labels: Int[np.ndarray, "N G"]

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the result. Models and data count by content, never by location."""
        options = flatten(dataclasses.asdict(self.settings.finetune), "finetune.")
        del options["finetune.base"], options["finetune.max_rows"]
        examples = self.examples
        rows = (examples.texts, examples.splits.tolist(), files.digest([self.labels.tolist()]))
        return options | {
            "the starting model or its model.* settings": self.start.fingerprint,
            "the data": files.digest(*rows, examples.class_names),
        }

    def labelled_rows(self, split: str) -> Int[np.ndarray, " n"]:
        rows = self.examples.rows_of(split)
        return rows[(self.labels[rows] >= 0).any(axis=1)]


def finetune(settings: Settings, folder: Path) -> dict[str, Any]:
    """Trains, resumes, or finds the work done. Returns what `RECORD` holds."""
    return _complete(_open_job(settings), folder, wait=False)


def cached_classifier(settings: Settings) -> Path:
    """The folder of the classifier that `finetune.` describes, trained first if need be."""
    job = _open_job(settings)
    folder = settings.cache / "classifiers" / files.digest(job.identity)[:24]
    logger.info("%s", summary(folder, _complete(job, folder, wait=True)))
    return folder


def summary(folder: Path, record: dict[str, Any]) -> str:
    shares = record["accuracy"].items()
    parts = [f"{split} accuracy {share:.3f}" for split, share in shares if share is not None]
    return ", ".join([f"Classifier in {folder}", *parts])


def _open_job(settings: Settings) -> Job:
    start = open_start(settings.model, settings.finetune, settings.cache)
    max_rows = settings.finetune.max_rows or settings.data.max_rows
    data = dataclasses.replace(settings.data, max_rows=max_rows)
    examples = open_examples(data, start.class_names, start.output)
    labels = examples.labels
    if labels is None or not (labels[examples.rows_of("train")] >= 0).any():
        raise UserError("Training needs labelled rows in the train split. Set data.label_column.")
    return Job(settings, start, examples, labels)


def _complete(job: Job, folder: Path, wait: bool) -> dict[str, Any]:
    if "accuracy" in (record := _own_record(job, folder)):
        return record
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder, wait=wait):
        if "accuracy" in (earlier := _own_record(job, folder)):
            return earlier
        record = {"job": job.identity, "settings": dataclasses.asdict(job.settings)}
        files.write_json(folder / RECORD, record)
        try:
            record |= _train(job, folder)
        except UserError:
            # The fix is a change of settings, and this attempt must not stand in its way.
            if not earlier:
                files.remove(folder / CHECKPOINTS, folder / RECORD)
            raise
        model = dataclasses.replace(job.settings.model, name=str(folder), layer=LAST_LAYER)
        saved = load_classifier(dataclasses.replace(model, dtype="float32"), job.settings.cache)
        record["accuracy"] = {name: _accuracy(job, saved, name) for name in ("validation", "test")}
        files.write_json(folder / RECORD, record)
        files.remove(folder / CHECKPOINTS)
    return record


def _own_record(job: Job, folder: Path) -> dict[str, Any]:
    """What this job has written so far. A folder that holds anything else is refused."""
    taken = [name for name in (CONFIG, WEIGHTS, CHECKPOINTS) if (folder / name).exists()]
    if not (folder / RECORD).exists():
        require(not taken, f"{folder} already holds {', '.join(taken)}. Choose another --workdir.")
        return {}
    record = files.read_json(folder / RECORD)
    changes = [key for key, value in job.identity.items() if record["job"].get(key) != value]
    require(
        not changes,
        f"{folder} holds a different job; these have changed: {'; '.join(changes)}. Nothing was "
        "overwritten. Choose another --workdir, or delete this one.",
    )
    return record


def _train(job: Job, folder: Path) -> dict[str, Any]:
    began, options = time.monotonic(), job.settings.finetune
    for_weights, for_descent = jax.random.split(jax.random.key(options.seed))
    rows = job.labelled_rows("train")
    texts, labels = select(job.examples.texts, rows), job.labels[rows]
    trainee = job.start.trainee(texts, job.examples.class_names, for_weights)
    length = int(trainee.inputs.lengths.max())
    feed = Feed(
        lambda n: (trainee.inputs.batch(n, length), labels[n]), len(rows), options.batch_size
    )
    steps = max(1, round(options.epochs * max(1, len(rows) // options.batch_size)))
    optimizer = Optimizer(
        steps,
        options.learning_rate,
        warmup_steps=int(options.warmup_share * steps),
        final_share=options.final_rate_share,
        clip_norm=options.clip_norm,
    )
    logger.info("Training a classifier on %d texts for %d steps", len(rows), steps)
    monitor = CheckpointMonitor(folder / CHECKPOINTS, job.settings.checkpoint_seconds)
    network = descend(
        functools.partial(_loss, job.start.output, options.dropout),
        trainee.network,
        None,
        feed=feed,
        optimizer=optimizer,
        key=for_descent,
        monitor=monitor,
        phase="classifier",
    )
    for name, content in trainee.export(jax.tree.map(sharding.to_host, network)).items():
        files.write_bytes(folder / name, content)
    logger.info("Trained in %.0f s", time.monotonic() - began)
    return {"origin": job.examples.origin, "train_rows": len(rows), "curves": monitor.curves}


def _loss(
    output: Output,
    dropout_rate: float,
    network: Any,
    _: None,
    batch: tuple[Batch, Int[Array, "B G"]],
    key: PRNGKeyArray,
) -> Terms:
    inputs, labels = batch
    logits = network(inputs, functools.partial(dropout, key, dropout_rate))
    known = labels >= 0
    gold = jnp.take_along_axis(output.log_options(logits), (labels * known)[..., None], axis=-1)
    return {"cross_entropy": -jnp.mean(gold[..., 0], where=known)}


def _accuracy(job: Job, classifier: Classifier, split: str) -> float | None:
    rows = job.labelled_rows(split)
    if not len(rows):
        return None
    inputs = classifier.prepare(select(job.examples.texts, rows))
    labels, output = job.labels[rows], classifier.output
    decisions = np.empty_like(labels)
    for planned in plan_batches(inputs.lengths, batch_positions()):
        with full_precision():
            logits = classifier.logits(inputs.batch(planned.rows, planned.length))
        decisions[planned.rows] = output.decide(sharding.to_host(output.probabilities(logits)))
    return accuracy(labels[labels >= 0], decisions[labels >= 0])
