"""How well a concept's keywords belong together (Röder et al. 2015)."""

import collections
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

_EPSILON = 1e-12
_SHORT_WINDOW, _LONG_WINDOW = 10, 110
_CONTEXT_WORDS, _CONTEXT_REACH, _EMBEDDING_WIDTH = 2000, 5, 100
NAMES = ("c_uci", "c_npmi", "c_v", "embedding_similarity")


class Corpus:
    def __init__(self, documents: Sequence[Sequence[str]]) -> None:
        counts = collections.Counter(word for document in documents for word in document)
        self._ids = {word: i for i, (word, _) in enumerate(counts.most_common())}
        # The documents lie end to end, with gaps that no window can cross.
        gap, starts = [-1] * _LONG_WINDOW, []
        words: list[int] = []
        for document in documents:
            starts.append(len(words))
            words += [self._ids[word] for word in document] + gap
        self._words, self._starts = np.array(words), np.array(starts)
        self._lengths = np.array([len(document) for document in documents])

    def coherence(self, topics: Sequence[Sequence[str]]) -> dict[str, float | None]:
        """Means over the topics that have two or more words in the corpus."""
        known = ([self._ids[word] for word in topic if word in self._ids] for topic in topics)
        scores = [self._score(np.array(ids)) for ids in known if len(ids) > 1]
        means = np.mean(scores, axis=0).tolist() if scores else [None] * len(NAMES)
        return dict(zip(NAMES, means, strict=True))

    def _score(self, ids: Int[np.ndarray, " W"]) -> tuple[float, ...]:
        pairs = ~np.eye(len(ids), dtype=bool)
        pmi, npmi = self._association(ids, _SHORT_WINDOW)
        c_v = _similarity_to_sum(self._association(ids, _LONG_WINDOW)[1])
        return pmi[pairs].mean(), npmi[pairs].mean(), c_v, _similarity_to_sum(self._embed(ids))

    def _association(
        self, ids: Int[np.ndarray, " W"], window: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """PMI and NPMI between all pairs, over sliding windows. A short document is one window."""
        counts = np.maximum(self._lengths - window + 1, 1)
        firsts = np.repeat(self._starts - np.cumsum(counts) + counts, counts)
        firsts += np.arange(len(firsts))
        seen = np.zeros((len(ids), len(self._words) + 1), np.int32)
        np.cumsum(self._words == ids[:, None], axis=1, out=seen[:, 1:])
        inside = (seen[:, firsts + window] > seen[:, firsts]).astype(np.float64)
        joint = inside @ inside.T / len(firsts)
        pmi = np.log((joint + _EPSILON) / np.outer(joint.diagonal(), joint.diagonal()))
        return pmi, pmi / -np.log(joint + _EPSILON)

    def _embed(self, ids: Int[np.ndarray, " W"]) -> Float[np.ndarray, "W E"]:
        """A low-rank form of positive PMI, which word2vec approximates (Levy and Goldberg 2014)."""
        association, basis = self._embedding
        return association[ids] @ basis

    @functools.cached_property
    def _embedding(self) -> tuple[sparse.csr_array, Float[np.ndarray, "contexts E"]]:
        shifts = [s for s in range(-_CONTEXT_REACH, _CONTEXT_REACH + 1) if s]
        places = np.flatnonzero(self._words >= 0)
        word = np.tile(self._words[places], len(shifts))
        context = np.concatenate([self._words[places + shift] for shift in shifts])
        kept = (context >= 0) & (context < _CONTEXT_WORDS)
        shape = (len(self._ids), min(len(self._ids), _CONTEXT_WORDS))
        counts = sparse.csr_array((np.ones(kept.sum()), (word[kept], context[kept])), shape).tocoo()
        expected = counts.sum(axis=1)[counts.row] * counts.sum(axis=0)[counts.col] / counts.sum()
        counts.data = np.maximum(np.log(counts.data / expected), 0)
        association = counts.tocsr()
        # A few rounds of subspace iteration find the leading right singular vectors.
        basis = np.random.default_rng(0).normal(size=(shape[1], _EMBEDDING_WIDTH))
        for _ in range(4):
            basis = np.linalg.qr(association.T @ (association @ basis))[0]
        return association, basis


def _similarity_to_sum(vectors: Float[np.ndarray, "W E"]) -> float:
    total = vectors.sum(axis=0)
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(total)
    return float(np.mean(vectors @ total / np.maximum(lengths, _EPSILON)))
