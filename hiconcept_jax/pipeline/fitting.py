"""Fits a subject's concepts, with the strongest causal weight that keeps the user's floors."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax

from hiconcept_jax.concepts.methods import fit_concepts
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.pipeline.gradient_store import training_gradients
from hiconcept_jax.pipeline.progress import CheckpointMonitor, ProgressMonitor
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import Subject

logger = logging.getLogger(__name__)


class Fitted(NamedTuple):
    concepts: ConceptModel
    curves: list[dict[str, Any]]
    seconds: float
    causal_weight: float
    warnings: list[str]


def fit(subject: Subject, settings: Settings, checkpoints: Path | None) -> Fitted:
    chosen, train, head = settings.concepts, subject.split("train"), subject.head
    if chosen.needs_gradients and subject.token_level:
        train = dataclasses.replace(train, gradients=training_gradients(subject))
    began, weights = time.monotonic(), chosen.causal_weights_to_try()
    for weight in weights:
        monitor = ProgressMonitor()
        if checkpoints is not None:
            folder = checkpoints / f"causal_weight={weight}" if len(weights) > 1 else checkpoints
            monitor = CheckpointMonitor(folder, settings.checkpoint_seconds)
        attempt = dataclasses.replace(chosen, causal_weight=weight)
        concepts = fit_concepts(jax.random.key(settings.seed), train, head, attempt, monitor)
        shortfall = _shortfall(subject, settings, concepts) if chosen.has_floors else ""
        if not shortfall:
            break
        logger.info("With causal_weight=%g, %s", weight, shortfall)
    warnings = [f"No fit kept your floors: at best, {shortfall}."] if shortfall else []
    seconds = time.monotonic() - began
    return Fitted(jax.block_until_ready(concepts), monitor.curves, seconds, weight, warnings)


def _shortfall(subject: Subject, settings: Settings, concepts: ConceptModel) -> str:
    reached = scoring.faithfulness(concepts, subject.head, subject.split("validation"))
    floors = (settings.concepts.min_recovering_accuracy, settings.concepts.min_explained_variance)
    names = ("recovering accuracy", "explained variance")
    return " and ".join(
        f"{name} is {value:.3f} on the validation rows, below {floor}"
        for name, value, floor in zip(names, reached, floors, strict=True)
        if floor and value < floor
    )
