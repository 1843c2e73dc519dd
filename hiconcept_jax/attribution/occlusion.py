"""Relevance for any model that reads text: delete words, and see how far a concept falls."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.attribution.words import Word, overlaps, split_words
from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import LAST_LAYER

MOST_CALLS = 32  # For one text. Where it has more words, neighbours are deleted together.
_BATCH = 8


def without(text: str, words: Sequence[Word]) -> str:
    """`text` with those words deleted."""
    for word in sorted(words, key=lambda word: -word.start):
        before, after = text[: word.start], text[word.end :]
        # A leftover space would be a token of its own to a byte-level tokenizer.
        text = before + after if before[-1:].strip() else before + after.removeprefix(" ")
    return text


def pooled_vectors(classifier: Classifier, texts: Sequence[str]) -> Float[np.ndarray, "N D"]:
    inputs, phi = classifier.prepare(texts), classifier.phi(LAST_LAYER)
    length = padded_length(int(inputs.lengths.max()))
    rows = np.pad(np.arange(len(texts)), (0, -len(texts) % _BATCH), mode="edge")
    with full_precision():
        parts = [np.asarray(phi(inputs.batch(b, length))[0]) for b in rows.reshape(-1, _BATCH)]
    return np.concatenate(parts)[: len(texts), 0]


def cosines(concepts: ConceptModel, vectors: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "N K"]:
    def unit(x: np.ndarray) -> np.ndarray:
        return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-10)

    return unit(vectors - np.asarray(concepts.mean)) @ unit(np.asarray(concepts.directions)).T


def occlusion(
    classifier: Classifier, concepts: ConceptModel, text: str, offsets: Int[np.ndarray, "P 2"]
) -> Float[np.ndarray, "W K"]:
    words = split_words(text)
    relevance = np.zeros((len(words), concepts.count), np.float32)
    read = np.flatnonzero(overlaps(words, offsets).any(axis=1))
    if not len(read):
        return relevance
    # Otherwise a deletion would pull in words that truncation had cut off.
    start = words[read[0]].start if read[0] else 0
    unread = len(text) - words[read[-1]].end if read[-1] < len(words) - 1 else 0
    groups = np.array_split(read, min(len(read), MOST_CALLS - 1))
    edits = [text, *(without(text, [words[i] for i in group]) for group in groups)]
    vectors = pooled_vectors(classifier, [edit[start : len(edit) - unread] for edit in edits])
    scores = cosines(concepts, vectors) * np.where(concepts.encode(vectors[0]) < 0, -1, 1)
    for group, score in zip(groups, scores[1:], strict=True):
        relevance[group] = np.maximum(scores[0] - score, 0)
    return relevance
