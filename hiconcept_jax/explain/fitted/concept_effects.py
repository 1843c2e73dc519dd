"""What each concept does, as `concepts.json` records it."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts.settings import AUTO
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.metrics import cace as concept_cace
from hiconcept_jax.explain.fitted import redundancy
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.keywords import Keyword, top_texts, words_of
from hiconcept_jax.trials.statistics import share_interval

# The mean total variation, between predictions with and without it, that makes a concept live.
# With two classes it equals the CACE, and unlike that it does not shrink with more.
_LIVE_ABOVE = 1e-3


@dataclasses.dataclass(frozen=True)
class ConceptRecord:
    """One concept on the test rows. docs/formats.md explains each field."""

    id: int
    status: str
    cace: float
    delta_accuracy: float
    erasure: float
    flips: int
    flips_interval: tuple[float, float]
    erasure_flips: int
    erasure_flips_interval: tuple[float, float]
    backed: bool
    coverage: float
    signed: bool
    pushes_toward: str | None
    class_backed: bool
    at_odds_with: str | None
    duplicate_of: int | None
    restates: str | None
    name: str | None  # Model-labelled.
    keywords: list[str]

    @property
    def doubtful(self) -> bool:
        return bool(self.at_odds_with) or not (self.backed and self.class_backed)


@dataclasses.dataclass(frozen=True)
class ConceptRecords:
    """What `concepts.json` holds."""

    concepts: list[ConceptRecord]  # The live ones, by falling impact.
    hidden: list[ConceptRecord]


def live_concepts(
    validation: Reading,
    test: Reading,
    concepts: ConceptModel,
    measured: scoring.Measurements,
    dead_below: float,
) -> list[int]:
    """Lists the concepts that have an effect, by their impact as `measured` on the test rows.

    An effect of removal or of erasure counts, and so does a flip, in the validation or the test
    rows. A given `dead_below` is the least CACE on the validation rows.
    """
    if dead_below == AUTO:
        alive, output = np.zeros(concepts.count, bool), test.head.output
        on_validation = scoring.measure(concepts, validation.head, validation.activations)
        for rows, found in ((validation, on_validation), (test, measured)):
            alive |= _matters(output, test.activations.threshold, found.intact, found.removed)
            alive |= _matters(output, test.activations.threshold, rows.probabilities, found.erased)
    else:
        probabilities = scoring.removals(concepts, validation.head, validation.activations)
        alive = concept_cace(probabilities[0], probabilities[1:]) >= dead_below
    return [i for i in _by_impact(measured) if alive[i] and not _is_context(concepts, i)]


def describe_concepts(
    reading: Reading,
    concepts: ConceptModel,
    test: scoring.Measurements,
    scores: scoring.Scores,
    keywords: Sequence[Sequence[Keyword]],
    live: Sequence[int],
    given_names: Mapping[int, str | None],
) -> ConceptRecords:
    """Describes every concept by what it does in the test rows."""
    decide, names = reading.classifier.decide, reading.classifier.class_names
    real = reading.probabilities
    chosen = reading.classifier.chosen(reading.decisions)
    originals = redundancy.duplicates(test.presence, live)
    restated = redundancy.restated_classes(test.presence, chosen)
    strongest, cace = top_texts(test.presence) > 0, test.concept_cace

    def flips(before: np.ndarray, after: np.ndarray) -> int:
        return int((decide(before) != decide(after)).any(axis=-1).sum())

    def describe(i: int, status: str) -> ConceptRecord:
        # Keywords describe the positive side of a signed code, so its direction must too.
        present = test.presence[:, i] > 0
        support = (test.intact - test.removed[:, i])[present].sum(axis=0)
        real_support = (real - test.erased[:, i])[present].sum(axis=0)
        toward, erasure = int(support.argmax()), scores.concept_erasure[i]
        pushes = support[toward] > 0
        backed = erasure >= scoring.BACKED_ABOVE * cace[i] and support @ real_support >= 0
        votes = chosen[strongest[:, i]].sum(axis=0)
        at_odds = pushes and votes[toward] < min(votes.max(), strongest[:, i].sum() / 2)
        flipped, erased = flips(test.intact, test.removed[:, i]), flips(real, test.erased[:, i])
        return ConceptRecord(
            id=i,
            status=status,
            cace=float(cace[i]),
            delta_accuracy=scores.concept_delta_accuracy[i],
            erasure=erasure,
            flips=flipped,
            flips_interval=share_interval(flipped, len(real)),
            erasure_flips=erased,
            erasure_flips_interval=share_interval(erased, len(real)),
            backed=bool(backed or concepts.keeps_residual),
            coverage=float(np.mean(test.presence[:, i] != 0)),
            signed=bool((test.presence[:, i] < 0).any()),
            pushes_toward=names[toward] if pushes else None,
            class_backed=bool(real_support[toward] > 0 or concepts.keeps_residual),
            at_odds_with=names[votes.argmax()] if at_odds else None,
            duplicate_of=originals.get(i),
            restates=names[restated[i]] if i in restated else None,
            name=given_names.get(i),
            keywords=words_of(keywords[i]),
        )

    others = [i for i in _by_impact(test) if i not in live]
    return ConceptRecords(
        concepts=[describe(i, "live") for i in live],
        hidden=[describe(i, "context" if _is_context(concepts, i) else "dead") for i in others],
    )


def doubts_about_dead(records: ConceptRecords, dead_below: float) -> list[str]:
    """Warns about a rare concept that the few validation rows missed, and about an empty table."""
    missed = [
        concept
        for concept in records.hidden
        if concept.status == "dead"
        and (concept.flips or concept.erasure_flips)
        and max(concept.cace, concept.erasure) >= dead_below
    ]
    if missed:
        how = "their removal" if all(c.flips for c in missed) else "removing or erasing them"
        ids = ", ".join(str(concept.id) for concept in missed[:20])
        return [
            f"Some concepts are hidden as dead on the validation rows, yet {how} flips test "
            f"predictions (ids: {ids}). Add rows, or set concepts.dead_below=0."
        ]
    empty = "No concept has a measurable effect. Try another model.layer or concepts.method."
    return [] if records.concepts else [empty]


def _matters(
    output: Output,
    threshold: float | None,
    before: Float[np.ndarray, "N C"],
    after: Float[np.ndarray, "N K C"],
) -> Bool[np.ndarray, " K"]:
    changes = np.abs(after - before[:, None])
    variation = changes.max(axis=-1) if output.has_level else changes.sum(axis=-1) / 2
    flips = output.decide(after, threshold) != output.decide(before, threshold)[:, None]
    return np.asarray((variation.mean(axis=0) >= _LIVE_ABOVE) | flips.any(axis=(0, 2)))


def _by_impact(test: scoring.Measurements) -> list[int]:
    return np.argsort(-test.concept_cace, kind="stable").tolist()


def _is_context(concepts: ConceptModel, i: int) -> bool:
    return concepts.has_context and i == concepts.count - 1
