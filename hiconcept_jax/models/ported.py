"""What the classifiers that are ported to Flax share: their files, fingerprint and checks."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core.errors import require
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.files import ModelFiles
from hiconcept_jax.models.packing import PackedTokens
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.models.tokens import Tokens
from hiconcept_jax.storage import hashing


class PortedClassifier(Classifier):
    max_length: int

    def __init__(self, files: ModelFiles, settings: ModelSettings, cache_dir: Path) -> None:
        self._files, self._settings, self._cache_dir = files, settings, cache_dir

    def _hash(self, *facts: object) -> str:
        files, dtype = self._files, self._settings.dtype
        paths = [*files.weights, *files.tokenizer]
        return hashing.fingerprint(
            paths, self._cache_dir, files.config, self.max_length, dtype, *facts
        )


def require_embedded(model_name: str, rows: Iterable[Int[np.ndarray, " P"]], size: int) -> None:
    # JAX clamps an index that lies beyond a table, which would give plausible wrong answers.
    require(
        all(row.max(initial=0) < size for row in rows),
        f"The tokenizer of {model_name} gives tokens that the model has no embedding for. "
        "Save the tokenizer that the model was trained with.",
    )


@functools.partial(jax.jit, static_argnames="layer")
def network_activations(
    network: Any, tokens: Any, layer: int
) -> tuple[Float[Array, "B P D"], Bool[Array, "B P"]]:
    """φ of a network that offers `pooled` and `states`."""
    if layer == LAST_LAYER:
        packed = isinstance(tokens, PackedTokens)
        vectors = network.pooled_packed(tokens) if packed else network.pooled(tokens)
        return vectors[:, None], jnp.ones((len(vectors), 1), bool)
    return network.states(tokens, layer), jnp.asarray(tokens.mask)


@jax.jit
def network_logits(network: Any, tokens: Tokens) -> Float[Array, "B L"]:
    return network(tokens)
