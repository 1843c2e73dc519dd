"""AOPC, log-odds and cohesion of one text's explanation, as Chen, Zheng and Ji (2020) use them."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from msgspec import UNSET, UnsetType

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.phrases.game import Span
from hiconcept_jax.explain.phrases.masking import MaskedText
from hiconcept_jax.explain.phrases.methods import NotApplicable, attribute, require_applicable
from hiconcept_jax.explain.phrases.perturbation import Scores
from hiconcept_jax.explain.queries import classify_texts
from hiconcept_jax.explain.settings import PhraseSettings
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.text.edits import first_words, replace_words
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

_SCATTERINGS = 100
_TINY = 1e-30  # A float32 probability can be exactly zero.


_PERCENTS = (5, 10, 20, 30, 40, 50)
_HEADLINE = _PERCENTS.index(20)


@dataclasses.dataclass(frozen=True)
class PhraseScores:
    """One method's means over texts. Only a hierarchy has a cohesion."""

    texts: int
    model_calls: float
    aopc: float
    aopc_standard_error: float
    aopc_curve: list[float]
    aopc_curve_at: tuple[int, ...]  # In percent of the words.
    log_odds: float
    log_odds_standard_error: float
    log_odds_curve: list[float]
    log_odds_curve_at: tuple[int, ...]
    cohesion: float | UnsetType = UNSET
    cohesion_standard_error: float | UnsetType = UNSET


def score_phrases(
    classifier: Classifier, texts: Iterable[str], options: PhraseSettings, seed: int
) -> PhraseScores:
    """Explains the first `options.texts` texts with `options.method`, and scores the result."""
    require_applicable(options.method, classifier)
    if classifier.output is Output.REGRESSION:
        raise NotApplicable(
            "AOPC and log-odds measure a fall in probability, and this model is a regression, "
            "which predicts a value. Its texts can still be explained with `explain`."
        )
    rng, calls, falls, odds, cohesions = np.random.default_rng(seed), [], [], [], []
    for text in itertools.islice(_as_read(classifier, texts, options.max_words), options.texts):
        found = attribute(options.method, text, options, int(rng.integers(2**31)))
        calls.append(text.calls)
        falls.append(aopc(text, found.scores, _PERCENTS))
        odds.append(log_odds(text, found.scores, _PERCENTS))
        if found.spans:
            cohesions.append(cohesion(text, found.spans, rng))
    require(calls, "No test text holds a word. Check data.text_column.")
    figures: list[Any] = []
    for curves in map(np.array, (falls, odds)):
        figures += [*_mean_and_error(curves[:, _HEADLINE]), curves.mean(axis=0).tolist(), _PERCENTS]
    figures += _mean_and_error(np.array(cohesions)) if cohesions else ()
    return PhraseScores(len(calls), float(np.mean(calls)), *figures)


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


def _as_read(classifier: Classifier, texts: Iterable[str], max_words: int) -> Iterator[MaskedText]:
    """Cuts each text to what is read, since a deletion would otherwise pull in unread words."""
    for whole in texts:
        [read], _ = classifier.as_read([whole])
        text = MaskedText(classifier, first_words(read, max_words) if max_words else read)
        if text.words:
            yield text


def _mean_and_error(values: Float[np.ndarray, " N"]) -> tuple[float, float]:
    return float(values.mean()), float(values.std() / max(len(values) - 1, 1) ** 0.5)
