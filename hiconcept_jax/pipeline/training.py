"""The main job: extract, fit, score, describe."""

import dataclasses
import logging
import time
from pathlib import Path

import jax

from hiconcept_jax.concepts.methods import fit_concepts
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.pipeline import workdir
from hiconcept_jax.pipeline.findings import describe_concepts
from hiconcept_jax.pipeline.predictions import write_predictions
from hiconcept_jax.pipeline.progress import CheckpointMonitor
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import Subject, open_subject
from hiconcept_jax.storage import checkpoints, files

logger = logging.getLogger(__name__)


def train(settings: Settings, folder: str | None, name: str) -> Path:
    """Writes a run directory, and returns it. Without `folder`, it is named after `name`."""
    subject = open_subject(settings)
    run = Path(folder) if folder else workdir.default_workdir(name, settings, subject.fingerprint)
    record = {
        "fingerprint": subject.fingerprint,
        "classifier_fingerprint": subject.classifier.fingerprint,
        "class_names": subject.classifier.class_names,
        "output": subject.classifier.output,
        "data_origin": subject.examples.origin,
    }
    with workdir.claim(run, settings, record):
        warnings = subject.check_predictions()
        for warning in warnings:
            logger.warning(warning)
        concepts = _fit(subject, run)
        test = subject.split("test")
        measured = scoring.measure(concepts, subject.head, test)
        scores = scoring.summarize(concepts, subject.head, test, measured, subject.labels("test"))
        files.write_json(run / "concepts.json", describe_concepts(subject, concepts, measured))
        write_predictions(run / "predictions.csv", subject)
        files.write_json(
            run / "metrics.json",
            {**dataclasses.asdict(scores), "test_rows": len(test), "warnings": warnings},
        )
    return run


def _fit(subject: Subject, run: Path) -> ConceptModel:
    began, settings = time.monotonic(), subject.settings
    monitor = CheckpointMonitor(run / workdir.CHECKPOINTS, settings.checkpoint_seconds)
    key = jax.random.key(settings.seed)
    concepts = fit_concepts(key, subject.split("train"), subject.head, settings.concepts, monitor)
    files.write_json(run / "losses.json", {"phases": monitor.curves})
    checkpoints.save_module(run / workdir.CHECKPOINTS / "concepts", concepts)
    logger.info("Fitted %d concepts in %.1f s", concepts.count, time.monotonic() - began)
    return concepts
