"""Trains a classifier into a folder that is then a valid `model.name`. See docs/experiments.md."""

import dataclasses
import functools
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from msgspec import UNSET, UnsetType

from hiconcept_jax.app.directory import CHECKPOINTS
from hiconcept_jax.app.identity import (
    FINETUNE,
    FINETUNE_INPUTS,
    differences,
    identity,
    require_no_differences,
    stored_settings,
)
from hiconcept_jax.app.migrations import migrated
from hiconcept_jax.app.monitors import CheckpointMonitor
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import open_examples
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.core.descent import LossCurves
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.table import select
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.loading.model_files import CONFIG, WEIGHTS
from hiconcept_jax.networks.training.starts import Start, open_start
from hiconcept_jax.networks.training.trainer import labelled_accuracy, train_classifier

RECORD = "finetune.json"

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FinetuneRecord:
    """What `finetune.json` holds. Until training ends, it has only the first two fields."""

    job: dict[str, Any]
    settings: dict[str, Any]
    origin: str | UnsetType = UNSET
    train_rows: int | UnsetType = UNSET
    curves: list[LossCurves] | UnsetType = UNSET
    accuracy: dict[str, float | None] | UnsetType = UNSET  # By split.


@dataclasses.dataclass(frozen=True)
class Job:
    settings: Settings
    start: Start
    examples: Examples
    labels: Int[np.ndarray, "N G"]

    @functools.cached_property
    def key(self) -> dict[str, Any]:
        """All that decides the result. Models and data count by content, never by location."""
        examples = self.examples
        rows = (examples.texts, examples.splits.tolist(), files.digest([self.labels.tolist()]))
        return identity(self.settings, FINETUNE) | {
            "the starting model or its model.* settings": self.start.fingerprint,
            "the data": files.digest(*rows, examples.class_names),
        }

    def labelled(self, split: str) -> tuple[Sequence[str], Int[np.ndarray, "n G"]]:
        """Returns the texts of a split that have a label, and those labels."""
        rows = self.examples.rows_of(split)
        rows = rows[(self.labels[rows] >= 0).any(axis=1)]
        return select(self.examples.texts, rows), self.labels[rows]


def finetune(settings: Settings, folder: Path) -> FinetuneRecord:
    """Trains, resumes, or finds the work done."""
    return _complete(_open_job(settings), folder, wait=False)


def cached_classifier(settings: Settings) -> Path:
    """Returns the folder of the classifier that `finetune.` describes, trained if need be."""
    job = _open_job(settings)
    folder = settings.cache / "classifiers" / files.digest(job.key)[:24]
    logger.info("%s", summary(folder, _complete(job, folder, wait=True)))
    return folder


def summary(folder: Path, record: FinetuneRecord) -> str:
    shares = (record.accuracy or {}).items()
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


def _complete(job: Job, folder: Path, wait: bool) -> FinetuneRecord:
    if (earlier := _own_record(job, folder)) and earlier.accuracy:
        return earlier
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder, wait=wait):
        if (earlier := _own_record(job, folder)) and earlier.accuracy:
            return earlier
        record = FinetuneRecord(job.key, dataclasses.asdict(job.settings))
        files.write_record(folder / RECORD, record)
        try:
            record = _train(job, folder, record)
        except UserError:
            # The fix is a change of settings, and this attempt must not stand in its way.
            if not earlier:
                files.remove(folder / CHECKPOINTS, folder / RECORD)
            raise
        model = dataclasses.replace(
            job.settings.model, name=str(folder), revision="", layer=LAST_LAYER
        )
        saved = load_classifier(dataclasses.replace(model, dtype="float32"), job.settings.cache)
        shares = {
            name: labelled_accuracy(saved, *job.labelled(name)) for name in ("validation", "test")
        }
        record = dataclasses.replace(record, accuracy=shares)
        files.write_record(folder / RECORD, record)
        files.remove(folder / CHECKPOINTS)
    return record


def _train(job: Job, folder: Path, record: FinetuneRecord) -> FinetuneRecord:
    began, (texts, labels), examples = time.monotonic(), job.labelled("train"), job.examples
    monitor = CheckpointMonitor(folder / CHECKPOINTS, job.settings.checkpoint_seconds)
    trained = train_classifier(
        job.start, texts, labels, examples.class_names, job.settings.finetune, monitor
    )
    for name, content in trained.items():
        files.write_bytes(folder / name, content)
    logger.info("Trained in %.0f s", time.monotonic() - began)
    return dataclasses.replace(
        record, origin=examples.origin, train_rows=len(texts), curves=monitor.curves
    )


def _own_record(job: Job, folder: Path) -> FinetuneRecord | None:
    """Returns what this job has written so far. A folder that holds anything else is refused."""
    taken = [name for name in (CONFIG, WEIGHTS, CHECKPOINTS) if (folder / name).exists()]
    if not (folder / RECORD).exists():
        require(not taken, f"{folder} already holds {', '.join(taken)}. Choose another --workdir.")
        return None
    record = files.read_record(folder / RECORD, FinetuneRecord, migrated)
    changes = [key for key, value in job.key.items() if record.job.get(key) != value]
    if changes:
        before = stored_settings(record.settings)
        require_no_differences(folder, differences(before, job.settings, FINETUNE_INPUTS))
    require(
        not changes,
        f"{folder} holds a different job; these have changed: {'; '.join(changes)}. Nothing was "
        "overwritten. Choose another --workdir, or delete this one.",
    )
    return record
