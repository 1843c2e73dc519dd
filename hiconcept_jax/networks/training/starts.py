"""Where `finetune` starts: a classifier, a pretrained body, or random weights."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER, FinetuneSettings, ModelSettings
from hiconcept_jax.networks.body import FlaxClassifier
from hiconcept_jax.networks.families.bert import EncoderNetwork, Pooler
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.loading.config import position_limit, refuse_unimplemented
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.loading.model_files import CONFIG, WEIGHTS, ModelFiles
from hiconcept_jax.networks.loading.weights import named_weights
from hiconcept_jax.networks.network import Inputs
from hiconcept_jax.networks.ported import require_embedded
from hiconcept_jax.networks.scratch.classifier import (
    ARCHITECTURES,
    MODEL_TYPE,
    VOCABULARY,
    ScratchLayout,
)
from hiconcept_jax.networks.scratch.toy_cnn import Scenes
from hiconcept_jax.networks.tokenizing.python_tokenizer import open_tokenizer
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts
from hiconcept_jax.networks.tokenizing.word_vocabulary import build_vocabulary, word_tokenizer


@dataclasses.dataclass(frozen=True)
class Trainee:
    network: Any  # Called as `network(batch, dropout)`. Every array in it is trained.
    inputs: Inputs
    export: Callable[[Any], dict[str, bytes]]  # From the trained network to `exported_files`.


class Start(Protocol):
    """Where training starts. Opening one is cheap."""

    class_names: tuple[str, ...]  # Empty where the head is new, and the data names the classes.
    output: Output
    fingerprint: str

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee: ...


def exported_files(
    layout: Any, network: Any, config: Mapping[str, Any], tokenizer: Mapping[str, bytes]
) -> dict[str, bytes]:
    """In the order of writing. A folder is no model until it has a config, so that comes last."""
    weights = safetensors.numpy.save(named_weights(layout, network), metadata={"format": "pt"})
    # transformers loads weights in the type that the config states.
    config = {**config, **{key: "float32" for key in ("dtype", "torch_dtype") if key in config}}
    return {**tokenizer, WEIGHTS: weights, CONFIG: json.dumps(config, indent=2).encode()}


_OLD_HEADS = r"|^(classifier|pooler|qa_outputs)\."


class NewHead:
    """A pretrained body. Any classification layer that it has is replaced."""

    class_names: tuple[str, ...] = ()

    def __init__(
        self, files: ModelFiles, output: Output, max_length: int, cache_dir: Path | None
    ) -> None:
        refuse_unimplemented(files.name, files.config)
        self.output = output
        max_length = max_length or min(files.token_limit, position_limit(files.config))
        self._files, self._max_length, self._cache_dir = files, max_length, cache_dir
        family = FAMILIES[files.config["model_type"]]
        self._layout: Any = family(files.config, files.checkpoint, "float32")
        self.fingerprint = files.fingerprint(cache_dir, files.config, max_length)

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee:
        files, layout = self._files, self._layout
        max_length = min(self._max_length, layout.max_length)
        inputs = open_tokenizer(files, max_length, self._cache_dir)(texts)
        require_embedded(files.name, inputs.ids, layout.vocabulary_size)
        kind = "multi" if self.output is Output.MULTI_LABEL else "single"
        config = {name: value for name, value in files.config.items() if "num_labels" not in name}
        config |= {
            "architectures": [f"{layout.class_prefix}ForSequenceClassification"],
            "problem_type": f"{kind}_label_classification",
            "id2label": dict(enumerate(class_names)),
            "label2id": {name: index for index, name in enumerate(class_names)},
        }
        stored = layout.trainable(layout.classifier(len(class_names)))
        return encoder_trainee(files, config, stored, self._with_new_head(stored, key), inputs)

    def _with_new_head(self, layout: EncoderNetwork, key: PRNGKeyArray) -> EncoderNetwork:
        checkpoint, stored = self._files.checkpoint, self._layout.as_saved(layout)
        has_pooler = stored.pooler.dense.weight.name in checkpoint
        pretrained = (stored.embeddings, stored.blocks, stored.pooler if has_pooler else None)
        checkpoint.check(pretrained, self._layout.unused_weights + _OLD_HEADS)
        embeddings, blocks, pooler = checkpoint.load(pretrained)
        for_pooler, for_classifier = jax.random.split(key)
        logit_count, width = layout.classifier.weight.shape
        if pooler is None:
            pooler = Pooler(Affine.random(for_pooler, width, width), layout.pooler.activation)
        classifier = Affine.random(for_classifier, width, logit_count)
        return EncoderNetwork(embeddings, blocks, pooler, classifier)


def encoder_trainee(
    files: ModelFiles,
    config: dict[str, Any],
    layout: EncoderNetwork,
    network: EncoderNetwork,
    inputs: TokenizedTexts,
) -> Trainee:
    """Trains only the embeddings of tokens that occur.

    Adam would leave the others exactly as they are, but updating the whole table can cost more
    than the rest of a step.
    """
    table = network.embeddings.words
    # Ids up to the pad token's keep their values, since RoBERTa numbers positions by them.
    unmoved = np.arange(max(inputs.pad_id, network.embeddings.pad_position or 0) + 1)
    used = np.unique(np.concatenate([unmoved, *inputs.ids]))
    renumbered = [np.searchsorted(used, row).astype(np.int32) for row in inputs.ids]

    def export(trained: EncoderNetwork) -> dict[str, bytes]:
        whole = _with_words(trained, table.at[used].set(trained.embeddings.words))
        return exported_files(layout, whole, config, files.companions())

    compact = _with_words(network, table[used])
    return Trainee(compact, dataclasses.replace(inputs, ids=renumbered), export)


def _with_words(network: EncoderNetwork, words: Float[Array, "V D"]) -> EncoderNetwork:
    embeddings = dataclasses.replace(network.embeddings, words=words)
    return dataclasses.replace(network, embeddings=embeddings)


_NEW_NETWORKS_LIMIT = 256  # In tokens. A network from scratch has no limit until it is given one.
_TRAINABLE = [*(name for name, family in FAMILIES.items() if family.trains), MODEL_TYPE]


def trains_in_flax(files: ModelFiles) -> bool:
    return files.config.get("model_type") in _TRAINABLE


def open_start(model: ModelSettings, settings: FinetuneSettings, cache_dir: Path | None) -> Start:
    name = model.name or settings.base
    require(
        name or settings.architecture,
        "Set finetune.base to a pretrained model, finetune.architecture to one of "
        f"{', '.join(ARCHITECTURES)}, or model.name to a classifier to train further.",
    )
    output = Output.MULTI_LABEL if settings.multi_label else Output.SOFTMAX
    if not name:
        return RandomWeights(settings, output, model.max_length or _NEW_NETWORKS_LIMIT)
    files = ModelFiles(name, model.revision, model.trust_remote_code)
    model_type = files.config.get("model_type", "")
    require(
        not model.label_bias,
        "Fine-tuning calibrates the label words itself. Leave model.label_bias empty.",
    )
    require(
        trains_in_flax(files),
        f"{name} has the model_type {model_type!r}, which finetune can't train. Give one of "
        f"{', '.join(_TRAINABLE)}, or fine-tune it with transformers and set model.name.",
    )
    if not model.name and model_type in FAMILIES and FAMILIES[model_type].classifies:
        return NewHead(files, output, model.max_length, cache_dir)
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
        inputs: Inputs
        if Ability.PICTURES in ARCHITECTURES[name].abilities:
            inputs, word_count, files = Scenes.read(texts, sizes), 0, {}
        else:
            vocabulary = build_vocabulary(texts, sizes.vocabulary)
            tokenizer = word_tokenizer(vocabulary, self._max_length)
            inputs, word_count = tokenizer(texts), tokenizer.backend.get_vocab_size()
            files = {VOCABULARY: vocabulary.encode()}
        layout = ScratchLayout(name, sizes, word_count, self._max_length, class_names, self.output)
        export = functools.partial(
            exported_files, layout.network(), config=layout.config(), tokenizer=files
        )
        return Trainee(quick_jit(layout.random)(key), inputs, export)


class TrainedBefore:
    """A model that classifies already, by a head or by a prompt. Its classes stay."""

    def __init__(self, files: ModelFiles, settings: ModelSettings, cache_dir: Path | None) -> None:
        require(
            not settings.labels, "finetune takes its classes from the data. Leave --labels out."
        )
        self._files = files
        self._classifier = classifier = load_classifier(settings, cache_dir)
        require(
            isinstance(classifier, FlaxClassifier),
            f"{files.name} runs only through PyTorch, so finetune can't train it. Save it with "
            "save_pretrained, which writes safetensors, and give that folder.",
        )
        require(
            classifier.output is not Output.REGRESSION,
            f"{files.name} is a regression model, and finetune trains classes.",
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
        tokenizer = files.companions() if classifier.can(Ability.WORDS) else {}
        export = functools.partial(exported_files, layout, config=files.config, tokenizer=tokenizer)
        return Trainee(network, inputs, export)
