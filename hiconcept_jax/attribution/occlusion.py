"""Relevance for any model that reads text: delete words, and see how far a concept falls."""

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.attribution.queries import pooled_vectors
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import overlaps, split_words

MOST_CALLS = 32  # For one text. Where it has more words, neighbours are deleted together.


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
    end = words[read[-1]].end if read[-1] < len(words) - 1 else len(text)
    inside = [word._replace(start=word.start - start, end=word.end - start) for word in words]
    unread = np.setdiff1d(np.arange(read[0], read[-1]), read).tolist()
    groups = np.array_split(read, min(len(read), MOST_CALLS - 1))
    kept = text[start:end]
    deleted = [unread, *(unread + group.tolist() for group in groups)]
    edits = [replace_words(kept, [inside[i] for i in gone]) for gone in deleted]
    vectors = pooled_vectors(classifier, edits)
    scores = cosines(concepts, vectors) * np.where(concepts.encode(vectors[0]) < 0, -1, 1)
    for group, score in zip(groups, scores[1:], strict=True):
        relevance[group] = np.maximum(scores[0] - score, 0)
    return relevance
