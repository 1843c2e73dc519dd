"""AOPC, log-odds and cohesion of one text's explanation, as Chen, Zheng and Ji (2020) use them."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.attribution.phrases.game import Span
from hiconcept_jax.attribution.phrases.masking import MaskedText
from hiconcept_jax.attribution.phrases.perturbation import Scores
from hiconcept_jax.attribution.queries import classify_texts
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

_SCATTERINGS = 100
_TINY = 1e-30  # A float32 probability can be exactly zero.


def aopc(text: MaskedText, scores: Scores, percents: Sequence[int]) -> Float[np.ndarray, " k"]:
    """How far the predicted probability falls when the top words are deleted."""
    tops = _top(scores, percents)
    edits = [replace_words(text.text, [text.words[i] for i in np.flatnonzero(top)]) for top in tops]
    after = classify_texts(text.classifier, edits)[:, text.target]
    return text.probabilities[text.target] - after


def log_odds(text: MaskedText, scores: Scores, percents: Sequence[int]) -> Float[np.ndarray, " k"]:
    """The logarithm of the share of that probability that is left when they are padded."""
    after = text(~_top(scores, percents))
    own = after[:, text.target if after.shape[1] > 1 else 0]
    return np.log(np.maximum(own, _TINY) / text.probabilities[text.target])


def cohesion(text: MaskedText, spans: Sequence[Span], rng: np.random.Generator) -> float:
    """How far it falls when the words of the strongest span below the root are scattered."""
    start, end, _ = max(spans[1:] or spans, key=lambda span: span.score)
    size, orders = end - start, [np.arange(text.count)]
    for _ in range(_SCATTERINGS):
        keys = np.arange(text.count)
        keys[start:end] = rng.choice(text.count + 2 * size, size, replace=False) - size
        orders.append(np.argsort(keys, kind="stable"))
    between = (text.text[a.end : b.start] for a, b in itertools.pairwise(text.words))
    gaps = ["", *(PAIR_SEPARATOR if PAIR_SEPARATOR in gap else " " for gap in between)]
    texts = ["".join(gaps[n] + text.words[i].text for n, i in enumerate(order)) for order in orders]
    found = classify_texts(text.classifier, texts)[:, text.target]
    return float(found[0] - found[1:].mean())


def _top(scores: Scores, percents: Sequence[int]) -> Bool[np.ndarray, "k W"]:
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    return ranks < -(-len(scores) * np.array(percents)[:, None] // 100)
