"""A large model's weights are spread over the devices. This file reruns itself on eight."""

import math
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding

from hiconcept_jax.core import sharding
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.body import body_activations
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading import weights
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from tests.support.prompted import LABEL_WORDS, PROMPT, write_prompted_model
from tests.support.runs import random_texts


def check_the_plan_for_llama_7b():
    plan = FAMILIES["llama"]({}, (), "bfloat16")
    layout = plan.body(), plan.unembedding()

    def abstract(shape, dtype, spec):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(sharding.mesh(), spec))

    network = jax.tree.map(
        lambda leaf: abstract(
            leaf.loaded_shape, leaf.dtype, sharding.weight_spec(leaf.loaded_shape, 8)
        ),
        layout,
    )
    assert sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(network)) == 6_738_415_616
    tokens = Tokens(*(abstract((8, 256), kind, jax.P("data")) for kind in (int, bool, int)))
    memory = (
        jax.jit(body_activations, static_argnums=2)
        .lower(network[0], tokens, -1)
        .compile()
        .memory_analysis()
    )
    whole = weights.loaded_bytes(layout)
    assert memory.argument_size_in_bytes < 1.01 * whole / 8
    assert memory.temp_size_in_bytes < whole / 2, "the program never gathers the whole model"


def check_a_small_llama(folder):
    settings = ModelSettings(name=str(folder), prompt=PROMPT, label_words=LABEL_WORDS)
    results = []
    for weights.SPREAD_ABOVE_BYTES in (10**9, 0):
        classifier = load_classifier(settings, folder / "cache")
        results.append(activations_of(classifier, -1, random_texts(8)).probabilities)
    matrix = classifier.body.stacked.feed_forward.expand.weight
    assert matrix.addressable_shards[0].data.size == matrix.size // 8
    np.testing.assert_allclose(*results, atol=1e-5)


def test_on_eight_devices(tmp_path):
    pytest.importorskip("torch")
    write_prompted_model(tmp_path, "llama")
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    assert (
        subprocess.call(
            [sys.executable, "-m", "tests.networks.test_spread_weights", tmp_path], env=environment
        )
        == 0
    )


if __name__ == "__main__":
    from pathlib import Path

    check_the_plan_for_llama_7b()
    check_a_small_llama(Path(sys.argv[1]))
