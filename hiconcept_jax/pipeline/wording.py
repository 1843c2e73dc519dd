"""Keywords from the store alone, without running the classifier."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.describe.coherence import Corpus
from hiconcept_jax.pipeline.reading import texts_as_read, tokens_as_read
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.text.keywords import Keyword, WordTable, top_texts
from hiconcept_jax.text.words import overlaps, split_words, term, terms

_TEXT_CAUTION, _TOKEN_CAUTION = 8.0, 3.0


class Wording:
    """The words of a subject's training texts. One serves every concept model of that subject."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._rows = subject.described_rows

    @functools.cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.documents)

    def keywords(
        self, concepts: ConceptModel, boosts: Sequence[Mapping[str, float]] | None = None
    ) -> list[list[Keyword]]:
        """`boosts` scale each concept's words by their measured relevance."""
        rows = self._subject.activations.subset(self._rows)
        if self._subject.token_level:
            table, starts, positions = self._occurrences
            codes = np.concatenate(scoring.token_codes(concepts, rows))[positions]
            strength = np.maximum.reduceat(np.maximum(codes, 0), starts) if len(codes) else codes
            scores = table.excess(strength, _TOKEN_CAUTION)
        else:
            table = self._by_text
            scores = table.excess(top_texts(scoring.presence(concepts, rows)), _TEXT_CAUTION)
        return list(map(table.keywords, scores, boosts or [{}] * concepts.count))

    @functools.cached_property
    def texts_as_read(self) -> list[str]:
        return texts_as_read(self._subject, self._rows)

    @functools.cached_property
    def documents(self) -> list[list[str]]:
        return [terms(text) for text in self.texts_as_read]

    @functools.cached_property
    def _by_text(self) -> WordTable:
        return WordTable(self.documents)

    @functools.cached_property
    def _occurrences(self) -> tuple[WordTable, np.ndarray, np.ndarray]:
        """Every word that the classifier read, where its run of positions starts, and those."""
        found, starts, first = [], [], 0
        positions: list[int] = []
        for text, offsets in tokens_as_read(self._subject, self._rows):
            words = [word for word in split_words(text) if term(word)]
            for word, tokens in zip(words, overlaps(words, offsets), strict=True):
                if tokens.any():
                    found.append([term(word)])
                    starts.append(len(positions))
                    positions.extend(first + np.flatnonzero(tokens))
            first += len(offsets)
        return WordTable(found), np.array(starts, int), np.array(positions, int)
