"""`report.json`: what the page shows beyond the run's other files."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.core.scoring import Measurements
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecord
from hiconcept_jax.explain.fitted.highlights import Example
from hiconcept_jax.explain.fitted.mistakes import Errors, Fix
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.excerpts import Segment, clip, excerpt, readable
from hiconcept_jax.text.keywords import Keyword
from hiconcept_jax.trials.statistics import correlation, normal_quantile

# With the templates' clipping of names and words, these keep any page under 5 MB.
MOST_CARDS = 40
MOST_ROWS = 600
ROW_CHARACTERS = 600
_EXAMPLES_EACH = 3
_CLOUD_WORDS = 20
_MOST_WRONG_ROWS = 2 * MOST_ROWS // 3
_MOST_PARTS, _LEAST_CORRELATION = 3, 0.15
_LEADS_ABOVE = 0.01  # In probability.


@dataclasses.dataclass(frozen=True)
class Quote:
    row: int
    predicted: str
    segments: list[Segment]


@dataclasses.dataclass(frozen=True)
class Card:
    id: int
    cloud: list[Keyword]
    examples: list[Quote]
    # The account's concepts that it rises with, each with Pearson's r.
    made_of: list[tuple[int, float]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class TableRow:
    row: int
    text: str
    predicted: str
    label: str
    leading: int | None  # The concept whose removal weakens the prediction most.
    fix: Fix | None


@dataclasses.dataclass(frozen=True)
class ReportContent:
    model: str
    data: str
    train_rows: int
    has_texts: bool
    restated_share: float
    keeps_residual: bool
    cards: list[Card]
    errors: Errors | None
    rows: list[TableRow]
    middle: float = 0.0  # A regression's median, which divides lower values from higher ones.


def restated_share(live: Sequence[ConceptRecord]) -> float:
    """Returns the share of all impact that comes from concepts which restate a class."""
    impact = sum(concept.cace for concept in live)
    return sum(c.cace for c in live if c.restates is not None) / impact if impact else 0.0


def card(
    concept: int,
    keywords: Sequence[Keyword],
    examples: Sequence[Example],
    train: Reading,
    source_rows: Int[np.ndarray, " N"],
    made_of: list[tuple[int, float]],
) -> Card:
    """Quotes a concept's first examples, which were found among those training rows."""
    distinct = {example.text: example for example in examples if example.relevance.any()}
    quotes = [
        Quote(
            int(source_rows[e.row]),
            train.classifier.name(train.decisions[e.row]),
            excerpt(e.text, e.words, e.relevance),
        )
        for e in list(distinct.values())[:_EXAMPLES_EACH]
    ]
    return Card(concept, sorted(keywords[:_CLOUD_WORDS]), quotes, made_of)


def table_rows(
    test: Reading,
    labels: Int[np.ndarray, "N G"] | None,
    source_rows: Int[np.ndarray, " N"],
    measured: Measurements,
    live: Sequence[int],
    fixes: Mapping[int, Fix],
) -> list[TableRow]:
    """Lists the first wrong and the first correct rows. They are shuffled, so both are fair."""
    classifier, predicted, wrong = test.classifier, test.decisions, list(fixes)
    others = [place for place in range(len(predicted)) if place not in fixes]
    places = (wrong[:_MOST_WRONG_ROWS] + others + wrong[_MOST_WRONG_ROWS:])[:MOST_ROWS]
    chosen = classifier.chosen(predicted)

    def describe(place: int) -> TableRow:
        drops = measured.intact[place] - measured.removed[place, live]
        drops = drops @ chosen[place].astype(np.float32)
        return TableRow(
            row=int(source_rows[place]),
            text=clip(readable(test.texts[place]), ROW_CHARACTERS),
            predicted=classifier.name(predicted[place]),
            label="" if labels is None else classifier.name(labels[place]),
            leading=live[drops.argmax()] if drops.max(initial=0) > _LEADS_ABOVE else None,
            fix=fixes.get(place),
        )

    return [describe(place) for place in sorted(places)]


def parts_of(
    presence: Float[np.ndarray, " N"], shares: Float[np.ndarray, "N W"]
) -> list[tuple[int, float]]:
    """Lists the account's concepts whose share of a text rises with a concept, beyond chance."""
    chance = np.tanh(normal_quantile(shares.shape[1]) / np.sqrt(max(len(shares) - 3, 1)))
    found = [(i, correlation(presence, column) or 0.0) for i, column in enumerate(shares.T)]
    clear = [(i, round(r, 2)) for i, r in found if r > max(chance, _LEAST_CORRELATION)]
    return sorted(clear, key=lambda part: -part[1])[:_MOST_PARTS]
