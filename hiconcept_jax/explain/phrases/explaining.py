"""Explains one text with a word or phrase method."""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from hiconcept_jax.explain.phrases.game import Span
from hiconcept_jax.explain.phrases.masking import MaskedText
from hiconcept_jax.explain.phrases.methods import PHRASE_METHODS, attribute
from hiconcept_jax.explain.settings import PhraseSettings


@dataclasses.dataclass(frozen=True)
class WordExplanation:
    text: str
    predicted: str
    probabilities: dict[str, float]
    words: list[str]
    offsets: list[tuple[int, int]]  # Each word's characters in `text`.
    method: str
    target: str  # The class or concept that positive scores support.
    scores: list[float]
    spans: list[Span] | None  # A hierarchy, root first.
    phrases: list[Span] | None  # CD's, which overlap.
    calls: int
    truncated: bool
    notes: list[str]

    def to_json(self) -> str:
        record = {name: value for name, value in vars(self).items() if value is not None}
        for name in {"spans", "phrases"} & record.keys():
            record[name] = [span._asdict() for span in record[name]]
        return json.dumps(record)


def explain_words(
    text: MaskedText, method: str, settings: PhraseSettings, seed: int
) -> WordExplanation:
    """Runs the method, and places its scores among all of the text's words."""
    found = attribute(method, text, settings, seed)
    scores, first = np.zeros(len(text.all_words)), text.read.start
    scores[text.read] = found.scores
    notes = []
    if text.truncated:
        notes.append("The text is too long: the classifier read only part of it.")
    if text.skipped:
        notes.append(
            f"The model could not score {len(text.skipped)} of the edited texts. Those with one "
            "word more stand in for them."
        )
    if not found.complete:
        notes.append(
            f"The budget of {settings.max_calls} model calls left some spans "
            "undivided. Raise phrases.max_calls to divide them."
        )
    if text.concept and not text.code:
        notes.append(f"Concept {text.concept.id} is absent from the whole text.")

    def placed(spans: Sequence[Span]) -> list[Span] | None:
        return [Span(a + first, b + first, _short(score)) for a, b, score in spans] or None

    return WordExplanation(
        text.text,
        *text.classifier.outcome(text.probabilities, text.answer.decisions[0]),
        words=[word.text for word in text.all_words],
        offsets=[(word.start, word.end) for word in text.all_words],
        method=method,
        target=f"concept {text.concept.id}"
        if text.concept
        else text.classifier.class_names[text.target],
        scores=[_short(score) for score in scores],
        spans=placed(found.spans) or ([] if PHRASE_METHODS[method].is_hierarchy else None),
        phrases=placed(found.phrases),
        calls=text.calls,
        truncated=text.truncated,
        notes=notes,
    )


def _short(score: float) -> float:
    """Rounds to significant digits, not decimals: a sure model's gradients are tiny."""
    return float(f"{score:.6g}")
