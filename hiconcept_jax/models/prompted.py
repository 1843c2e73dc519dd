"""A generative model as a `Classifier`: it reads a prompt, and its next token is the class."""

import abc
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.config import refuse_unimplemented
from hiconcept_jax.models.files import ModelFiles
from hiconcept_jax.models.ported import PortedClassifier, require_embedded
from hiconcept_jax.models.prompts import PromptTokenizer
from hiconcept_jax.models.settings import LAST_LAYER, OTHER, ModelSettings
from hiconcept_jax.models.tokens import TokenizedTexts
from hiconcept_jax.models.unported import Unported
from hiconcept_jax.models.vocabulary import PromptedHead, VocabularyHead
from hiconcept_jax.models.weights import Checkpoint


class PromptedClassifier(PortedClassifier):
    output = Output.LABEL_WORDS
    causal: bool

    def __init__(self, files: ModelFiles, settings: ModelSettings, cache_dir: Path) -> None:
        super().__init__(files, settings, cache_dir)
        for architecture in files.config.get("architectures") or []:
            if architecture.endswith("ForSequenceClassification"):
                raise Unported(f"{files.name} is a {architecture}, which has no Flax port here.")
        refuse_unimplemented(files.name, files.config)
        require(
            settings.prompt and len(settings.label_words) >= 2,
            f"{files.name} is a generative model, so it classifies by a prompt. Set model.prompt, "
            "as in 'Review: {text} Sentiment:', and two or more model.label_words, as in "
            "negative,positive.",
        )
        self.class_names = (*(settings.class_names or settings.label_words), OTHER)
        self._checkpoint = Checkpoint(files.name, files.weights)
        self.max_length = int(min(settings.max_length, self._position_limit()))
        self.tokenizer = PromptTokenizer(
            files, settings.prompt, self.max_length, cache_dir, self.causal
        )
        self.label_tokens = self.tokenizer.label_tokens(settings.label_words)
        self.layout = layout = self._read_layout()
        self.depth, self.width = layout.depth, layout.width
        self._require_layer(settings.layer)
        fixed = [np.array(self.label_tokens), self.tokenizer.prefix]
        require_embedded(self._files.name, fixed, layout.vocabulary_size)
        self._checkpoint.check(layout.network(), layout.unused_weights)
        self.weight_bytes = self._checkpoint.bytes_per_device(layout.network())

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._hash(self._settings.prompt, self._settings.label_words)

    @functools.cached_property
    def network(self) -> Any:
        return self._checkpoint.load(self.layout.network())

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        inputs = self.tokenizer(texts)
        require_embedded(self._files.name, inputs.ids, self.layout.vocabulary_size)
        return inputs

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        if layer == LAST_LAYER:
            return self._vocabulary
        return PromptedHead(self._body_from(layer), self._vocabulary)

    @functools.cached_property
    def _vocabulary(self) -> VocabularyHead:
        return VocabularyHead(self._checkpoint.load(self.layout.unembedding()), self.label_tokens)

    @abc.abstractmethod
    def _position_limit(self) -> float:
        """The most tokens that the model can read."""

    @abc.abstractmethod
    def _read_layout(self) -> Any:
        """The model's sizes, and the layouts of its `network()` and `unembedding()`."""

    @abc.abstractmethod
    def _body_from(self, layer: int) -> Any:
        """A module from the token states after `layer` blocks to the vector that feeds lm_head."""
