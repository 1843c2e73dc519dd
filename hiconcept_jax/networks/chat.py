"""A chat model of a Flax family, whose first token tells the label."""

import copy
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import sharding
from hiconcept_jax.core.heads import Head, masked_mean
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.live import ModelSource
from hiconcept_jax.networks.loading.model_files import Unported
from hiconcept_jax.networks.ported import PortedClassifier, PromptedClassifier, require_embedded
from hiconcept_jax.networks.tokenizing.prompts import chat_tokenizer
from hiconcept_jax.networks.transformer_layers import MASKED
from hiconcept_jax.networks.vocabulary_head import VocabularyHead


@nnx.dataclass
class LabelHead(Head):
    """A label's logit is the logsumexp of its S spellings' first tokens."""

    weight: Float[Array, "L S D"] = nnx.data()
    bias: Float[Array, "L S"] = nnx.data()  # MASKED where a label has fewer spellings.
    output: Output = nnx.static(default=Output.SOFTMAX)

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        logits = jnp.einsum("bd,lsd->bls", masked_mean(values, mask), self.weight)
        return jax.nn.logsumexp(logits + self.bias, axis=-1)


class ChatClassifier(PromptedClassifier):
    output = Output.SOFTMAX
    question: ModelSettings

    def __init__(self, files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> None:
        PortedClassifier.__init__(self, files, settings, cache_dir)
        self._pose(settings)
        self._expect_head(VocabularyHead(self.layout.unembedding(), ()))

    def asking(self, question: ModelSettings) -> "ChatClassifier":
        """The two share their weights."""
        self.head, self.body  # noqa: B018
        other = copy.copy(self)
        for name in ("head", "body", "fingerprint"):
            vars(other).pop(name, None)
        other._pose(question)
        return other

    @functools.cached_property
    def fingerprint(self) -> str:
        own = self.question
        facts = self.max_length, own.dtype, self.tokenizer.prompt, own.labels, own.label_offsets
        return self._files.fingerprint(self._cache_dir, self._config_fact(), *facts)

    @functools.cached_property
    def head(self) -> Head:  # type: ignore[override]
        labels = range(len(self.class_names))
        own = [[t for (t,), n in self._paths.items() if n == label] for label in labels]
        tokens = np.array([np.resize(row, max(map(len, own))) for row in own])
        bias = np.where([np.arange(tokens.shape[1]) < len(row) for row in own], 0, MASKED)
        bias = bias + np.reshape(self.question.label_offsets or 0, (-1, 1))
        weight = sharding.to_host(self._vocabulary.weight[tokens])
        return LabelHead(*(sharding.replicated(x.astype(np.float32)) for x in (weight, bias)))

    @functools.cached_property
    def _vocabulary(self) -> Any:
        return self._checkpoint.load(self._stored_head)

    def _pose(self, question: ModelSettings) -> None:
        self.question, self.class_names = question, question.class_names or question.labels
        self.tokenizer = chat_tokenizer(
            self._files, question, self.max_length, self._cache_dir, self.layout.causal
        )
        self._paths = self.tokenizer.label_paths(question.labels)
        if max(map(len, self._paths)) > 1:
            raise Unported("A first token does not tell these labels apart.")
        fixed = [np.array(list(self._paths)), self.tokenizer.prefix]
        require_embedded(self._files.name, fixed, self.layout.vocabulary_size)
