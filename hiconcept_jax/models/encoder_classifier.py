"""A BERT-like checkpoint as a `Classifier`."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Array, Float

from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.classifier import Phi
from hiconcept_jax.models.config import read_head, refuse_unimplemented
from hiconcept_jax.models.encoder import Encoder, EncoderHead
from hiconcept_jax.models.encoder_families import UNUSED_WEIGHTS, EncoderFamily, EncoderLayout
from hiconcept_jax.models.files import ModelFiles
from hiconcept_jax.models.ported import (
    PortedClassifier,
    network_activations,
    network_logits,
    require_embedded,
)
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.models.tokens import TokenizedTexts, Tokenizer, Tokens
from hiconcept_jax.models.weights import Checkpoint

logger = logging.getLogger(__name__)


class EncoderClassifier(PortedClassifier):
    reads_packed = True

    def __init__(
        self, family: EncoderFamily, files: ModelFiles, settings: ModelSettings, cache_dir: Path
    ) -> None:
        super().__init__(files, settings, cache_dir)
        require(
            not (settings.prompt or settings.label_words),
            f"{files.name} has its own classification head, and takes no prompt. "
            "Leave model.prompt and model.label_words empty.",
        )
        refuse_unimplemented(files.name, files.config)
        self.output, self.class_names = read_head(files.name, files.config)
        logit_count = 1 if self.output is Output.ONE_LOGIT else len(self.class_names)
        self.layout = EncoderLayout(family, files.config, logit_count, settings.dtype)
        self.depth, self.width = self.layout.depth, self.layout.width
        self.max_length = min(settings.max_length, self.layout.max_length)
        self._require_layer(settings.layer)
        self._checkpoint = Checkpoint(files.name, files.weights)
        self._checkpoint.check(self.layout.network(), UNUSED_WEIGHTS)
        self.weight_bytes = self._checkpoint.bytes_per_device(self.layout.network())
        self._classifier = self._checkpoint.load(self.layout.classifier())
        self._warn_if_head_looks_new()

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._hash()

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._files, self.max_length, self._cache_dir)

    @functools.cached_property
    def network(self) -> Encoder:
        return self._checkpoint.load(self.layout.network())

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        inputs = self.tokenizer(texts)
        require_embedded(self._files.name, inputs.ids, self.layout.vocabulary_size)
        require(
            self.layout.segment_count != 1 or not any(row.any() for row in inputs.segments),
            f"{self._files.name} has no embedding for a second sentence. Give single texts.",
        )
        return inputs

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return functools.partial(network_activations, self.network, layer=layer)

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        last = self._classifier
        if layer == LAST_LAYER:
            return LinearHead(last.weight, last.bias, self.output)
        blocks = self._checkpoint.load(self.layout.blocks(range(layer, self.depth)))
        return EncoderHead(blocks, self._checkpoint.load(self.layout.pooler()), last, self.output)

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        return network_logits(self.network, batch)

    def _warn_if_head_looks_new(self) -> None:
        """A head that was saved straight after initialisation can only be suspected."""
        weight, bias = np.asarray(self._classifier.weight), np.asarray(self._classifier.bias)
        initial_spread = self._files.config.get("initializer_range", 0.02)
        if not bias.any() and weight.std() < 1.5 * initial_spread:
            logger.warning(
                "The head of %s looks untrained: its bias is exactly zero and its weights have "
                "their initial size. Check that the model was saved after fine-tuning.",
                self._files.name,
            )
