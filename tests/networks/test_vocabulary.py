"""The vocabulary head against a softmax over the whole vocabulary."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.networks.body import Body, RestOfModel
from hiconcept_jax.networks.vocabulary_head import SHORTLIST, VocabularyHead

SIZE, WIDTH, LABELS = 5000, 16, (4999, 3, 3000)
RNG = np.random.default_rng(0)
WEIGHT = RNG.normal(size=(SIZE, WIDTH)).astype(np.float32)
HEAD = VocabularyHead(jnp.asarray(WEIGHT), LABELS)
MASK = np.ones((32, 1), bool)


def brute_force(values):
    logits = values[:, 0].astype(np.float64) @ WEIGHT.T
    other = np.logaddexp.reduce(np.delete(logits, LABELS, axis=1), axis=1)
    return np.column_stack([logits[:, LABELS], other])


def test_other_is_exact_even_where_a_label_takes_all_the_probability():
    values = RNG.normal(size=(32, 1, WIDTH)).astype(np.float32)
    values[0] = 5 * WEIGHT[3]
    np.testing.assert_allclose(HEAD(values, MASK), brute_force(values), atol=1e-4)


@pytest.mark.parametrize("width", [4, 32])
def test_folding_a_readout_changes_nothing(width):
    readout = Affine(RNG.normal(0, 0.3, (width, WIDTH)), RNG.normal(size=WIDTH))
    features = RNG.normal(size=(32, 1, width))
    found = jax.jit(lambda head: head.after(readout)(features, MASK))(HEAD)
    np.testing.assert_allclose(found, brute_force(readout(features)), atol=1e-4)


def test_memory_does_not_grow_with_the_vocabulary():
    def loss(values, head):
        return jax.vmap(head, (0, None))(values, MASK).sum()

    large = VocabularyHead(jax.ShapeDtypeStruct((200_000, WIDTH), jnp.float32), LABELS)
    compiled = jax.jit(jax.grad(loss)).lower(jnp.zeros((10, 32, 1, WIDTH)), large).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10 * 32 * 200_000 * 4 / 10


class FirstToken(Body):
    def pool(self, states, mask, layer):
        return states[:, 0]


def test_the_stand_in_is_close_on_new_rows_like_its_sample():
    centre = RNG.normal(0, 0.4, WIDTH)
    sample, new = (centre + RNG.normal(0, 0.05, (2, 32, 1, WIDTH))).astype(np.float32)
    deep = RestOfModel(FirstToken(), HEAD)
    stand_in = deep.for_training(sample)
    assert len(stand_in.head.weight) == len(LABELS) + SHORTLIST + 1
    np.testing.assert_allclose(stand_in(new, MASK), brute_force(new), atol=0.03)


def test_the_stand_in_is_short_where_the_label_words_take_the_probability():
    centre = 1.2 * WEIGHT[3] + 0.2 * WEIGHT[3000]
    sample, new = (centre + RNG.normal(0, 0.05, (2, 32, 1, WIDTH))).astype(np.float32)
    stand_in = HEAD.for_training(sample)
    assert len(stand_in.weight) < 30
    np.testing.assert_allclose(stand_in(new, MASK), brute_force(new), atol=0.03)
