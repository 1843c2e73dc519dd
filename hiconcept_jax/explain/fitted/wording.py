"""Finds keywords from stored activations alone, without running the classifier."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from hiconcept_jax.base.errors import require
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.explain.fitted.coherence import Corpus
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.keywords import Keyword, WordTable, top_texts, words_of
from hiconcept_jax.text.spellings import Spellings
from hiconcept_jax.text.words import overlaps, split_words, term, terms

_MOST_TEXTS = 5000
_TEXT_CAUTION, _TOKEN_CAUTION = 8.0, 3.0


class Wording:
    """The words of the training texts. One serves every concept model fitted on those."""

    def __init__(self, train: Reading) -> None:
        self.rows = train.first(_MOST_TEXTS)  # The rows are shuffled, so these are a fair sample.

    @functools.cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.documents)

    def keywords(
        self,
        concepts: ConceptModel,
        boosts: Sequence[Mapping[str, float]] | None = None,
        pushes: Mapping[str, tuple[int, float]] | None = None,
    ) -> list[list[Keyword]]:
        """Returns each concept's keywords.

        `boosts` scale terms by their relevance to each concept, and `pushes` by their relevance to
        the class of its strongest texts. So words sink if the model ignores them, or reads them
        as speaking for another class.
        """
        rows = self.rows.activations
        if self.rows.token_level:
            table, starts, positions = self._occurrences
            codes = np.concatenate(scoring.token_codes(concepts, rows))[positions]
            strength = np.maximum.reduceat(np.maximum(codes, 0), starts) if len(codes) else codes
            scores = table.excess(strength, _TOKEN_CAUTION)
        else:
            table = self._by_text
            top = top_texts(scoring.presence(concepts, rows))
            scores = table.excess(top, _TEXT_CAUTION)
            if pushes and len(table.words):
                by_word = {self._shown.get(key, key): push for key, push in pushes.items()}
                sides, strengths = np.array([by_word.get(word, (0, 1)) for word in table.words]).T
                likely = self.rows.probabilities
                own = (top.T @ (likely - likely.mean(axis=0))).argmax(axis=1)
                sunk = np.minimum(strengths, 1 / np.maximum(strengths, 1))
                scores = scores * np.where(sides == own[:, None], strengths, sunk)
        shown = [
            {self._shown.get(key, key): factor for key, factor in boost.items()}
            for boost in boosts or [{}] * concepts.count
        ]
        return list(map(table.keywords, scores, shown))

    def distinctive_words(self, examples: Sequence[str]) -> list[str]:
        """Returns the words that set the examples apart from the training texts."""
        shown = Spellings(examples).shown | self._shown
        documents = [[shown[key] for key in terms(text)] for text in examples] + self.documents
        table, is_example = WordTable(documents), np.arange(len(documents)) < len(examples)
        found = table.keywords(table.excess(is_example[:, None].astype(np.float32), 1.0)[0], {})
        require(found, "No word sets the texts of --examples apart. Give more, or use --words.")
        return words_of([keyword for keyword in found if keyword.weight >= 0.5])

    @functools.cached_property
    def texts_as_read(self) -> list[str]:
        return self.rows.texts_as_read()

    @functools.cached_property
    def documents(self) -> list[list[str]]:
        """Each text's terms, in the one spelling in which each is shown."""
        return [[self._shown[key] for key in terms(text)] for text in self.texts_as_read]

    @functools.cached_property
    def _shown(self) -> dict[str, str]:
        return Spellings(self.texts_as_read).shown

    @functools.cached_property
    def _by_text(self) -> WordTable:
        return WordTable(self.documents)

    @functools.cached_property
    def _occurrences(self) -> tuple[WordTable, np.ndarray, np.ndarray]:
        """Every word that the classifier read, where its run of positions starts, and those."""
        found, starts, first = [], [], 0
        positions: list[int] = []
        for text, offsets in self.rows.tokens_as_read():
            words = [word for word in split_words(text) if term(word)]
            for word, tokens in zip(words, overlaps(words, offsets), strict=True):
                if tokens.any():
                    found.append([self._shown.get(term(word), word.text)])
                    starts.append(len(positions))
                    positions.extend(first + np.flatnonzero(tokens))
            first += len(offsets)
        return WordTable(found), np.array(starts, int), np.array(positions, int)
