"""Texts as a classifier read them. Words past a cut cannot have caused anything."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.heads import Head
from hiconcept_jax.data.table import select
from hiconcept_jax.models.classifier import Answers
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.network import Network, ReadText, read_part
from hiconcept_jax.networks.store import WHOLE_TEXT, Shard, activation_set, by_row
from hiconcept_jax.text.words import overlaps, split_words, term


@dataclasses.dataclass(frozen=True)
class Reading:
    """Some texts, and their activations at one layer of a classifier."""

    classifier: Network
    layer: int
    head: Head  # ψ at that layer.
    texts: Sequence[str]
    activations: ActivationSet
    spans: Sequence[Int[np.ndarray, "positions 2"]]  # Laid out as the activations' shards are.
    truncated: Bool[np.ndarray, " N"]
    middle: float = 0.0  # What was subtracted from a regression's values.

    @classmethod
    def of(
        cls, classifier: Network, layer: int, texts: Sequence[str], shards: Sequence[Shard]
    ) -> "Reading":
        truncated = by_row(shards, [shard.read_until for shard in shards]) != WHOLE_TEXT
        spans, head = [shard.offsets for shard in shards], classifier.psi(layer)
        activations = activation_set(shards, classifier.threshold)
        return cls(classifier, layer, head, texts, activations, spans, truncated)

    @property
    def token_level(self) -> bool:
        return self.layer != LAST_LAYER

    @property
    def probabilities(self) -> Float[np.ndarray, "N C"]:
        return self.activations.probabilities

    @property
    def decisions(self) -> Int[np.ndarray, "N G"]:
        return self.classifier.decide(self.probabilities)

    @property
    def answers(self) -> Answers:
        return Answers(self.probabilities, self.decisions)

    def subset(self, rows: Int[np.ndarray, " n"]) -> "Reading":
        texts, activations = select(self.texts, rows), self.activations.subset(rows)
        return dataclasses.replace(
            self, texts=texts, activations=activations, truncated=self.truncated[rows]
        )

    def centred(self, middle: float) -> "Reading":
        """Subtracts a typical value from a regression, so that its decision is above or below."""
        values = self.answers.centred(middle).probabilities
        activations = dataclasses.replace(self.activations, probabilities=values)
        head = self.head.standardized(middle)
        return dataclasses.replace(self, head=head, activations=activations, middle=middle)

    def first(self, count: int) -> "Reading":
        return self.subset(np.arange(min(count, len(self.texts))))

    def offsets(self) -> list[Int[np.ndarray, "P 2"]]:
        """Returns each stored position's character span in its text."""
        spans = dataclasses.replace(self.activations, shards=self.spans)
        return [spans.row(row) for row in range(len(spans))]

    def word_masks(self) -> Iterator[Bool[np.ndarray, " P"]]:
        """Yields which of each text's stored positions belong to a word."""
        for text, offsets in zip(self.texts, self.offsets(), strict=True):
            words = [word for word in split_words(text) if term(word)]
            yield np.asarray(overlaps(words, offsets).any(axis=0))

    def texts_as_read(self) -> list[str]:
        """Returns the texts without what truncation cut off."""
        texts = list(self.texts)
        if cut := np.flatnonzero(self.truncated).tolist():
            shortened, _ = self.classifier.as_read([texts[row] for row in cut])
            for row, text in zip(cut, shortened, strict=True):
                texts[row] = text
        return texts

    def tokens_as_read(self) -> list[ReadText]:
        """Returns those texts with their tokens' spans. It needs a token-level split."""
        return [
            read_part(text, offsets) if cut else ReadText(text, offsets)
            for text, offsets, cut in zip(self.texts, self.offsets(), self.truncated, strict=True)
        ]
