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

from hiconcept_jax.app import folders
from hiconcept_jax.app.folders import CHECKPOINTS
from hiconcept_jax.app.identity import (
    FINETUNE,
    FINETUNE_INPUTS,
    READING,
    differences,
    identity,
    require_no_differences,
    require_unchanged,
    stored_settings,
)
from hiconcept_jax.app.migrations import migrated
from hiconcept_jax.app.monitors import CheckpointMonitor
from hiconcept_jax.app.settings import Settings, nest
from hiconcept_jax.app.sources import open_examples
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError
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
    settings: dict[str, Any]  # Those that decide the result. People upload it, so no path is in it.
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
    flat = job.settings.flat()
    kept = identity(job.settings, FINETUNE_INPUTS) | {key: flat[key] for key in READING}
    record = FinetuneRecord(job.key, nest(kept))
    same = functools.partial(_require_same, job)
    owner = folders.Owner(RECORD, record, same, (CHECKPOINTS, WEIGHTS, CONFIG))
    # A finished one is read without the lock, since its cache may be read-only.
    if folders.require_own(folder, owner) and (earlier := _finished(folder)):
        return earlier
    with folders.claim(folder, owner, wait):
        if earlier := _finished(folder):  # By the job that this one waited for.
            return earlier
        record = _train(job, folder, record)
        files.remove(folder / CHECKPOINTS)
    return record


def _finished(folder: Path) -> FinetuneRecord | None:
    record = files.read_record(folder / RECORD, FinetuneRecord, migrated)
    return record if record.accuracy and folders.is_whole(folder, WEIGHTS, CONFIG) else None


def _train(job: Job, folder: Path, record: FinetuneRecord) -> FinetuneRecord:
    began, (texts, labels), settings = time.monotonic(), job.labelled("train"), job.settings
    monitor = CheckpointMonitor(folder / CHECKPOINTS, settings.checkpoint_seconds)
    names, options = job.examples.class_names, settings.finetune
    folders.publish(folder, train_classifier(job.start, texts, labels, names, options, monitor))
    logger.info("Trained in %.0f s", time.monotonic() - began)
    model = dataclasses.replace(settings.model, name=str(folder), revision="", layer=LAST_LAYER)
    saved = load_classifier(dataclasses.replace(model, dtype="float32"), settings.cache)
    shares = {key: labelled_accuracy(saved, *job.labelled(key)) for key in ("validation", "test")}
    record = FinetuneRecord(record.job, record.settings, len(texts), monitor.curves, shares)
    folders.publish(folder, {RECORD: files.json_bytes(record)})
    return record


def _require_same(job: Job, path: Path) -> None:
    record = files.read_record(path, FinetuneRecord, migrated)
    if changed := [key for key, value in job.key.items() if record.job.get(key) != value]:
        changes = differences(stored_settings(record.settings), job.settings, FINETUNE_INPUTS)
        require_no_differences(path.parent, changes)
    require_unchanged(path.parent, changed)
