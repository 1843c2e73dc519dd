"""The account of one text: baseline + each concept's contribution + remainder = the margin."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.deletions import after_deleting, contributions_of
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.relevance import NO_CLASS, WordRelevance
from hiconcept_jax.explain.shares import NO_CONCEPT, with_gains
from hiconcept_jax.explain.units import Encode
from hiconcept_jax.explain.word_concepts import WordConcepts
from hiconcept_jax.models.classifier import Classifier

MEASURED = 3  # The concepts of a text that are really deleted.


class Name(NamedTuple):
    title: str
    keywords: list[str]


@dataclasses.dataclass(frozen=True)
class Contribution:
    id: int
    title: str
    keywords: list[str]
    contribution: float  # An estimate: the sum of its words' scores.
    words: list[int]
    # For the leading concepts: how far the margin really falls when those words are deleted.
    measured: float | None
    flips: bool | None


@dataclasses.dataclass(frozen=True)
class TextAccount:
    text: str
    predicted: str
    toward: str  # What a positive score speaks for.
    against: str  # What a negative one speaks for.
    words: list[str]
    offsets: list[tuple[int, int]]
    scores: list[float]
    margin: float
    baseline: float  # What no word carries.
    remainder: float  # What the words of no concept carry.
    concepts: list[Contribution]  # By falling contribution.
    notes: list[str]


def account_for_texts(
    classifier: Classifier,
    concepts: Concepts | WordConcepts,
    names: Mapping[int, Name],
    found: Sequence[WordRelevance],
    middle: float = 0.0,
    encode: Encode | None = None,
    deleting: bool = True,
) -> list[TextAccount]:
    """Groups each text's raw relevance by concept, and deletes the leading concepts' words."""
    found, count = (
        [with_gains(one, np.array(concepts.gains)) for one in found],
        len(concepts.centres),
    )
    members = [
        np.where(np.isin(m, list(names)), m, NO_CONCEPT) for m in concepts.members(found, encode)
    ]
    sums = [contributions_of(o, m, count) for o, m in zip(found, members, strict=True)]
    tested = [
        (row, concept)
        for row, own in enumerate(sums)
        for concept in np.argsort(-np.abs(own), kind="stable")[:MEASURED].tolist()
        if own[concept] and deleting
    ]
    margins, flips = after_deleting(
        classifier, [found[r] for r, _ in tested], [members[r] == c for r, c in tested], middle
    )
    effects = {
        (row, concept): (found[row].margin - float(margin), bool(flipped))
        for (row, concept), margin, flipped in zip(tested, margins, flips, strict=True)
        if np.isfinite(margin)
    }

    def account(row: int) -> TextAccount:
        one, own = found[row], members[row]
        parts = [
            Contribution(
                concept,
                names[concept].title,
                names[concept].keywords,
                float(sums[row][concept]),
                np.flatnonzero(own == concept).tolist(),
                *effects.get((row, concept), (None, None)),
            )
            for concept in np.argsort(-sums[row], kind="stable").tolist()
            if concept in own
        ]
        baseline = one.margin - float(one.scores.sum())
        return TextAccount(
            one.text,
            classifier.outcome(one.probabilities, one.decisions)[0],
            *_sides(classifier, one),
            words=[word.text for word in one.words],
            offsets=[(word.start, word.end) for word in one.words],
            scores=one.scores.tolist(),
            margin=one.margin,
            baseline=baseline,
            remainder=float(one.scores[own == NO_CONCEPT].sum()),
            concepts=parts,
            notes=_notes(classifier.output, one, baseline, parts, middle),
        )

    return [account(row) for row in range(len(found))]


def _sides(classifier: Classifier, one: WordRelevance) -> tuple[str, str]:
    first, second = (classifier.class_names[index] for index in one.classes)
    return first, f"not {first}" if one.classes[1] == NO_CLASS else second


def _notes(
    output: Output,
    one: WordRelevance,
    baseline: float,
    parts: Sequence[Contribution],
    middle: float,
) -> list[str]:
    notes = []
    if not output.has_level and (one.margin - baseline) * one.margin <= 0:
        # A margin between two other classes says nothing about the prediction.
        subject = "prediction" if one.decisions[0] in one.classes else "margin"
        notes.append(f"The words do not account for this {subject}: it rests on the baseline.")
    if any(part.contribution * (part.measured or 0) < 0 for part in parts):
        notes.append("One deletion goes against its estimate. Believe the deletion.")
    if output is Output.REGRESSION and any(part.flips for part in parts):
        notes.append(f"A value flips when it crosses the median prediction, {middle:.4g}.")
    return notes


def margin_classes(classifier: Classifier, between: Sequence[str] | None) -> tuple[int, int]:
    """Returns the two classes that a user named, or those that let each text choose its own."""
    if between is None:
        return NO_CLASS, NO_CLASS
    names, output = classifier.class_names, classifier.output
    asked = [between] if isinstance(between, str) else list(between)
    require(output is not Output.REGRESSION, "A regression has no classes to choose between.")
    for name in asked:
        require_choice("class", name, names)
    if output is Output.MULTI_LABEL:
        require(len(asked) == 1, "For a multi-label model, between takes one label.")
        return names.index(asked[0]), NO_CLASS
    require(len(asked) == len(set(asked)) == 2, "between takes two different classes.")
    return names.index(asked[0]), names.index(asked[1])
