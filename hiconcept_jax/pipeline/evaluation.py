"""Every score of a concept model on the test rows. All methods go through this one function."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.heads import LinearHead
from hiconcept_jax.evidence.shapley import concept_shapley
from hiconcept_jax.pipeline import toy_results
from hiconcept_jax.pipeline.score_settings import ScoreSettings
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.pipeline.wording import Wording
from hiconcept_jax.text.keywords import Keyword, words_of

_LINEAR_SHAPLEY_MASKS = 1024


def evaluate(
    subject: Subject,
    concepts: ConceptModel,
    measured: scoring.Measurements,
    settings: ScoreSettings,
    wording: Wording,
    keywords: Sequence[Sequence[Keyword]],
) -> dict[str, Any]:
    head, test, labels = subject.head, subject.split("test"), subject.labels("test")
    metrics = dataclasses.asdict(scoring.summarize(concepts, head, test, measured, labels))
    budget = settings.shapley_masks
    if budget < 0:
        budget = _LINEAR_SHAPLEY_MASKS if isinstance(head, LinearHead) else 0
    shapley = concept_shapley(concepts, head, test, labels, budget) if budget else None
    metrics["shapley"] = None if shapley is None else dataclasses.asdict(shapley)
    if settings.coherence:
        metrics |= wording.corpus.coherence([words_of(found) for found in keywords])
    return metrics | toy_results.recovery_metrics(subject, concepts) | {"test_rows": len(test)}
