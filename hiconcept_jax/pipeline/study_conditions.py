"""What each condition of a study shows: a run's explanations, or highlights from a file."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.readers.decoding import TextFile
from hiconcept_jax.data.readers.unpacking import DAMAGE, explaining_damage, open_bytes
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.report.pages import Segment, segments
from hiconcept_jax.text.words import split_words

_CONCEPTS_SHOWN, _KEYWORDS_SHOWN = 2, 6


class Explained(NamedTuple):
    predicted: str
    segments: list[Segment]
    keywords: list[str]  # One line for each concept. Never its name or class, which would tell.


def read_highlights(path: Path) -> dict[str, Explained]:
    """JSON Lines as `explain --json` prints them, by text."""
    require(path.is_file(), f"{path} is neither a run directory nor a file of highlights.")
    found = {}
    with explaining_damage(path), open_bytes(path) as (file, _):
        for number, line in enumerate(TextFile(file, str(path)).lines(), 1):
            try:
                if line.strip():
                    record = json.loads(line)
                    found[record["text"]] = _explained(record)
            except DAMAGE as error:
                raise UserError(
                    f"Line {number} of {path} is no explanation ({type(error).__name__}: {error}). "
                    "Each line needs text, predicted, words and one of scores for each word, as "
                    "`explain --json` prints them."
                ) from error
    return found


def held_out_predictions(run: Path) -> dict[str, str]:
    """The classifier's prediction for each test text of a run."""
    from hiconcept_jax.pipeline.subject import open_subject
    from hiconcept_jax.pipeline.workdir import saved_settings

    # As in `load_run`: the run may be someone else's, so its trust does not carry over.
    subject = open_subject(saved_settings(run).replace({"model.trust_remote_code": False}))
    classifier = subject.classifier
    require(
        classifier.can(Ability.TEXT), f"The model in {run} reads no text, so it cannot be studied."
    )
    decisions = classifier.output.decide(subject.split("test").probabilities)
    return {
        text: classifier.output.name_decisions(decision, classifier.class_names)
        for text, decision in zip(subject.texts("test"), decisions, strict=True)
    }


def explain_with_run(run: Path, texts: Sequence[str]) -> dict[str, Explained]:
    from hiconcept_jax.pipeline.saved_run import load_run

    return {e.text: _explained(dataclasses.asdict(e)) for e in load_run(run).explain_all(texts)}


def _explained(record: dict[str, Any]) -> Explained:
    text, scores = record["text"], [float(score) for score in record["scores"]]
    require(all(map(math.isfinite, scores)), "a score is not finite")
    require(len(scores) == len(record["words"]), "words and scores differ in number")
    concepts = record.get("concepts", [])[:_CONCEPTS_SHOWN]
    return Explained(
        str(record["predicted"]),
        segments(text, _spans(text, record["words"]), scores),
        [", ".join(c["keywords"][:_KEYWORDS_SHOWN]) for c in concepts if c.get("keywords")],
    )


def _spans(text: str, words: list[str]) -> list[tuple[int, int]]:
    ours = split_words(text)
    if [word.text for word in ours] == words:
        return [(word.start, word.end) for word in ours]
    spans, end = [], 0
    for word in words:
        start = text.find(word, end)
        require(start >= 0, f"{word!r} is not in the text, or is out of order")
        end = start + len(word)
        spans.append((start, end))
    return spans
