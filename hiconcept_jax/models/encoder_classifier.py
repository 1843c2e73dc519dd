"""A BERT-like checkpoint as a `Classifier`."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models import hashing
from hiconcept_jax.models.classifier import Classifier, Phi
from hiconcept_jax.models.config import read_head, refuse_unimplemented
from hiconcept_jax.models.encoder import Encoder, EncoderHead, Mask, States
from hiconcept_jax.models.encoder_families import UNUSED_WEIGHTS, EncoderFamily, EncoderLayout
from hiconcept_jax.models.files import ModelFiles
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.models.tokens import TokenizedTexts, Tokenizer, Tokens
from hiconcept_jax.models.weights import Checkpoint

logger = logging.getLogger(__name__)


class EncoderClassifier(Classifier):
    def __init__(
        self, family: EncoderFamily, files: ModelFiles, settings: ModelSettings, cache_dir: Path
    ) -> None:
        self._files, self._dtype, self._cache_dir = files, settings.dtype, cache_dir
        refuse_unimplemented(files.name, files.config)
        self.output, self.class_names = read_head(files.name, files.config)
        logit_count = 1 if self.output is Output.ONE_LOGIT else len(self.class_names)
        self.layout = EncoderLayout(family, files.config, logit_count, settings.dtype)
        self.depth, self.width = self.layout.depth, self.layout.width
        self.max_length = min(settings.max_length, self.layout.max_length)
        self._require_layer(settings.layer)
        self._checkpoint = Checkpoint(files.name, files.weights)
        self._checkpoint.check(self.layout.network(), UNUSED_WEIGHTS)
        self._classifier = self._checkpoint.load(self.layout.classifier())
        self._warn_if_head_looks_new()

    @functools.cached_property
    def fingerprint(self) -> str:
        files = self._files
        paths = [*files.weights, *files.tokenizer]
        return hashing.fingerprint(
            paths, self._cache_dir, files.config, self.max_length, self._dtype
        )

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._files, self.max_length, self._cache_dir)

    @functools.cached_property
    def network(self) -> Encoder:
        return self._checkpoint.load(self.layout.network())

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        inputs = self.tokenizer(texts)
        # JAX clamps an index that lies beyond a table, which would give plausible wrong answers.
        require(
            all(row.max(initial=0) < self.layout.vocabulary_size for row in inputs.ids),
            f"The tokenizer of {self._files.name} gives tokens that the model has no embedding "
            "for. Save the tokenizer that the model was trained with.",
        )
        require(
            self.layout.segment_count != 1 or not any(row.any() for row in inputs.segments),
            f"{self._files.name} has no embedding for a second sentence. Give single texts.",
        )
        return inputs

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return functools.partial(_activations, self.network, layer=layer)

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        last = self._classifier
        if layer == LAST_LAYER:
            return LinearHead(last.weight, last.bias, self.output)
        blocks = self._checkpoint.load(self.layout.blocks(range(layer, self.depth)))
        return EncoderHead(blocks, self._checkpoint.load(self.layout.pooler()), last, self.output)

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        return _logits(self.network, batch)

    def _require_layer(self, layer: int) -> None:
        require(
            LAST_LAYER <= layer < self.depth,
            f"model.layer is {layer}, but {self._files.name} has {self.depth} blocks. "
            f"Use 0 to {self.depth - 1}, or -1 for the vector that feeds the last linear layer.",
        )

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


@functools.partial(jax.jit, static_argnames="layer")
def _activations(network: Encoder, tokens: Tokens, layer: int) -> tuple[States, Mask]:
    if layer == LAST_LAYER:
        return network.pooled(tokens)[:, None], jnp.ones((len(tokens.ids), 1), bool)
    return network.states(tokens, layer), jnp.asarray(tokens.mask)


@jax.jit
def _logits(network: Encoder, tokens: Tokens) -> Float[Array, "B L"]:
    return network(tokens)
