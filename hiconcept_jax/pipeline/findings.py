"""What each concept does, as `concepts.json` records it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hiconcept_jax.attribution.keywords import Keyword, words_of
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.pipeline.subject import Subject


def describe_concepts(
    subject: Subject,
    concepts: ConceptModel,
    test: scoring.Measurements,
    metrics: dict[str, Any],
    keywords: Sequence[Sequence[Keyword]],
) -> dict[str, Any]:
    """Validation rows decide which concepts are dead; every figure comes from the test rows."""
    head, names = subject.head, subject.classifier.class_names
    validation = scoring.measure(concepts, head, subject.split("validation"))
    dead = validation.concept_cace < subject.settings.concepts.dead_below
    intact, removed = head.output.decide(test.intact), head.output.decide(test.removed)
    flips = (removed != intact[:, None]).any(axis=-1).sum(axis=0)
    support = (test.intact[:, None] - test.removed).mean(axis=0)
    cace = test.concept_cace
    shown: list[dict[str, Any]] = []
    hidden: list[dict[str, Any]] = []
    for i in np.argsort(-cace, kind="stable").tolist():
        is_context = concepts.has_context and i == concepts.count - 1
        status = "context" if is_context else "dead" if dead[i] else "live"
        (shown if status == "live" else hidden).append(
            {
                "id": i,
                "status": status,
                "cace": float(cace[i]),
                "delta_accuracy": metrics["concept_delta_accuracy"][i],
                "erasure": metrics["concept_erasure"][i],
                "flips": int(flips[i]),
                "coverage": float(np.mean(test.presence[:, i] != 0)),
                "pushes_toward": names[support[i].argmax()] if support[i].max() > 0 else None,
                "keywords": words_of(keywords[i]),
            }
        )
    return {"concepts": shown, "hidden": hidden}
