"""Every score of a concept model on the test rows. All methods go through this one function."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from msgspec import UNSET, UnsetType

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.heads import LinearHead
from hiconcept_jax.explain.fitted.shapley import ConceptShapley, concept_shapley
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.explain.settings import ScoreSettings
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.keywords import Keyword, words_of

_LINEAR_SHAPLEY_MASKS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metrics(scoring.Scores):
    shapley: ConceptShapley | None
    c_uci: float | UnsetType | None = UNSET
    c_npmi: float | UnsetType | None = UNSET
    c_v: float | UnsetType | None = UNSET
    embedding_similarity: float | UnsetType | None = UNSET
    recovery: float | UnsetType = UNSET  # Only where the labels' causes are known.
    test_rows: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunMetrics(Metrics):
    """What `metrics.json` holds."""

    causal_weight: float
    warnings: list[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CellMetrics(Metrics):
    """A concept method's result in a comparison. The first four need `scores.text_edits`."""

    agreement: float | UnsetType | None = UNSET
    effect_per_word: float | UnsetType | None = UNSET
    times_control: float | UnsetType | None = UNSET
    pair_agreement: float | UnsetType | None = UNSET
    fit_seconds: float
    causal_weight: float
    keywords: list[list[str]]


def evaluate(
    test: Reading,
    labels: Int[np.ndarray, "N G"] | None,
    concepts: ConceptModel,
    measured: scoring.Measurements,
    wording: Wording,
    keywords: Sequence[Sequence[Keyword]],
    settings: ScoreSettings,
) -> Metrics:
    head, rows, budget = test.head, test.activations, settings.shapley_masks
    if budget < 0:
        budget = _LINEAR_SHAPLEY_MASKS if isinstance(head, LinearHead) else 0
    coherence: Any = (
        wording.corpus.coherence(list(map(words_of, keywords))) if settings.coherence else {}
    )
    return Metrics(
        **vars(scoring.summarize(concepts, head, rows, measured, labels)) | coherence,
        shapley=concept_shapley(concepts, head, rows, labels, budget) if budget else None,
        test_rows=len(rows),
    )
