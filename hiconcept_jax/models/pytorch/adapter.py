"""The PyTorch adapter: any Hugging Face classifier, split before its last linear layer."""

import functools
import importlib.util
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.models.classifier import Classifier, Phi
from hiconcept_jax.models.loading.config import read_head
from hiconcept_jax.models.loading.model_files import ModelFiles
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.models.tokenizing.tokens import TokenizedTexts, Tokenizer, Tokens
from hiconcept_jax.storage import hashing

if TYPE_CHECKING:
    from hiconcept_jax.models.pytorch.module import TorchModel

logger = logging.getLogger(__name__)


class AdaptedClassifier(Classifier):
    depth = 0

    def __init__(
        self, files: ModelFiles, settings: ModelSettings, cache_dir: Path, reason: str
    ) -> None:
        """`reason` says why no Flax port serves."""
        self._settings, self._cache_dir = settings, cache_dir
        self._adapter = files if files.adapter_base else None
        self._base = ModelFiles(files.adapter_base) if files.adapter_base else files
        require(
            not (settings.prompt or settings.label_words),
            f"{reason} The PyTorch adapter runs a model's own classification head, and takes no "
            "prompt. Leave model.prompt and model.label_words empty, or give a T5, Llama, Mistral "
            "or Qwen2 model in safetensors.",
        )
        if self._adapter is None:
            read_head(files.name, files.config)  # Refuses what torch would not help with.
        needed = ["torch", *["peft"] * bool(self._adapter)]
        require(
            all(importlib.util.find_spec(package) for package in needed),
            f"{reason} The PyTorch adapter can run it: pip install {' '.join(needed)} "
            "(the `torch` extra).",
        )
        require(
            settings.layer == LAST_LAYER,
            f"{reason} The PyTorch adapter splits a model only at model.layer=-1.",
        )
        require(
            settings.trust_remote_code or not self._base.config.get("auto_map"),
            f"{self._base.name} brings its own Python code. If you have read it and trust it, set "
            "model.trust_remote_code=true.",
        )
        logger.info("%s Using the PyTorch adapter.", reason)
        self.max_length = min(settings.max_length, _position_limit(self._base.config))
        self._tokenizer_files = files if files.has_tokenizer else self._base
        exported = self._export()
        self.output, self.class_names = read_head(settings.name, exported["config"])
        self._head = LinearHead(
            np.array(exported["weight"]), np.array(exported["bias"]), self.output
        )
        self.width = len(self._head.weight)

    @functools.cached_property
    def fingerprint(self) -> str:
        models = [self._base, *filter(None, [self._adapter])]
        paths = [path for files in models for path in files.torch_files]
        return hashing.fingerprint(
            [*paths, *self._tokenizer_files.tokenizer],
            self._cache_dir,
            [files.config for files in models],
            self.max_length,
            self._settings.dtype,
        )

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._tokenizer_files, self.max_length, self._cache_dir)

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        # A byte-level tokenizer gives an empty text no tokens, and so nothing to classify.
        return self.tokenizer([text or " " for text in texts])

    def phi(self, layer: int) -> Phi:
        def activations(tokens: Tokens) -> tuple[Float[Array, "B 1 D"], Bool[Array, "B 1"]]:
            vectors, _ = self._model.run(jax.tree.map(sharding.to_host, tokens))
            return one_position(jnp.asarray(vectors))

        return activations

    def psi(self, layer: int) -> Head:
        return self._head

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        return jnp.asarray(self._model.run(batch, alone=True)[1])

    @functools.cached_property
    def _model(self) -> "TorchModel":
        from hiconcept_jax.models.pytorch.module import TorchModel

        probe = self.prepare(["the film was not very good, but the music was", "a film"])
        tokens = probe.batch(np.arange(2), int(probe.lengths.max()))
        return TorchModel(self._base, self._adapter, self._settings, tokens)

    def _export(self) -> dict[str, Any]:
        """The head is kept in the cache, so that a warm run never imports torch."""
        path = self._cache_dir / "heads" / f"{self.fingerprint}.json"
        if not path.is_file():
            weight, bias = self._model.head()
            config = self._model.module.config
            labels = {"id2label": config.id2label, "problem_type": config.problem_type}
            exported = {"config": labels, "weight": weight.tolist(), "bias": bias.tolist()}
            hashing.write_atomically(path, json.dumps(exported))
        return json.loads(path.read_bytes())


def _position_limit(config: dict[str, Any]) -> int:
    limit = config.get("max_position_embeddings") or config.get("n_positions") or -1
    # RoBERTa's relatives reserve two positions: their 514 hold 512 tokens.
    return 10**9 if limit < 0 else limit - 2 * (limit % 64 == 2)
