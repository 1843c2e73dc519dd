"""The table of word and phrase methods. It imports no JAX, so that settings are checked at once."""

import functools
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hiconcept_jax.base.errors import UserError, require_choice
from hiconcept_jax.explain.phrases import perturbation
from hiconcept_jax.explain.phrases.acd import acd
from hiconcept_jax.explain.phrases.game import Attribution
from hiconcept_jax.explain.phrases.hedge import hedge
from hiconcept_jax.explain.phrases.perturbation import partition_shap
from hiconcept_jax.explain.settings import PhraseSettings
from hiconcept_jax.models.abilities import Ability

if TYPE_CHECKING:
    from hiconcept_jax.explain.phrases.masking import MaskedText
    from hiconcept_jax.models.classifier import Classifier

# It takes the text, the settings and a seed.
Run = Callable[["MaskedText", PhraseSettings, int], Attribution | perturbation.Scores]


class NotApplicable(UserError):
    """The method is known, but cannot explain this classifier."""


class WordMethod(NamedTuple):
    run: Run
    needs: Ability = Ability.WORDS  # A method that needs no more than this only hides words.
    is_hierarchy: bool = False
    calls_per_word: int = 2  # The most that it makes beyond the budgets in its settings.
    of_concepts: bool = True  # False where it explains only the prediction, whatever it needs.


def _late(name: str) -> Callable[..., Any]:
    """Returns the function "module:name" of this folder, which is imported when it is called."""
    return lambda *arguments: pkgutil.resolve_name(f"{__package__}.{name}")(*arguments)


def _inside(name: str, needs: Ability) -> WordMethod:
    return WordMethod(lambda text, settings, seed: _late(name)(text), needs)


def _exact(method: Callable[..., perturbation.Scores], calls_per_word: int) -> WordMethod:
    return WordMethod(lambda text, *_: method(text, text.count), calls_per_word=calls_per_word)


def _sampled(method: Callable[..., perturbation.Scores]) -> WordMethod:
    return WordMethod(lambda text, settings, seed: method(text, text.count, settings.samples, seed))


def _hedge(text: "MaskedText", settings: PhraseSettings, seed: int) -> Attribution:
    return hedge(text, text.count, text.sentence_starts(), settings.max_calls)


def _acd(text: "MaskedText", settings: PhraseSettings, seed: int) -> Attribution:
    return acd(functools.partial(_late("decomposition:phrase_scores"), text), text.count)


def _partition(text: "MaskedText", settings: PhraseSettings, seed: int) -> perturbation.Scores:
    return partition_shap(text, [word.text for word in text.words], settings.samples)


def _relevance(text: "MaskedText", settings: PhraseSettings, seed: int) -> perturbation.Scores:
    from hiconcept_jax.explain.relevance import word_relevance

    [found] = word_relevance(text.classifier, [text.text], most_calls=settings.max_calls)
    text.calls += (
        1 if text.classifier.can(Ability.TOKENS) else min(text.count + 1, settings.max_calls)
    )
    return found.scores[text.read]


PHRASE_METHODS = {
    "relevance": WordMethod(_relevance, of_concepts=False),
    "hedge": WordMethod(_hedge, is_hierarchy=True),
    "cd": _inside("decomposition:cd", Ability.LSTM_GATES),
    "acd": WordMethod(_acd, Ability.LSTM_GATES, is_hierarchy=True),
    "leave_one_out": _exact(perturbation.leave_one_out, 1),
    "gradient": _inside("gradients:gradient", Ability.GRADIENTS),
    "integrated_gradients": WordMethod(
        lambda text, settings, _: _late("gradients:integrated_gradients")(text, settings.steps),
        Ability.GRADIENTS,
    ),
    "cell_decomposition": _inside("decomposition:cell_decomposition", Ability.LSTM_GATES),
    "attention": _inside("gradients:attention", Ability.LAST_ATTENTION),
    "lime": _sampled(perturbation.lime),
    "kernel_shap": _sampled(perturbation.kernel_shap),
    "sample_shapley": _sampled(perturbation.sample_shapley),
    "l_shapley": _exact(perturbation.l_shapley, 32),
    "c_shapley": _exact(perturbation.c_shapley, 18),
    "partition_shap": WordMethod(_partition),
}


def applicable(classifier: "Classifier", to_concept: bool = False) -> list[str]:
    """Names the methods that can explain the classifier, or one of its concepts."""
    offered = {Ability.WORDS} if to_concept else classifier.abilities
    return [
        name
        for name, method in PHRASE_METHODS.items()
        if method.needs in offered and (method.of_concepts or not to_concept)
    ]


def require_applicable(name: str, classifier: "Classifier", to_concept: bool = False) -> None:
    require_choice("method", name, PHRASE_METHODS)
    classifier.require(Ability.WORDS, "A word method")
    if name not in (others := applicable(classifier, to_concept)):
        reason = (
            "a concept" if to_concept else f"this classifier: it needs {PHRASE_METHODS[name].needs}"
        )
        raise NotApplicable(f"{name} cannot explain {reason}. Choose from: {', '.join(others)}.")


def attribute(name: str, text: "MaskedText", settings: PhraseSettings, seed: int) -> Attribution:
    require_applicable(name, text.classifier, text.concept is not None)
    found = PHRASE_METHODS[name].run(text, settings, seed) if text.count else np.zeros(0)
    return found if isinstance(found, Attribution) else Attribution(found)
