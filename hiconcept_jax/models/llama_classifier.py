"""A Llama-like checkpoint as a `Classifier`. Its batches hold only what follows the prefix."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hiconcept_jax.models.classifier import Phi
from hiconcept_jax.models.layers import pick
from hiconcept_jax.models.llama import Llama, LlamaBody, Prefix, read_prefix
from hiconcept_jax.models.llama_families import LlamaLayout, position_limit, read_fields
from hiconcept_jax.models.ported import network_activations, network_logits
from hiconcept_jax.models.prompted import PromptedClassifier
from hiconcept_jax.models.tokens import Tokens


class LlamaClassifier(PromptedClassifier):
    causal = True
    layout: LlamaLayout

    @functools.cached_property
    def prefix(self) -> Prefix | None:
        if not len(self.tokenizer.prefix):
            return None
        with jax.default_matmul_precision("highest"):
            return read_prefix(self.network, self.tokenizer.prefix)

    @property
    def network_after_prefix(self) -> Llama:
        body = dataclasses.replace(self.network.body, prefix=self.prefix)
        return dataclasses.replace(self.network, body=body)

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return functools.partial(network_activations, self.network_after_prefix, layer=layer)

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        ids = np.tile(self.tokenizer.prefix, (len(batch.ids), 1))
        start = Tokens(ids, np.ones_like(ids, bool), np.zeros_like(ids))
        whole = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), start, batch)
        return network_logits(self.network, whole)

    def _position_limit(self) -> float:
        return position_limit(read_fields(self._files.config))

    def _read_layout(self) -> LlamaLayout:
        config, dtype = self._files.config, self._settings.dtype
        return LlamaLayout(config, self._checkpoint, dtype, self.label_tokens)

    def _body_from(self, layer: int) -> LlamaBody:
        body = self._checkpoint.load(self.layout.body(range(layer, self.depth)))
        return dataclasses.replace(body, prefix=pick(self.prefix, slice(layer, None)))
