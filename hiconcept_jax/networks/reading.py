"""Texts as a classifier read them. Words past a cut cannot have caused anything."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.heads import Head
from hiconcept_jax.data.table import select
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.store import WHOLE_TEXT, Shard, activation_set, by_row
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import overlaps, split_words, term

_TOKENIZED_AT_ONCE = 4096


class ReadText(NamedTuple):
    text: str
    offsets: Int[np.ndarray, "P 2"]  # Each token's characters in that text.


@dataclasses.dataclass(frozen=True)
class Reading:
    """Some texts, and their activations at one layer of a classifier."""

    classifier: Classifier
    layer: int
    head: Head  # ψ at that layer.
    texts: Sequence[str]
    activations: ActivationSet
    spans: Sequence[Int[np.ndarray, "positions 2"]]  # Laid out as the activations' shards are.
    truncated: Bool[np.ndarray, " N"]
    middle: float = 0.0  # What was subtracted from a regression's values.

    @classmethod
    def of(
        cls, classifier: Classifier, layer: int, texts: Sequence[str], shards: Sequence[Shard]
    ) -> "Reading":
        truncated = by_row(shards, [shard.read_until for shard in shards]) != WHOLE_TEXT
        spans, head = [shard.offsets for shard in shards], classifier.psi(layer)
        return cls(classifier, layer, head, texts, activation_set(shards), spans, truncated)

    @property
    def token_level(self) -> bool:
        return self.layer != LAST_LAYER

    @property
    def probabilities(self) -> Float[np.ndarray, "N C"]:
        return self.activations.probabilities

    @property
    def decisions(self) -> Int[np.ndarray, "N G"]:
        return self.classifier.output.decide(self.probabilities)

    def subset(self, rows: Int[np.ndarray, " n"]) -> "Reading":
        texts, activations = select(self.texts, rows), self.activations.subset(rows)
        return dataclasses.replace(
            self, texts=texts, activations=activations, truncated=self.truncated[rows]
        )

    def centred(self, middle: float) -> "Reading":
        """Subtracts a typical value from a regression, so that its decision is above or below."""
        values = self.probabilities - np.array([-middle, middle], np.float32)
        activations = dataclasses.replace(self.activations, probabilities=values)
        head = self.head.standardized(middle)
        return dataclasses.replace(self, head=head, activations=activations, middle=middle)

    def predict(self, texts: Sequence[str]) -> Float[np.ndarray, "n C"]:
        """Runs the classifier on other texts, and returns what `probabilities` would hold."""
        found = activations_of(self.classifier, LAST_LAYER, texts, often=True).probabilities
        return found - np.array([-self.middle, self.middle], np.float32) if self.middle else found

    def first(self, count: int) -> "Reading":
        return self.subset(np.arange(min(count, len(self.texts))))

    def offsets(self) -> list[Int[np.ndarray, "P 2"]]:
        """Returns each stored position's character span in its text."""
        spans = dataclasses.replace(self.activations, shards=self.spans)
        return [spans.row(row) for row in range(len(spans))]

    def word_masks(self) -> Iterator[Bool[np.ndarray, " P"]]:
        """Yields which of each text's stored positions belong to a word."""
        for text, offsets in zip(self.texts, self.offsets(), strict=True):
            yield np.asarray(
                overlaps([w for w in split_words(text) if term(w)], offsets).any(axis=0)
            )

    def texts_as_read(self) -> list[str]:
        """Returns the texts without what truncation cut off."""
        return _cut(self.classifier, self.texts, self.truncated)

    def tokens_as_read(self) -> list[ReadText]:
        """Returns those texts with their tokens' spans. It needs a token-level split."""
        return [
            read_part(text, offsets) if cut else ReadText(text, offsets)
            for text, offsets, cut in zip(self.texts, self.offsets(), self.truncated, strict=True)
        ]


def as_read(
    classifier: Classifier, texts: Sequence[str]
) -> tuple[list[str], Bool[np.ndarray, " N"]]:
    """Returns the texts without what truncation would cut off, and which of them it would cut."""
    starts = range(0, len(texts), _TOKENIZED_AT_ONCE)
    parts = (select(texts, np.arange(len(texts))[i : i + _TOKENIZED_AT_ONCE]) for i in starts)
    truncated = np.concatenate([classifier.prepare(part).truncated for part in parts])
    return _cut(classifier, texts, truncated), truncated


def _cut(
    classifier: Classifier, whole: Sequence[str], truncated: Bool[np.ndarray, " N"]
) -> list[str]:
    texts = list(whole)
    if cut := np.flatnonzero(truncated).tolist():
        inputs = classifier.prepare([texts[place] for place in cut])
        for row, place in enumerate(cut):
            texts[place] = read_part(texts[place], inputs.offsets(row)).text
    return texts


def read_part(text: str, offsets: Int[np.ndarray, "P 2"]) -> ReadText:
    """Returns what the tokens cover. Truncation can cut either end of each sentence of a pair."""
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
