"""Fine-tuning a BERT-like model, with its own head or a new one."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.config import refuse_unimplemented
from hiconcept_jax.models.encoder import Encoder, Pooler
from hiconcept_jax.models.encoder_families import (
    BERT,
    DISTILBERT,
    ROBERTA,
    UNUSED_WEIGHTS,
    EncoderLayout,
)
from hiconcept_jax.models.files import ModelFiles
from hiconcept_jax.models.ported import require_embedded
from hiconcept_jax.models.scratch_network import Dropout
from hiconcept_jax.models.tokens import TokenizedTexts, Tokenizer, Tokens
from hiconcept_jax.models.trainee import Trainee, model_files
from hiconcept_jax.models.weights import Checkpoint
from hiconcept_jax.storage import hashing

# By model_type: the family, and how transformers' class names start.
ENCODERS = {
    "bert": (BERT, "Bert"),
    "distilbert": (DISTILBERT, "DistilBert"),
    "roberta": (ROBERTA, "Roberta"),
    "xlm-roberta": (ROBERTA, "XLMRoberta"),
}
_OLD_HEADS = r"|^(classifier|pooler|qa_outputs)\."


class NewHead:
    """A pretrained body. Any classification layer that it has is replaced."""

    class_names: tuple[str, ...] = ()

    def __init__(self, files: ModelFiles, output: Output, max_length: int, cache_dir: Path) -> None:
        refuse_unimplemented(files.name, files.config)
        self.output = output
        self._files, self._max_length, self._cache_dir = files, max_length, cache_dir
        self._family, self._class_prefix = ENCODERS[files.config["model_type"]]
        paths = [*files.weights, *files.tokenizer]
        self.fingerprint = hashing.fingerprint(paths, cache_dir, files.config, max_length)

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee:
        files = self._files
        layout = EncoderLayout(self._family, files.config, len(class_names), "float32")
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
        network = self._with_new_head(layout.network(), key)
        return encoder_trainee(files, config, layout.network(), network, inputs)

    def _with_new_head(self, layout: Encoder, key: PRNGKeyArray) -> Encoder:
        files, prefix = self._files, f"{self._family.body}."
        checkpoint = Checkpoint(files.name, files.weights)
        stored: Any = layout
        if stored.embeddings.words.name not in checkpoint:  # It was saved as a bare body.
            stored = jax.tree.map(
                lambda leaf: dataclasses.replace(leaf, name=leaf.name.removeprefix(prefix)), layout
            )
        has_pooler = stored.pooler.dense.weight.name in checkpoint
        pretrained = (stored.embeddings, stored.blocks, stored.pooler if has_pooler else None)
        checkpoint.check(pretrained, UNUSED_WEIGHTS + _OLD_HEADS)
        embeddings, blocks, pooler = checkpoint.load(pretrained)
        for_pooler, for_classifier = jax.random.split(key)
        logit_count, width = layout.classifier.weight.shape
        if pooler is None:
            pooler = Pooler(Affine.random(for_pooler, width, width), layout.pooler.activation)
        classifier = Affine.random(for_classifier, width, logit_count)
        return Encoder(embeddings, blocks, pooler, classifier)


def encoder_trainee(
    files: ModelFiles,
    config: dict[str, Any],
    layout: Encoder,
    network: Encoder,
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

    def export(trained: Encoder) -> dict[str, bytes]:
        whole = _with_words(trained, table.at[used].set(trained.embeddings.words))
        tokenizer = {path.name: path.read_bytes() for path in files.tokenizer}
        return model_files(layout, whole, config, tokenizer)

    compact = _with_words(network, table[used])
    return Trainee(compact, dataclasses.replace(inputs, ids=renumbered), _forward, export)


def _with_words(network: Encoder, words: Float[Array, "V D"]) -> Encoder:
    embeddings = dataclasses.replace(network.embeddings, words=words)
    return dataclasses.replace(network, embeddings=embeddings)


def _forward(network: Encoder, tokens: Tokens, dropout: Dropout) -> Float[Array, "B L"]:
    states = dropout(network.embeddings(tokens))
    first = network.blocks.first_token(states, jnp.asarray(tokens.mask))
    return network.classifier(network.pooler(first))
