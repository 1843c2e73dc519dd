"""`report.json`: what the page shows beyond the run's other files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.core import scoring
from hiconcept_jax.evidence.mistakes import chosen_classes
from hiconcept_jax.pipeline.error_analysis import Fixes
from hiconcept_jax.pipeline.highlights import Example
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.report.pages import Segment, clip, readable, segments
from hiconcept_jax.report.run_page import MOST_ROWS, ROW_CHARACTERS
from hiconcept_jax.text.keywords import Keyword

_EXAMPLES_EACH, _EXCERPT_CHARACTERS = 3, 240
_CLOUD_WORDS = 20
_MOST_WRONG_ROWS = 2 * MOST_ROWS // 3
_LEADS_ABOVE = 0.01  # In probability.


def overview(subject: Subject, live: Sequence[dict[str, Any]]) -> dict[str, Any]:
    settings, impact = subject.settings, sum(concept["cace"] for concept in live)
    restated = sum(concept["cace"] for concept in live if concept["restates"] is not None)
    trained = f"{settings.finetune.base or settings.finetune.architecture}, trained for this run"
    saved_arrays = f"The head in {_without_folders(settings.data.source)}"
    unnamed = trained if settings.finetune.base or settings.finetune.architecture else saved_arrays
    return {
        "model": _without_folders(settings.model.name) or unnamed,
        "data": _without_folders(subject.examples.origin),
        "train_rows": len(subject.examples.rows_of("train")),
        # Saved arrays without texts get their row numbers in place of them.
        "has_texts": any(t[:1] != "#" or not t[1:].isdigit() for t in subject.examples.texts),
        "restated_share": restated / impact if impact else 0.0,
    }


def cards(
    subject: Subject,
    ids: Sequence[int],
    keywords: Sequence[Sequence[Keyword]],
    examples: Mapping[int, Sequence[Example]],
) -> list[dict[str, Any]]:
    output, names = subject.head.output, subject.classifier.class_names
    predicted = output.decide(subject.activations.probabilities)

    def quoted(found: Sequence[Example]) -> list[dict[str, Any]]:
        distinct = {example.text: example for example in found if example.relevance.any()}
        return [
            {
                "row": int(subject.examples.source_rows[example.row]),
                "predicted": output.name_decisions(predicted[example.row], names),
                "segments": _excerpt(example),
            }
            for example in list(distinct.values())[:_EXAMPLES_EACH]
        ]

    return [
        {
            "id": i,
            "cloud": sorted(keywords[i][:_CLOUD_WORDS]),
            "phrase": readable(examples[i][0].phrase) if examples[i] else "",
            "examples": quoted(examples[i]),
        }
        for i in ids
    ]


def table_rows(
    subject: Subject, test: scoring.Measurements, live: Sequence[int], fixes: Fixes
) -> list[dict[str, Any]]:
    """The test rows are shuffled, so the first wrong and the first correct are fair samples."""
    output, names = subject.head.output, subject.classifier.class_names
    examples, labels = subject.examples, subject.labels("test")
    rows = examples.rows_of("test")
    predicted = output.decide(subject.split("test").probabilities)
    wrong = list(fixes)
    others = [place for place in range(len(rows)) if place not in fixes]
    places = (wrong[:_MOST_WRONG_ROWS] + others + wrong[_MOST_WRONG_ROWS:])[:MOST_ROWS]
    chosen = chosen_classes(output, predicted, len(names))

    def describe(place: int) -> dict[str, Any]:
        drops = (test.intact[place] - test.removed[place, live]) @ chosen[place].astype(np.float32)
        return {
            "row": int(examples.source_rows[rows[place]]),
            "text": clip(readable(examples.texts[rows[place]]), ROW_CHARACTERS),
            "predicted": output.name_decisions(predicted[place], names),
            "label": "" if labels is None else output.name_decisions(labels[place], names),
            "leading": live[drops.argmax()] if drops.max(initial=0) > _LEADS_ABOVE else None,
            "fix": fixes.get(place),
        }

    return [describe(place) for place in sorted(places)]


def _excerpt(example: Example) -> list[Segment]:
    """Whole words around the most relevant one."""
    text, words, peak = example.text, example.words, example.words[example.relevance.argmax()]
    earliest = min(peak.start - _EXCERPT_CHARACTERS // 2, len(text) - _EXCERPT_CHARACTERS)
    start = next(word.start for word in words if word.start >= earliest or word is peak)
    limit = start + _EXCERPT_CHARACTERS
    inside = [i for i, word in enumerate(words) if start <= word.start and word.end <= limit]
    end = words[inside[-1]].end if inside else limit
    spans = [(words[i].start - start, words[i].end - start) for i in inside]
    found = segments(text[start:end], spans, example.relevance[inside].tolist())
    return [("… ", 0)] * (start > words[0].start) + found + [(" …", 0)] * (end < words[-1].end)


def _without_folders(name: str) -> str:
    """The page is sent to others, who need not learn this machine's paths."""
    return Path(name).name if Path(name).is_absolute() else name
