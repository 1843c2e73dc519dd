"""The one way to load a classifier: in Flax where its family is ported, and else in PyTorch."""

from pathlib import Path

from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.families.table import FAMILIES
from hiconcept_jax.models.loading.model_files import ModelFiles, Unported
from hiconcept_jax.models.ported import LinearClassifier, PromptedClassifier
from hiconcept_jax.models.pytorch.adapter import AdaptedClassifier
from hiconcept_jax.models.scratch.classifier import MODEL_TYPE, ScratchClassifier
from hiconcept_jax.models.settings import ModelSettings


def load_classifier(settings: ModelSettings, cache_dir: Path) -> Classifier:
    """Checks the config and the weights' names and shapes. The model's body loads on first use."""
    files = ModelFiles(settings.name)
    try:
        return _in_flax(files, settings, cache_dir)
    except Unported as reason:
        return AdaptedClassifier(files, settings, cache_dir, str(reason))


def _in_flax(files: ModelFiles, settings: ModelSettings, cache_dir: Path) -> Classifier:
    if files.adapter_base:
        raise Unported(f"{files.name} is a PEFT adapter.")
    if files.config.get("auto_map"):
        raise Unported(f"{files.name} has an architecture of its own.")
    model_type = files.config.get("model_type", "")
    if model_type == MODEL_TYPE:
        return ScratchClassifier(files, settings, cache_dir)
    if model_type not in FAMILIES:
        raise Unported(f"{files.name} has the model_type {model_type!r}, which has no Flax port.")
    family, architectures = FAMILIES[model_type], files.config.get("architectures") or []
    if family.generates and not any(a.endswith("ForSequenceClassification") for a in architectures):
        return PromptedClassifier(family, files, settings, cache_dir)
    if not family.classifies:
        raise Unported(f"{files.name} is a {architectures[0]}, which has no Flax port here.")
    return LinearClassifier(family, files, settings, cache_dir)
