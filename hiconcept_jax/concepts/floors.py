"""Fits with the strongest causal weight that keeps the user's floors on the validation rows."""

import dataclasses
import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts.methods import fit_concepts
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core import scoring
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.heads import Head

BELOW_FLOORS = "No fit kept your floors"

logger = logging.getLogger(__name__)


class Fit(NamedTuple):
    concepts: ConceptModel
    causal_weight: float
    warnings: list[str]


def fit_above_floors(
    key: PRNGKeyArray,
    train: ActivationSet,
    validation: ActivationSet,
    head: Head,
    settings: ConceptSettings,
    monitor_for: Callable[[str], Monitor],
) -> Fit:
    """Halves the weight until the floors hold.

    `monitor_for` takes the name of an attempt, which is empty where there can be only one.
    """
    weights = settings.causal_weights_to_try()
    for weight in weights:
        monitor = monitor_for(f"causal_weight={weight}" if len(weights) > 1 else "")
        attempt = dataclasses.replace(settings, causal_weight=weight)
        concepts = fit_concepts(key, train, head, attempt, monitor)
        shortfall = _shortfall(concepts, head, validation, settings) if settings.has_floors else ""
        if not shortfall:
            break
        logger.info("With causal_weight=%g, %s", weight, shortfall)
    warnings = [f"{BELOW_FLOORS}: at best, {shortfall}."] if shortfall else []
    return Fit(jax.block_until_ready(concepts), weight, warnings)


def _shortfall(
    concepts: ConceptModel, head: Head, validation: ActivationSet, settings: ConceptSettings
) -> str:
    reached = scoring.faithfulness(concepts, head, validation)
    floors = (settings.min_recovering_accuracy, settings.min_explained_variance)
    names = ("recovering accuracy", "explained variance")
    return " and ".join(
        f"{name} is {value:.3f} on the validation rows, below {floor}"
        for name, value, floor in zip(names, reached, floors, strict=True)
        if floor and value < floor
    )
