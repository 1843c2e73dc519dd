"""Explains new texts by the concepts of a finished run."""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecord
from hiconcept_jax.explain.fitted.concept_words import Rule, concept_relevance
from hiconcept_jax.explain.text_account import TextAccount
from hiconcept_jax.networks.forward import run_batches
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, whole_characters
from hiconcept_jax.text.words import split_words

_KEYWORDS_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class PresentConcept:
    id: int
    name: str | None  # Model-labelled.
    keywords: list[str]
    score: float  # Its code in this text.
    effect: float  # How far its removal lowers the probability of the prediction.
    scores: list[float]  # Each word's relevance to it, from 0 to 1.
    backed: bool = True  # Whether the real model backs it.

    @property
    def label(self) -> str:
        keywords = ", ".join(self.keywords[:_KEYWORDS_SHOWN])
        return f"{self.name} (model-labelled): {keywords}" if self.name else keywords


@dataclasses.dataclass(frozen=True)
class Explanation:
    text: str
    predicted: str
    probabilities: dict[str, float]
    words: list[str]
    offsets: list[tuple[int, int]]  # Each word's characters in `text`.
    scores: list[float]  # Each word's highlight, from 0 to 1.
    concepts: list[PresentConcept]  # By falling effect.
    recovered: bool  # Whether the concepts alone give the classifier's prediction.
    truncated: bool
    notes: list[str]
    account: TextAccount | None = None  # By the account's concepts, where the run has them.

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def explain_texts(
    classifier: Network,
    layer: int,
    concepts: ConceptModel,
    live: Sequence[ConceptRecord],
    texts: Sequence[str],
    expects_pairs: bool,
    rule: Rule,
) -> list[Explanation]:
    """Explains each text by the live concepts that are present in it."""
    texts = list(map(whole_characters, texts))
    output = classifier.output
    shards = list(run_batches(classifier, classifier.prepare(texts), layer))
    reading = Reading.of(classifier, layer, texts, shards)
    rows = reading.activations
    presence = scoring.presence(concepts, rows)
    masked = scoring.removals(concepts, reading.head, rows)
    decisions, recovered = reading.decisions, classifier.decide(masked[0])
    if by_value := output is Output.REGRESSION:
        decisions = np.ones_like(decisions)  # Effects are then falls in the value itself.
    effects = _effects(output, masked, decisions)
    described = {concept.id: concept for concept in live}
    ids = [
        [i for i in np.argsort(-effect, kind="stable").tolist() if i in described and codes[i]]
        for effect, codes in zip(effects, presence, strict=True)
    ]
    relevances = concept_relevance(reading, concepts, ids, rule)

    explanations = []
    for row, (text, own, relevance) in enumerate(zip(texts, ids, relevances, strict=True)):
        words, notes = split_words(text), []
        is_recovered = bool((decisions[row] == recovered[row]).all())
        if by_value:
            error = abs(masked[0, row, 1] - rows.probabilities[row, 1])
            is_recovered = bool(error <= np.abs(effects[row]).sum() / 2)
        if not is_recovered:
            instead = classifier.outcome(masked[0, row], recovered[row])[0] or "no label"
            notes.append(
                f"The concepts do not recover this prediction: they give {instead}. "
                "Do not rely on this explanation."
            )
        support = np.abs(effects[row, own]) if by_value else np.maximum(effects[row, own], 0)
        if not support.any():
            notes.append("No live concept supports this prediction.")
        if reading.truncated[row]:
            notes.append("The text is too long: the classifier read only part of it.")
        if expects_pairs and PAIR_SEPARATOR not in text:
            notes.append("The run was fitted on sentence pairs, and this is a single text.")
        overall = relevance @ support
        present = [
            PresentConcept(
                id=i,
                name=described[i].name,
                keywords=described[i].keywords,
                score=float(presence[row, i]),
                effect=float(effects[row, i]),
                scores=_rounded(column),
                backed=described[i].backed,
            )
            for i, column in zip(own, relevance.T, strict=True)
        ]
        explanations.append(
            Explanation(
                text,
                *classifier.outcome(rows.probabilities[row], decisions[row]),
                words=[word.text for word in words],
                offsets=[(word.start, word.end) for word in words],
                scores=_rounded(overall / (overall.max(initial=0) or 1)),
                concepts=present,
                recovered=is_recovered,
                truncated=bool(reading.truncated[row]),
                notes=notes,
            )
        )
    return explanations


def _effects(
    output: Output, masked: Float[np.ndarray, "K+1 N C"], decisions: np.ndarray
) -> Float[np.ndarray, "N K"]:
    """Returns how far each removal lowers the prediction's probability; a mean over labels."""
    options = output.options(masked)
    chosen = np.take_along_axis(options, decisions[None, ..., None], axis=-1)[..., 0]
    return (chosen[0] - chosen[1:]).mean(axis=-1).T


def _rounded(values: Float[np.ndarray, " W"]) -> list[float]:
    return values.astype(float).round(4).tolist()
