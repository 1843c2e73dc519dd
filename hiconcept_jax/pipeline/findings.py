"""What each concept does, as `concepts.json` records it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.metrics import cace as concept_cace
from hiconcept_jax.evidence import redundancy
from hiconcept_jax.evidence.mistakes import chosen_classes
from hiconcept_jax.evidence.statistics import share_interval
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.text.keywords import Keyword, top_texts, words_of

# The share of a concept's effect in the concept model that the real model must show too.
_BACKED_ABOVE = 0.25


def live_concepts(
    subject: Subject, concepts: ConceptModel, test: scoring.Measurements
) -> list[int]:
    """By falling impact on the test rows. Validation rows decide which concepts are dead."""
    probabilities = scoring.removals(concepts, subject.head, subject.split("validation"))
    alive = (
        concept_cace(probabilities[0], probabilities[1:]) >= subject.settings.concepts.dead_below
    )
    return [i for i in _by_impact(test) if alive[i] and not _is_context(concepts, i)]


def describe_concepts(
    subject: Subject,
    concepts: ConceptModel,
    test: scoring.Measurements,
    metrics: dict[str, Any],
    keywords: Sequence[Sequence[Keyword]],
    live: Sequence[int],
) -> dict[str, Any]:
    """Every figure comes from the test rows."""
    output, names = subject.head.output, subject.classifier.class_names
    real = subject.split("test").probabilities
    chosen = chosen_classes(output, output.decide(real), len(names))
    originals = redundancy.duplicates(test.presence, live)
    restated = redundancy.restated_classes(test.presence, chosen)
    strongest, cace = top_texts(test.presence) > 0, test.concept_cace

    def flips(before: np.ndarray, after: np.ndarray) -> int:
        return int((output.decide(before) != output.decide(after)).any(axis=-1).sum())

    def describe(i: int, status: str) -> dict[str, Any]:
        # Keywords describe the positive side of a signed code, so its direction must too.
        present = test.presence[:, i] > 0
        support = (test.intact - test.removed[:, i])[present].sum(axis=0)
        real_support = (real - test.erased[:, i])[present].sum(axis=0)
        toward, erasure = int(support.argmax()), metrics["concept_erasure"][i]
        pushes = support[toward] > 0
        backed = erasure >= _BACKED_ABOVE * cace[i] and support @ real_support >= 0
        votes = chosen[strongest[:, i]].sum(axis=0)
        at_odds = pushes and votes[toward] < min(votes.max(), strongest[:, i].sum() / 2)
        flipped, erased = flips(test.intact, test.removed[:, i]), flips(real, test.erased[:, i])
        return {
            "id": i,
            "status": status,
            "cace": float(cace[i]),
            "delta_accuracy": metrics["concept_delta_accuracy"][i],
            "erasure": erasure,
            "flips": flipped,
            "flips_interval": share_interval(flipped, len(real)),
            "erasure_flips": erased,
            "erasure_flips_interval": share_interval(erased, len(real)),
            "backed": bool(backed or concepts.keeps_residual),
            "coverage": float(np.mean(test.presence[:, i] != 0)),
            "signed": bool((test.presence[:, i] < 0).any()),
            "pushes_toward": names[toward] if pushes else None,
            "class_backed": bool(real_support[toward] > 0 or concepts.keeps_residual),
            "at_odds_with": names[votes.argmax()] if at_odds else None,
            "duplicate_of": originals.get(i),
            "restates": names[restated[i]] if i in restated else None,
            "name": None,
            "keywords": words_of(keywords[i]),
        }

    others = [i for i in _by_impact(test) if i not in live]
    return {
        "concepts": [describe(i, "live") for i in live],
        "hidden": [describe(i, "context" if _is_context(concepts, i) else "dead") for i in others],
    }


def doubts_about_dead(hidden: Sequence[dict[str, Any]], dead_below: float) -> list[str]:
    """A few validation rows can miss a rare concept, which must not pass as without impact."""
    missed = [
        str(concept["id"])
        for concept in hidden
        if concept["status"] == "dead" and concept["flips"] and concept["cace"] >= dead_below
    ]
    warning = (
        f"Some concepts are hidden as dead on the validation rows, yet their removal flips test "
        f"predictions (ids: {', '.join(missed[:20])}). Add rows, or set concepts.dead_below=0."
    )
    return [warning] if missed else []


def _by_impact(test: scoring.Measurements) -> list[int]:
    return np.argsort(-test.concept_cace, kind="stable").tolist()


def _is_context(concepts: ConceptModel, i: int) -> bool:
    return concepts.has_context and i == concepts.count - 1
