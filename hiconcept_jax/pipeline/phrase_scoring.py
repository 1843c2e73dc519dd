"""One cell of a comparison for a word method: how faithful its explanations of test texts are."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hiconcept_jax.attribution.phrases import faithfulness
from hiconcept_jax.attribution.phrases.masking import MaskedText
from hiconcept_jax.attribution.phrases.methods import attribute, require_applicable
from hiconcept_jax.core.errors import require
from hiconcept_jax.pipeline.reading import read_part
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.text.edits import first_words

_PERCENTS = (5, 10, 20, 30, 40, 50)
_HEADLINE = _PERCENTS.index(20)


def score_phrases(subject: Subject, settings: Settings) -> dict[str, Any]:
    options, rng = settings.phrases, np.random.default_rng(settings.seed)
    require_applicable(options.method, subject.classifier)
    calls, falls, odds, cohesions = [], [], [], []
    for text in itertools.islice(_texts(subject, options.max_words), options.texts):
        found = attribute(options.method, text, options, int(rng.integers(2**31)))
        calls.append(text.calls)
        falls.append(faithfulness.aopc(text, found.scores, _PERCENTS))
        odds.append(faithfulness.log_odds(text, found.scores, _PERCENTS))
        if found.spans:
            cohesions.append(faithfulness.cohesion(text, found.spans, rng))
    require(calls, "No test text holds a word. Check data.text_column.")
    metrics: dict[str, Any] = {"texts": len(calls), "model_calls": float(np.mean(calls))}
    for name, curves in (("aopc", np.array(falls)), ("log_odds", np.array(odds))):
        metrics |= _mean_and_error(name, curves[:, _HEADLINE])
        metrics |= {f"{name}_curve": curves.mean(axis=0).tolist(), f"{name}_curve_at": _PERCENTS}
    return metrics | (_mean_and_error("cohesion", np.array(cohesions)) if cohesions else {})


def _texts(subject: Subject, max_words: int) -> Iterator[MaskedText]:
    """Cut to what is read, since a deletion would otherwise pull in unread words."""
    for whole in subject.texts("test"):
        inputs = subject.classifier.prepare([whole])
        read = read_part(whole, inputs.offsets(0)).text if inputs.truncated[0] else whole
        text = MaskedText(subject.classifier, first_words(read, max_words) if max_words else read)
        if text.words:
            yield text


def _mean_and_error(name: str, values: np.ndarray) -> dict[str, float]:
    error = values.std() / max(len(values) - 1, 1) ** 0.5
    return {name: float(values.mean()), f"{name}_standard_error": float(error)}
