"""Compiled programs hold no second copy of the weights. They are compiled here, and never run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.loading.weights import loaded_bytes
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.vocabulary_head import VocabularyHead


def scratch_share(family, function, dtype="bfloat16"):
    """Returns the scratch memory of a program for a 7B Llama or a T5, beside its weights."""
    layout = FAMILIES[family]({"num_layers": 24}, (), dtype).body()
    network = jax.tree.map(lambda w: jax.ShapeDtypeStruct(w.loaded_shape, w.dtype), layout)
    tokens = Tokens(*(np.ones((1, 16), kind) for kind in (np.int32, bool, np.int32)))
    compiled = jax.jit(function).lower(network, tokens).compile()
    return compiled.memory_analysis().temp_size_in_bytes / loaded_bytes(layout)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_cpu_keeps_no_float32_copy_of_bfloat16_weights(family):
    def logits(network, tokens):
        return VocabularyHead(network.words, (1, 2)).logits(network.pooled(tokens))

    assert scratch_share(family, logits) < 0.15


def test_an_accelerators_gradient_keeps_no_copy_of_the_weights(monkeypatch):
    def gradient(network, tokens):
        def total(states):
            return network.advance(states, tokens.mask, 0, 32).sum()

        return jax.grad(total)(jnp.ones((1, 16, 4096)))

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert scratch_share("llama", gradient, "float32") < 0.15
