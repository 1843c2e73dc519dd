"""The table of word and phrase methods."""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from hiconcept_jax.attribution.phrases import decomposition, gradients, perturbation
from hiconcept_jax.attribution.phrases.acd import acd
from hiconcept_jax.attribution.phrases.game import Attribution
from hiconcept_jax.attribution.phrases.hedge import hedge
from hiconcept_jax.attribution.phrases.masking import MaskedText
from hiconcept_jax.attribution.phrases.partition import partition_shap
from hiconcept_jax.attribution.phrases.settings import PhraseSettings
from hiconcept_jax.attribution.stacks import network_of
from hiconcept_jax.core.errors import UserError, require_choice
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.lstm import LSTM

Run = Callable[[MaskedText, PhraseSettings, int], Attribution | perturbation.Scores]


class NotApplicable(UserError):
    """The method is known, but cannot explain this classifier."""


class Method(NamedTuple):
    run: Run  # Takes the text, the settings and a seed.
    networks: Collection[type] = ()  # Those that it can look into. Empty: it only hides words.
    is_hierarchy: bool = False


def _exact(method: Callable[..., perturbation.Scores]) -> Method:
    return Method(lambda text, settings, seed: method(text, text.count))


def _sampled(method: Callable[..., perturbation.Scores]) -> Method:
    return Method(lambda text, settings, seed: method(text, text.count, settings.samples, seed))


def _hedge(text: MaskedText, settings: PhraseSettings, seed: int) -> Attribution:
    return hedge(text, text.count, text.sentence_starts(), settings.max_calls)


def _acd(text: MaskedText, settings: PhraseSettings, seed: int) -> Attribution:
    return acd(functools.partial(decomposition.phrase_scores, text), text.count)


def _partition(text: MaskedText, settings: PhraseSettings, seed: int) -> perturbation.Scores:
    return partition_shap(text, [word.text for word in text.words], settings.samples)


METHODS = {
    "hedge": Method(_hedge, is_hierarchy=True),
    "cd": Method(lambda text, *_: decomposition.cd(text), [LSTM]),
    "acd": Method(_acd, [LSTM], is_hierarchy=True),
    "leave_one_out": _exact(perturbation.leave_one_out),
    "gradient": Method(lambda text, *_: gradients.gradient(text), gradients.POOL_CHANGED),
    "integrated_gradients": Method(
        lambda text, settings, _: gradients.integrated_gradients(text, settings.steps),
        gradients.POOL_CHANGED,
    ),
    "cell_decomposition": Method(lambda text, *_: decomposition.cell_decomposition(text), [LSTM]),
    "attention": Method(lambda text, *_: gradients.attention(text), gradients.ATTENDING),
    "lime": _sampled(perturbation.lime),
    "kernel_shap": _sampled(perturbation.kernel_shap),
    "sample_shapley": _sampled(perturbation.sample_shapley),
    "l_shapley": _exact(perturbation.l_shapley),
    "c_shapley": _exact(perturbation.c_shapley),
    "partition_shap": Method(_partition),
}


def applicable(classifier: Classifier, to_concept: bool = False) -> list[str]:
    kind = None if to_concept else type(network_of(classifier))
    return [
        name for name, method in METHODS.items() if not method.networks or kind in method.networks
    ]


def require_applicable(name: str, classifier: Classifier, to_concept: bool = False) -> None:
    require_choice("method", name, METHODS)
    if name not in (others := applicable(classifier, to_concept)):
        kinds = ", ".join(kind.__name__ for kind in METHODS[name].networks)
        reason = "a concept" if to_concept else f"this classifier, only these networks: {kinds}"
        raise NotApplicable(f"{name} cannot explain {reason}. Choose from: {', '.join(others)}.")


def attribute(name: str, text: MaskedText, settings: PhraseSettings, seed: int) -> Attribution:
    require_applicable(name, text.classifier, text.concept is not None)
    found = METHODS[name].run(text, settings, seed) if text.count else np.zeros(0)
    return found if isinstance(found, Attribution) else Attribution(found)
