"""Chooses among fits on validation rows: the strongest that is still faithful."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts.methods import fit_concepts, method_named, prepare
from hiconcept_jax.concepts.settings import AUTO, ConceptSettings
from hiconcept_jax.concepts.training import Candidate, Task, with_training_head
from hiconcept_jax.core import metrics, scoring
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.heads import Head

BELOW_FLOORS = "No fit kept your floors"

_STARTS = 3
_WEIGHT_FACTORS = (0.25, 0.75, 2.0, 5.0)  # Of the weight that a single fit takes.
_AS_STRONG = 0.95  # Among fits with this share of the greatest strength, the best R² wins.
_HALVINGS = 5
_JUDGED_ROWS = 1024
# Without floors of the user's: each figure's floor, and how far it may lie below the best fit's
# where that is lower. The training rows count too, since a few validation rows can flatter a fit.
_OWN_FLOORS = {
    "training_accuracy": (0.985, 0.005),
    "recovering_accuracy": (0.98, 0.01),
    "explained_variance": (0.55, 0.05),
}

logger = logging.getLogger(__name__)


class Fit(NamedTuple):
    chosen: Candidate
    warnings: list[str]


class Trial(NamedTuple):
    """How one candidate did. All but the first figure are from validation rows."""

    training_accuracy: float
    recovering_accuracy: float
    explained_variance: float
    strength: float  # The summed CACE of the concepts that erasure backs.


def tuned_fit(
    key: PRNGKeyArray, task: Task, validation: ActivationSet, monitor_for: Callable[[str], Monitor]
) -> Fit:
    """`monitor_for` takes the name of an attempt, which is empty where there can be only one."""
    settings = task.settings
    has_causal_loss = method_named(settings.method).has_causal_loss
    weights = [task.chosen_settings().causal_weight]

    def falls_short(concepts: ConceptModel) -> str:
        if not settings.has_floors:
            return ""
        return _shortfall(scoring.faithfulness(concepts, task.head, validation), settings)

    # At a token-level split, each candidate would cost another pass through the model.
    if has_causal_loss and settings.causal_weight == AUTO and task.train.longest == 1:
        best = _best_of_many(key, task._replace(monitor=monitor_for("")), validation)
        if not falls_short(best.concepts):
            return Fit(best, [])
        weights = [weights[0] * _WEIGHT_FACTORS[0] / 2]
    if settings.has_floors and weights[0] and has_causal_loss:
        weights = [*(weights[0] / 2**halvings for halvings in range(_HALVINGS + 1)), 0.0]
    for weight in weights:
        monitor = monitor_for(f"causal_weight={weight}" if len(weights) > 1 else "")
        attempt = dataclasses.replace(settings, causal_weight=weight)
        concepts = fit_concepts(key, task._replace(settings=attempt, monitor=monitor))
        if not (shortfall := falls_short(concepts)):
            break
        logger.info("With causal_weight=%g, %s", weight, shortfall)
    warnings = [f"{BELOW_FLOORS}: at best, {shortfall}."] if shortfall else []
    return Fit(Candidate(jax.block_until_ready(concepts), weight, {}), warnings)


def choose(trials: Sequence[Trial], settings: ConceptSettings) -> int:
    """Returns the strongest trial that keeps the floors, or else the most faithful."""
    left = dict(enumerate(trials))
    if settings.has_floors:
        left = {i: trial for i, trial in left.items() if not _shortfall(trial[1:3], settings)}
        if not left:
            floors = settings.min_recovering_accuracy, settings.min_explained_variance
            gaps = np.subtract(floors, [trial[1:3] for trial in trials]).clip(0)
            return int(gaps.sum(axis=1).argmin())
    else:
        for name, (floor, slack) in _OWN_FLOORS.items():
            floor = min(floor, max(getattr(trial, name) for trial in left.values()) - slack)
            left = {i: trial for i, trial in left.items() if getattr(trial, name) >= floor - 1e-9}
    enough = _AS_STRONG * max(trial.strength for trial in left.values())
    strong = [i for i, trial in left.items() if trial.strength >= enough]
    return max(strong, key=lambda i: trials[i].explained_variance)


def _best_of_many(key: PRNGKeyArray, task: Task, validation: ActivationSet) -> Candidate:
    prepared, back = prepare(key, task)
    weights = [prepared.settings.causal_weight * factor for factor in _WEIGHT_FACTORS]
    candidates = [
        candidate._replace(concepts=back(candidate.concepts))
        for candidate in method_named(task.settings.method).load("fit_candidates")(
            key, prepared, _STARTS, weights
        )
    ]
    head = with_training_head(task).head
    judged = [_as_answered_by(head, rows) for rows in (task.train, validation)]
    trials = [_trial(candidate.concepts, head, *judged) for candidate in candidates]
    best = choose(trials, task.settings)
    logger.debug("Candidates: %s", trials)
    logger.info(
        "Of %d fits, kept one with causal_weight=%g", len(trials), candidates[best].causal_weight
    )
    return candidates[best]


def _as_answered_by(head: Head, rows: ActivationSet) -> ActivationSet:
    rows = rows.subset(np.linspace(0, len(rows) - 1, min(len(rows), _JUDGED_ROWS)).astype(int))
    probabilities, _ = rows.map(functools.partial(scoring.classify, head))
    return dataclasses.replace(rows, probabilities=probabilities)


def _trial(
    concepts: ConceptModel, head: Head, train: ActivationSet, validation: ActivationSet
) -> Trial:
    measured = scoring.measure(concepts, head, validation)
    decide = functools.partial(head.output.decide, threshold=validation.threshold)
    cace = measured.concept_cace
    erasure = metrics.cace(validation.probabilities, measured.erased.swapaxes(0, 1))
    backed = erasure >= scoring.BACKED_ABOVE * cace
    backed[-1] &= not concepts.has_context
    return Trial(
        scoring.recovering_accuracy(concepts, head, train),
        metrics.accuracy(decide(validation.probabilities), decide(measured.intact)),
        scoring.explained_variance(validation, measured.squared_error),
        float(cace[backed].sum()),
    )


def _shortfall(reached: Sequence[float], settings: ConceptSettings) -> str:
    floors = (settings.min_recovering_accuracy, settings.min_explained_variance)
    names = ("recovering accuracy", "explained variance")
    return " and ".join(
        f"{name} is {value:.3f} on the validation rows, below {floor}"
        for name, value, floor in zip(names, reached, floors, strict=True)
        if floor and value < floor
    )
