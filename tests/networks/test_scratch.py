import jax
import numpy as np
import pytest

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.settings import FinetuneSettings, ModelSettings, Sizes
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.scratch.classifier import ARCHITECTURES
from hiconcept_jax.networks.scratch.toy_cnn import Scenes, ToyCNN
from hiconcept_jax.networks.training.starts import RandomWeights

SIZES = Sizes(width=8, depth=3, hidden_width=12, first_kernel=4, kernel=3)
# Every architecture can read these.
TEXTS = ["red cross at 3,10; blue disc at 17,0", "empty", "red disc at 27,27"] * 2


def write(folder, architecture):
    settings = FinetuneSettings(architecture=architecture, sizes=SIZES)
    trainee = RandomWeights(settings, Output.SOFTMAX, 32).trainee(
        TEXTS, ("a", "b", "c"), jax.random.key(0)
    )
    for name, content in trainee.export(trainee.network).items():
        (folder / name).write_bytes(content)
    return trainee.network


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_split_of_a_saved_network_gives_its_logits(tmp_path, architecture):
    network = write(tmp_path, architecture)
    classifier = load_classifier(ModelSettings(str(tmp_path)), tmp_path / "cache")
    inputs = classifier.prepare(TEXTS)
    alone = jax.jit(lambda batch: network(batch))(inputs.batch(np.array([2]), inputs.lengths[2]))
    batch = inputs.batch(np.arange(3), 24)
    expected = classifier.logits(batch)
    np.testing.assert_allclose(expected[2:], alone, atol=1e-5)
    for layer in range(-1, classifier.depth):
        values, mask = classifier.phi(layer)(batch)
        np.testing.assert_array_equal(mask.sum(axis=1), 1 if layer < 0 else inputs.lengths[:3])
        np.testing.assert_allclose(classifier.psi(layer)(values, mask), expected, atol=1e-5)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "hiconcept_jax", "format_version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        load_classifier(ModelSettings(str(tmp_path)), tmp_path)


def test_a_cell_points_at_the_name_of_its_shape():
    spans = Scenes.read(TEXTS, SIZES).offsets(0)
    named = {cell: TEXTS[0][a:b] for cell, (a, b) in enumerate(spans) if b > a}
    assert named == {4: "cross", 2: "disc"}


def test_the_convolution_equals_xlas():
    layer = jax.jit(lambda key: ToyCNN.random(key, SIZES, 0, 2))(jax.random.key(0)).convolutions[0]
    x = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)
    weight, order = layer.filters.weight.reshape(4, 4, 3, -1), ("NHWC", "HWIO", "NHWC")
    y = np.asarray(jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=order))
    expected = y.reshape(2, 4, 2, 4, 2, -1).max(axis=(2, 4)).clip(0)
    np.testing.assert_allclose(jax.jit(layer.__call__)(x), expected, atol=1e-5)


def test_a_patch_is_exactly_what_a_cell_depends_on():
    network = ToyCNN.random(jax.random.key(0), SIZES, 0, 2)
    network = jax.tree.map(np.ones_like, network)  # So that every pixel in reach counts.
    scenes = Scenes.read(["red cross at 3,10; blue disc at 17,16; white hash at 9,9"], SIZES)
    picture = scenes.batch(np.arange(1), 16)
    reach = jax.jit(jax.grad(lambda x: network.states(x, 0)[0][0, 6].sum()))(np.ones(picture.shape))
    ys, xs = np.nonzero(np.asarray(reach)[0].any(axis=-1))
    seen = picture[0, ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
    np.testing.assert_array_equal(scenes.patch(0, 6), seen)
