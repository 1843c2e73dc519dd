"""Fine-tuning a BERT-like model, with its own head or a new one."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.families.bert import (
    EncoderNetwork,
    Pooler,
)
from hiconcept_jax.models.families.family import Family
from hiconcept_jax.models.loading.config import refuse_unimplemented
from hiconcept_jax.models.loading.model_files import ModelFiles
from hiconcept_jax.models.loading.weights import Checkpoint
from hiconcept_jax.models.ported import require_embedded
from hiconcept_jax.models.tokenizing.tokens import TokenizedTexts, Tokenizer
from hiconcept_jax.models.training.trainee import Trainee, exported_files
from hiconcept_jax.storage import hashing

_OLD_HEADS = r"|^(classifier|pooler|qa_outputs)\."


class NewHead:
    """A pretrained body. Any classification layer that it has is replaced."""

    class_names: tuple[str, ...] = ()

    def __init__(
        self, family: Family, files: ModelFiles, output: Output, max_length: int, cache_dir: Path
    ) -> None:
        refuse_unimplemented(files.name, files.config)
        self.output = output
        self._files, self._max_length, self._cache_dir = files, max_length, cache_dir
        self._class_prefix = family.class_prefix
        self._checkpoint = Checkpoint(files.name, files.weights)
        self._layout: Any = family.layout(files.config, self._checkpoint, "float32")
        paths = [*files.weights, *files.tokenizer]
        self.fingerprint = hashing.fingerprint(paths, cache_dir, files.config, max_length)

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee:
        files, layout = self._files, self._layout
        inputs = Tokenizer(files, min(self._max_length, layout.max_length), self._cache_dir)(texts)
        require_embedded(files.name, inputs.ids, layout.vocabulary_size)
        kind = "multi" if self.output is Output.MULTI_LABEL else "single"
        config = {name: value for name, value in files.config.items() if "num_labels" not in name}
        config |= {
            "architectures": [f"{self._class_prefix}ForSequenceClassification"],
            "problem_type": f"{kind}_label_classification",
            "id2label": dict(enumerate(class_names)),
            "label2id": {name: index for index, name in enumerate(class_names)},
        }
        stored = layout.trainable(layout.classifier(len(class_names)))
        return encoder_trainee(files, config, stored, self._with_new_head(stored, key), inputs)

    def _with_new_head(self, layout: EncoderNetwork, key: PRNGKeyArray) -> EncoderNetwork:
        checkpoint, prefix = self._checkpoint, f"{self._layout.names.body}."
        stored: Any = layout
        if stored.embeddings.words.name not in checkpoint:  # It was saved as a bare body.
            stored = jax.tree.map(
                lambda leaf: dataclasses.replace(leaf, name=leaf.name.removeprefix(prefix)), layout
            )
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
        tokenizer = {path.name: path.read_bytes() for path in files.tokenizer}
        return exported_files(layout, whole, config, tokenizer)

    compact = _with_words(network, table[used])
    return Trainee(compact, dataclasses.replace(inputs, ids=renumbered), export)


def _with_words(network: EncoderNetwork, words: Float[Array, "V D"]) -> EncoderNetwork:
    embeddings = dataclasses.replace(network.embeddings, words=words)
    return dataclasses.replace(network, embeddings=embeddings)
