"""The one way to load a classifier: in Flax where its family is ported, and else in PyTorch."""

import dataclasses
from pathlib import Path

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.models.zero_shot import ZeroShotClassifier
from hiconcept_jax.networks.chat import ChatClassifier
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.loading.config import has_classification_head
from hiconcept_jax.networks.loading.live import LiveModel, ModelSource
from hiconcept_jax.networks.loading.model_files import ModelFiles, Unported
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.ported import DecoderClassifier, LinearClassifier, PromptedClassifier
from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier, LiveTorchClassifier
from hiconcept_jax.networks.pytorch.chat import TorchChatClassifier
from hiconcept_jax.networks.scratch.classifier import MODEL_TYPE, ScratchClassifier


def load_classifier(settings: ModelSettings, cache_dir: Path | None) -> Network:
    """Checks the config and the weights' names and shapes. The model's body loads on first use."""
    files = ModelFiles(settings.name, settings.revision, settings.trust_remote_code)
    try:
        try:
            classifier = in_flax(files, settings, cache_dir)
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
    classifier.use_threshold(settings.threshold)
    return classifier


def load_asked(settings: ModelSettings, cache_dir: Path | None) -> Classifier:
    """Loads a model that is given its classes by `model.labels`."""
    files = ModelFiles(settings.name, settings.revision, settings.trust_remote_code)
    classifier = given_labels(files, settings, cache_dir)
    classifier.commit = files.commit
    return classifier


def given_labels(files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> Classifier:
    """Opens an NLI model for zero-shot classification, and any other as a chat model."""
    live = isinstance(files, LiveModel)
    if has_classification_head(files.config):
        require(
            not settings.instruction, f"{files.name} reads model.hypothesis, and no instruction."
        )
        plain = dataclasses.replace(
            settings, labels=(), class_names=(), label_bias=(), threshold=-1.0, output=""
        )
        inference = (
            LiveTorchClassifier(files, plain)
            if isinstance(files, LiveModel)
            else load_classifier(plain, cache_dir)
        )
        return ZeroShotClassifier(inference, settings)
    require(not settings.hypothesis, f"{files.name} reads model.instruction, and no hypothesis.")
    require(
        settings.output in ("", "softmax"), "A chat model gives one label. Leave model.output out."
    )
    family = FAMILIES.get(files.config.get("model_type", ""))
    stays = live and not (files.is_stock and files.module.device.type == "cpu")  # type: ignore[union-attr]
    try:
        if stays or files.config.get("auto_map") or not (family and family.generates):
            raise Unported(f"{files.name} has no Flax port.")
        chat = ChatClassifier(files, settings, cache_dir)
    except UserError as reason:  # PyTorch runs it, or says again what is wrong with it.
        return TorchChatClassifier(files, settings, cache_dir, str(reason))
    chat.use_threshold(settings.threshold)
    return chat


def in_flax(files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> Network:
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
        return PromptedClassifier(files, settings, cache_dir)
    if not family.classifies:
        raise Unported(f"{files.name} has a classification head, which has no Flax port here.")
    if not family.causal:
        return LinearClassifier(files, settings, cache_dir)
    try:
        return DecoderClassifier(files, settings, cache_dir)
    except UserError as error:  # PyTorch has always run these, whatever their config asks for.
        raise Unported(str(error)) from error
