"""What the classifier read of a run's texts. Words past a cut cannot have caused anything."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.storage.store import WHOLE_TEXT
from hiconcept_jax.text.pairs import PAIR_SEPARATOR


class ReadText(NamedTuple):
    text: str
    offsets: Int[np.ndarray, "P 2"]  # Each token's characters in that text.


def texts_as_read(subject: Subject, rows: Int[np.ndarray, " n"]) -> list[str]:
    texts = [subject.examples.texts[row] for row in rows]
    if cut := np.flatnonzero(subject.store.read_until()[rows] != WHOLE_TEXT).tolist():
        inputs = subject.classifier.prepare([texts[place] for place in cut])
        for row, place in enumerate(cut):
            texts[place] = read_part(texts[place], inputs.offsets(row)).text
    return texts


def tokens_as_read(subject: Subject, rows: Int[np.ndarray, " n"]) -> list[ReadText]:
    """At a token-level split, from the store alone."""
    cuts, texts = subject.store.read_until(), subject.examples.texts
    return [
        ReadText(texts[row], offsets) if cuts[row] == WHOLE_TEXT else read_part(texts[row], offsets)
        for row, offsets in zip(rows, subject.offsets(rows), strict=True)
    ]


def read_part(text: str, offsets: Int[np.ndarray, "P 2"]) -> ReadText:
    """Truncation can cut either end of a text, and of each sentence of a pair."""
    parts: list[str] = []
    moved, start = np.zeros_like(offsets), 0
    for sentence in text.split(PAIR_SEPARATOR):
        end = start + len(sentence)
        own = (offsets[:, 0] < offsets[:, 1]) & (start <= offsets[:, 0]) & (offsets[:, 0] < end)
        first, last = offsets[own].min(initial=end), min(offsets[own].max(initial=0), end)
        moved[own] = offsets[own] - first + sum(len(part) + 1 for part in parts)
        parts.append(text[first:last])
        start = end + 1
    return ReadText(PAIR_SEPARATOR.join(parts), moved)
