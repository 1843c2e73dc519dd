import itertools
import math

import numpy as np
import pytest

from hiconcept_jax.explain.fitted.coherence import Corpus


def test_values_worked_out_on_paper():
    scores = Corpus([text.split() for text in ("a b", "a b c", "a c", "d")]).coherence(
        [list("abc")]
    )
    expected = (0.191788, 0.276692, 0.812280)
    assert (scores["c_uci"], scores["c_npmi"], scores["c_v"]) == pytest.approx(expected, abs=1e-6)


def test_sliding_windows_match_brute_force():
    rng = np.random.default_rng(0)
    documents = [list(rng.choice(list("abcdefghijkl"), size)) for size in (3, 10, 11, 40, 150)]
    windows = [set(d[i : i + 10]) for d in documents for i in range(max(1, len(d) - 9))]

    def share(*words):
        return np.mean([window.issuperset(words) for window in windows])

    pmi = [math.log(share(a, b) / share(a) / share(b)) for a, b in itertools.combinations("abc", 2)]
    assert Corpus(documents).coherence([list("abc")])["c_uci"] == pytest.approx(np.mean(pmi))


def test_words_of_one_topic_have_more_similar_embeddings():
    rng = np.random.default_rng(0)
    corpus = Corpus([list(rng.choice(list(topic), 8)) for topic in ["abcde", "vwxyz"] * 50])
    within, across = (corpus.coherence([list(t)])["embedding_similarity"] for t in ("abcd", "abyz"))
    assert within > across + 0.1
    assert corpus.coherence([["a", "unseen"]])["c_v"] is None
