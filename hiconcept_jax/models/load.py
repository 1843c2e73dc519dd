"""Opens a classifier by Hub id or folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from hiconcept_jax.models.adapter import AdaptedClassifier
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.encoder_classifier import EncoderClassifier
from hiconcept_jax.models.encoder_families import BERT, DISTILBERT, ROBERTA
from hiconcept_jax.models.files import ModelFiles
from hiconcept_jax.models.llama_classifier import LlamaClassifier
from hiconcept_jax.models.scratch_classifier import MODEL_TYPE, ScratchClassifier
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.models.t5_classifier import T5Classifier
from hiconcept_jax.models.unported import Unported

# By the model_type in config.json.
FAMILIES: dict[str, Callable[[ModelFiles, ModelSettings, Path], Classifier]] = {
    "bert": partial(EncoderClassifier, BERT),
    "distilbert": partial(EncoderClassifier, DISTILBERT),
    "llama": LlamaClassifier,
    "mistral": LlamaClassifier,
    "qwen2": LlamaClassifier,
    "roberta": partial(EncoderClassifier, ROBERTA),
    "t5": T5Classifier,
    "xlm-roberta": partial(EncoderClassifier, ROBERTA),
    MODEL_TYPE: ScratchClassifier,
}


def load_classifier(settings: ModelSettings, cache_dir: Path) -> Classifier:
    """Checks the config and the weights' names and shapes. The model's body loads on first use."""
    files = ModelFiles(settings.name)
    try:
        return _port(files)(files, settings, cache_dir)
    except Unported as reason:
        return AdaptedClassifier(files, settings, cache_dir, str(reason))


def _port(files: ModelFiles) -> Callable[[ModelFiles, ModelSettings, Path], Classifier]:
    if files.adapter_base:
        raise Unported(f"{files.name} is a PEFT adapter.")
    if files.config.get("auto_map"):
        raise Unported(f"{files.name} has an architecture of its own.")
    model_type = files.config.get("model_type", "")
    if model_type not in FAMILIES:
        raise Unported(f"{files.name} has the model_type {model_type!r}, which has no Flax port.")
    return FAMILIES[model_type]
