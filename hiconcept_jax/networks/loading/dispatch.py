"""The one way to load a classifier: in Flax where its family is ported, and else in PyTorch."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.classifier import PROBE_TEXTS, Classifier, checked_names
from hiconcept_jax.models.functions import FunctionClassifier, SetFitClassifier
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.config import has_classification_head
from hiconcept_jax.networks.loading.live import LiveModel, ModelSource
from hiconcept_jax.networks.loading.model_files import ModelFiles, Unported
from hiconcept_jax.networks.ported import DecoderClassifier, LinearClassifier, PromptedClassifier
from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier, LiveTorchClassifier
from hiconcept_jax.networks.scratch.classifier import MODEL_TYPE, ScratchClassifier


@dataclasses.dataclass(frozen=True)
class GivenModel:
    """A model as a caller in Python gives it, with what it may lack."""

    model: Any
    tokenizer: Any = None
    class_names: Sequence[object] | None = None
    output: str | None = None

    @property
    def title(self) -> str:
        if LiveModel.accepts(self.model):
            return LiveModel(self.model, self.tokenizer).name
        return getattr(self.model, "__name__", type(self.model).__name__)


def load_classifier(settings: ModelSettings, cache_dir: Path | None) -> Classifier:
    """Checks the config and the weights' names and shapes. The model's body loads on first use."""
    files = ModelFiles(settings.name, settings.revision, settings.trust_remote_code)
    try:
        try:
            classifier = _in_flax(files, settings, cache_dir)
        except Unported as reason:
            classifier = AdaptedClassifier(files, settings, cache_dir, str(reason))
    except UserError:
        # Only a refused model is searched for SetFit's files, since that may ask the Hub.
        require(
            has_classification_head(files.config) or not files.is_setfit,
            f"{files.name} is a SetFit model, whose head is a pickle, and no pickle is loaded "
            "here. In Python, pass the object: "
            "hc.run_concepts(SetFitModel.from_pretrained(NAME), data).",
        )
        raise
    classifier.commit = files.commit
    return classifier


def wrap_classifier(given: GivenModel, settings: ModelSettings) -> Classifier:
    """Returns a model in memory as a `Classifier`. It writes nothing, and changes nothing."""
    model, names = given.model, given.class_names
    if LiveModel.accepts(model):
        require(given.output is None, "output= is for a function. A model's config tells its own.")
        classifier = _live(LiveModel(model, given.tokenizer), settings)
        if names is not None:
            classifier.class_names = checked_names(names, len(classifier.class_names))
        return classifier
    if hasattr(model, "model_body") and hasattr(model, "model_head"):
        return _batched(SetFitClassifier(model, names), settings)
    predict = getattr(model, "predict_proba", model)
    require(
        callable(predict) or not hasattr(model, "decision_function"),
        f"This {type(model).__name__} has no predict_proba. Pass its decision_function with "
        "output='regression' if it has two classes, or calibrate it with CalibratedClassifierCV.",
    )
    require(
        callable(predict) and not isinstance(model, type) and not hasattr(model, "state_dict"),
        f"A {type(model).__name__} is no model that can be explained. Pass a Hub id, a folder, a "
        "transformers model with tokenizer=, a pipeline, a SetFit model, or a function from a list "
        "of texts to their probabilities.",
    )
    owner = getattr(predict, "__self__", None)
    names = getattr(owner, "classes_", None) if names is None else names
    return _batched(FunctionClassifier(predict, names, given.output), settings)


def _batched(classifier: Classifier, settings: ModelSettings) -> Classifier:
    classifier.batch_tokens = settings.batch_tokens
    return classifier


def _live(live: LiveModel, settings: ModelSettings) -> Classifier:
    """Copies a ported family into Flax, if that gives what the model itself gives."""
    family = FAMILIES.get(live.config.get("model_type", ""))
    generates = family and family.generates and not has_classification_head(live.config)
    if live.is_stock and (settings.prompt or generates):
        return _in_flax(live, settings, None)
    in_torch = LiveTorchClassifier(live, settings)
    # On an accelerator it stays where it is: JAX may have none.
    if not (live.is_stock and live.module.device.type == "cpu"):
        return in_torch
    try:
        in_flax = _in_flax(live, settings, None)
        in_flax.phi(LAST_LAYER)  # This loads the weights, which may not fit a second time.
    except UserError:
        return in_torch
    theirs, ours = (activations_of(c, LAST_LAYER, PROBE_TEXTS) for c in (in_torch, in_flax))
    # Hooks or patches of the user's own would be lost in the copy.
    gap = (
        np.abs(theirs.take(np.arange(2)).values - ours.take(np.arange(2)).values)
        if theirs.width == ours.width
        else np.inf
    )
    gap = max(np.max(gap), np.abs(theirs.probabilities - ours.probabilities).max())
    return in_flax if gap <= (1e-4 if settings.dtype == "float32" else 5e-2) else in_torch


def _in_flax(files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> Classifier:
    if isinstance(files, ModelFiles) and files.adapter_base:
        raise Unported(f"{files.name} is a PEFT adapter.")
    if files.config.get("auto_map"):
        raise Unported(f"{files.name} has an architecture of its own.")
    model_type = files.config.get("model_type", "")
    if model_type == MODEL_TYPE and isinstance(files, ModelFiles):
        return ScratchClassifier(files, settings, cache_dir)
    if model_type not in FAMILIES:
        raise Unported(f"{files.name} has the model_type {model_type!r}, which has no Flax port.")
    family = FAMILIES[model_type]
    if family.generates and not has_classification_head(files.config):
        return PromptedClassifier(family, files, settings, cache_dir)
    if not family.classifies:
        raise Unported(f"{files.name} has a classification head, which has no Flax port here.")
    if not family.causal:
        return LinearClassifier(family, files, settings, cache_dir)
    try:
        return DecoderClassifier(family, files, settings, cache_dir)
    except UserError as error:  # PyTorch has always run these, whatever their config asks for.
        raise Unported(str(error)) from error
