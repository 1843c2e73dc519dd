"""A network that `finetune` trained from scratch, as a `Network`."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import msgspec
from jaxtyping import PRNGKeyArray

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.base.files import FORMAT_VERSION, require_known_version
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.heads import LinearHead
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import ModelSettings, Sizes
from hiconcept_jax.networks.body import Body, FlaxClassifier
from hiconcept_jax.networks.loading.model_files import CONFIG, ModelFiles
from hiconcept_jax.networks.loading.weights import stored
from hiconcept_jax.networks.network import Inputs
from hiconcept_jax.networks.scratch.lstm import LSTM
from hiconcept_jax.networks.scratch.network import ScratchNetwork
from hiconcept_jax.networks.scratch.text_cnn import TextCNN
from hiconcept_jax.networks.scratch.toy_cnn import Scenes, ToyCNN
from hiconcept_jax.networks.scratch.transformer import Transformer
from hiconcept_jax.networks.tokenizing.tokens import Tokenizer
from hiconcept_jax.networks.tokenizing.word_vocabulary import word_tokenizer

MODEL_TYPE = "hiconcept_jax"
VOCABULARY = "tokenizer.json"
ARCHITECTURES: dict[str, type[ScratchNetwork]] = {
    "transformer": Transformer,
    "lstm": LSTM,
    "cnn": TextCNN,
    "toy_cnn": ToyCNN,
}


@dataclasses.dataclass(frozen=True)
class ScratchLayout:
    """What config.json says, and the network that follows from it."""

    architecture: str
    sizes: Sizes
    word_count: int
    max_length: int
    class_names: tuple[str, ...]
    output: Output

    @classmethod
    def from_config(cls, files: ModelFiles) -> "ScratchLayout":
        config, path = files.config, files.folder / CONFIG
        require_known_version(config, path)
        try:
            require_choice(f"architecture in {path}", config["architecture"], ARCHITECTURES)
            return msgspec.convert(config, cls)
        except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
            raise UserError(f"{path} cannot be used ({error}). Run finetune again.") from error

    def config(self) -> dict[str, Any]:
        header = {"format_version": FORMAT_VERSION, "model_type": MODEL_TYPE}
        return header | dataclasses.asdict(self)

    def random(self, key: PRNGKeyArray) -> ScratchNetwork:
        network = ARCHITECTURES[self.architecture]
        return network.random(key, self.sizes, self.word_count, len(self.class_names))

    def network(self) -> ScratchNetwork:
        """With a `Stored` for each array, named by its place in the network."""
        return jax.tree.map_with_path(
            lambda path, array: stored(
                jax.tree_util.keystr(path, simple=True, separator="."), array.shape
            ),
            jax.eval_shape(self.random, jax.random.key(0)),
        )


class ScratchClassifier(FlaxClassifier):
    def __init__(self, files: ModelFiles, settings: ModelSettings, cache_dir: Path | None) -> None:
        self._files, self._cache_dir, self.batch_tokens = files, cache_dir, settings.batch_tokens
        self.layout = layout = ScratchLayout.from_config(files)
        self.class_names, self.output = layout.class_names, layout.output
        self.max_length = min(settings.max_length or layout.max_length, layout.max_length)
        checkpoint, names = files.checkpoint, layout.network()
        checkpoint.check(names, unused="^$")
        self.body = network = checkpoint.load(names)
        self.head = LinearHead(network.classifier.weight, network.classifier.bias, self.output)
        self.depth, self.width = network.split_count, layout.sizes.width
        self.abilities = network.abilities | {Ability.TEXT, Ability.SPLIT}
        self._require_layer(settings.layer)

    @functools.cached_property
    def fingerprint(self) -> str:
        files = self._files
        paths = [*files.weights, *(files.tokenizer if self.can(Ability.WORDS) else [])]
        return hashing.fingerprint(paths, self._cache_dir, files.config, self.max_length)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        path = self._files.tokenizer[0]
        try:
            tokenizer = word_tokenizer(path.read_text(encoding="utf-8"), self.max_length)
        except Exception as error:  # The tokenizers library raises a bare Exception.
            raise UserError(f"{path} is damaged ({error}). Run finetune again.") from error
        require(
            tokenizer.backend.get_vocab_size() == self.layout.word_count,
            f"{path} is not the vocabulary that the model was trained with. Run finetune again.",
        )
        return tokenizer

    def prepare(self, texts: Sequence[str]) -> Inputs:
        if self.can(Ability.PICTURES):
            return Scenes.read(texts, self.layout.sizes)
        return self.tokenizer(texts)

    def trainable(self) -> tuple[ScratchNetwork, Body]:
        return self.layout.network(), self.body
