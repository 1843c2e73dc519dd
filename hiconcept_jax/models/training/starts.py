"""Where `finetune` starts: a classifier, a pretrained body, or random weights."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.body import FlaxClassifier
from hiconcept_jax.models.families.table import FAMILIES
from hiconcept_jax.models.loading.dispatch import load_classifier
from hiconcept_jax.models.loading.model_files import ModelFiles
from hiconcept_jax.models.scratch.classifier import (
    ARCHITECTURES,
    MODEL_TYPE,
    VOCABULARY,
    ScratchLayout,
)
from hiconcept_jax.models.settings import LAST_LAYER, FinetuneSettings, ModelSettings
from hiconcept_jax.models.tokenizing.word_vocabulary import WordTokenizer, build_vocabulary
from hiconcept_jax.models.training.encoders import NewHead, encoder_trainee
from hiconcept_jax.models.training.trainee import Start, Trainee, exported_files


def open_start(model: ModelSettings, settings: FinetuneSettings, cache_dir: Path) -> Start:
    name = model.name or settings.base
    require(
        name or settings.architecture,
        "Set finetune.base to a pretrained model, finetune.architecture to one of "
        f"{', '.join(ARCHITECTURES)}, or model.name to a classifier to train further.",
    )
    output = Output.MULTI_LABEL if settings.multi_label else Output.SOFTMAX
    if not name:
        return RandomWeights(settings, output, model.max_length)
    files = ModelFiles(name)
    model_type = files.config.get("model_type", "")
    trainable = [*(name for name, family in FAMILIES.items() if family.trainable), MODEL_TYPE]
    require(
        model_type in trainable,
        f"{name} has the model_type {model_type!r}, which finetune can't train. Give one of "
        f"{', '.join(trainable)}, or fine-tune it with transformers and set model.name.",
    )
    if not model.name and model_type in FAMILIES and FAMILIES[model_type].classifies:
        return NewHead(FAMILIES[model_type], files, output, model.max_length, cache_dir)
    whole = dataclasses.replace(model, name=name, layer=LAST_LAYER, dtype="float32")
    return TrainedBefore(files, whole, cache_dir)


class RandomWeights:
    class_names: tuple[str, ...] = ()

    def __init__(self, settings: FinetuneSettings, output: Output, max_length: int) -> None:
        require_choice("finetune.architecture", settings.architecture, ARCHITECTURES)
        self.output, self.fingerprint = output, f"random weights, {max_length} tokens"
        self._settings, self._max_length = settings, max_length

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee:
        name, sizes = self._settings.architecture, self._settings.sizes
        if read := ARCHITECTURES[name].read:
            inputs, word_count, files = read(texts, sizes), 0, {}
        else:
            vocabulary = build_vocabulary(texts, sizes.vocabulary)
            tokenizer = WordTokenizer(vocabulary, self._max_length)
            inputs, word_count = tokenizer(texts), tokenizer.backend.get_vocab_size()
            files = {VOCABULARY: vocabulary.encode()}
        layout = ScratchLayout(name, sizes, word_count, self._max_length, class_names, self.output)
        export = functools.partial(
            exported_files, layout.network(), config=layout.config(), tokenizer=files
        )
        return Trainee(jax.jit(layout.random)(key), inputs, export)


class TrainedBefore:
    """A model that classifies already, by a head or by a prompt. Its classes stay."""

    def __init__(self, files: ModelFiles, settings: ModelSettings, cache_dir: Path) -> None:
        self._files = files
        self._classifier = classifier = load_classifier(settings, cache_dir)
        require(
            isinstance(classifier, FlaxClassifier),
            f"{files.name} runs only through PyTorch, so finetune can't train it. Save it with "
            "save_pretrained, which writes safetensors, and give that folder.",
        )
        self.class_names, self.output = classifier.class_names, classifier.output
        self.fingerprint = classifier.fingerprint

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee:
        files = self._files
        classifier: Any = self._classifier
        inputs, (layout, network) = classifier.prepare(texts), classifier.trainable()
        if classifier.can(Ability.ENCODER_BLOCKS):
            return encoder_trainee(files, files.config, layout, network, inputs)
        paths = files.tokenizer if classifier.can(Ability.WORDS) else []
        tokenizer = {path.name: path.read_bytes() for path in paths}
        export = functools.partial(exported_files, layout, config=files.config, tokenizer=tokenizer)
        return Trainee(network, inputs, export)
