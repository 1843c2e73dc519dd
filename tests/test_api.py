import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import hiconcept_jax as hc
from tests.support.arrays import clustered, random_bottleneck

KEY = jax.random.key(0)
VALUES, HEAD = clustered()


def test_the_api_needs_neither_transformers_nor_datasets():
    program = (
        "import sys, hiconcept_jax as hc; hc.fit, hc.score, hc.LinearHead, hc.losses;"
        "print([name for name in ('transformers', 'datasets', 'torch') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_a_nonlinear_function_with_one_logit_can_be_the_head():
    def head(x):
        return 4 * jnp.tanh(x @ HEAD.weight[:, 0] + HEAD.bias[0])

    concepts = hc.fit(KEY, VALUES[:160], head, count=5, steps=800)
    scores = hc.score(concepts, head, VALUES[160:])
    assert scores.recovering_accuracy > 0.9
    assert scores.completeness is None and scores.classifier_accuracy is None
    assert hc.removal_effects(concepts, head, VALUES[:7]).shape == (5, 7, 2)


def test_multi_label_scores_count_every_label():
    head = hc.LinearHead(HEAD.weight, HEAD.bias, output="multi_label")
    gold = (VALUES @ HEAD.weight + HEAD.bias > 0).astype(int).at[:, 0].set(1)
    expected = (2 + np.mean(VALUES @ HEAD.weight[:, 0] + HEAD.bias[0] > 0)) / 3
    scores = hc.score(random_bottleneck(), head, VALUES, gold)
    assert scores.classifier_accuracy == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hc.fit(KEY, np.where(VALUES > 3, np.nan, VALUES), HEAD), "NaN"),
        (lambda: hc.fit(KEY, VALUES[:5], HEAD), "too few"),
        (lambda: hc.fit(KEY, VALUES * 0, HEAD), "all the same"),
        (lambda: hc.fit(KEY, VALUES[0], HEAD), "shape"),
        (lambda: hc.fit(KEY, VALUES[:, :5], HEAD), "width 12"),
        (lambda: hc.fit(KEY, VALUES, HEAD, method="hiconcpt"), "Did you mean 'hiconcept'"),
        (lambda: hc.fit(KEY, VALUES, HEAD, causal_wieght=2), "Did you mean 'causal_weight'"),
        (lambda: hc.fit(KEY, VALUES, HEAD, min_recovering_accuracy=0.99), "validation rows"),
        (lambda: hc.fit(KEY, VALUES, HEAD, steps=1e3), "whole number"),
        (lambda: hc.fit(KEY, (VALUES[:, None], VALUES[:, :1] > 0), HEAD), "pass Activations"),
        (lambda: hc.fit(0, VALUES, HEAD), "random key"),
        (lambda: hc.metrics.accuracy([0, 1], [[0], [1]]), "differ in shape"),
        (lambda: hc.metrics.cace(np.ones((4, 2)), np.ones((3, 4, 1))), "must be .K, N, C."),
        (lambda: hc.phrases.kernel_shap(lambda m: m[:, 0], 5, samples=3), "cannot tell 5 words"),
        (lambda: hc.phrases.l_shapley(lambda m: m[:, 0], 5, radius=-1), "radius"),
        (lambda: hc.phrases.phrase_scores("a b", [(0, 1)]), "LSTM"),
        (lambda: hc.LinearHead(HEAD.weight.T, HEAD.bias), "transpose"),
        (lambda: hc.score(random_bottleneck(), HEAD, VALUES, np.full(240, 3)), "from 0 to 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(hc.UserError, match=message):
        call()


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad])
def test_fit_and_score_say_what_can_be_traced(transform):
    for function in (
        lambda values: hc.fit(KEY, values, HEAD),
        lambda values: hc.metrics.accuracy(values, values),
        lambda values: hc.score(random_bottleneck(), HEAD, values),
    ):
        with pytest.raises(hc.UserError, match="can be traced: removal_effects"):
            transform(function)(VALUES[None])
    with pytest.raises(hc.UserError, match=r"must use jax\.numpy"):
        hc.removal_effects(random_bottleneck(), lambda values: np.asarray(values)[:, :3], VALUES)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_a_head_with_64_bit_weights_gives_the_same_fit():
    def fit():
        weight = jnp.asarray(np.float64(HEAD.weight))
        head, values = lambda x: jnp.tanh(x @ weight), np.float64(VALUES)
        concepts = hc.fit(jax.random.key(0), values, head, count=4, steps=20)
        return concepts.directions, hc.removal_effects(concepts, head, values[:3])

    with jax.enable_x64(True):
        wide = jax.device_get(fit())
    for found, expected in zip(wide, fit(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_root_logger_is_left_to_the_application(tmp_path):
    program = """
import logging, pathlib, sys
import numpy as np
import hiconcept_jax as hc
from hiconcept_jax.networks import checkpoints
hc.fit, hc.run_concepts
path = pathlib.Path(sys.argv[1])
checkpoints.save_module(path, np.ones(2))
checkpoints.load_module(path, [])
print(logging.root.handlers, logging.root.level)
"""
    call = [sys.executable, "-c", program, str(tmp_path / "saved")]
    assert subprocess.check_output(call, text=True).strip() == "[] 30"


class Axes(NamedTuple):
    """A researcher's own concepts: coordinates, whose codes start from any origin."""

    directions: jax.Array
    origin: jax.Array

    @property
    def count(self):
        return len(self.directions)

    def encode(self, values):
        return values @ self.directions.T - self.origin

    def decode(self, codes):
        return (codes + self.origin) @ self.directions


def own_method(key, activations, head, count, origin=0.0):
    return Axes(jax.numpy.eye(count, activations.shape[1]), jax.numpy.full(count, origin))


def test_a_researchers_own_method_is_fitted_scored_and_removed():
    values, weight = np.random.default_rng(0).normal(size=(50, 3)), np.array([[2.0], [-1], [0]])
    head, sigmoid = hc.LinearHead(weight), expit
    concepts = hc.fit(jax.random.key(0), values, head, own_method, 3)
    whole = sigmoid(values @ weight)
    expected = (sigmoid(values @ weight - values * weight.T) - whole).T
    for effects in (hc.removal_effects, jax.jit(hc.removal_effects)):
        np.testing.assert_allclose(effects(concepts, head, values)[..., 1], expected, atol=1e-5)
    scores = hc.score(concepts, head, values)
    assert scores.recovering_accuracy == 1 and scores.explained_variance == pytest.approx(1)
    assert scores.cace == pytest.approx(abs(expected).mean(), abs=1e-5)

    moved = hc.score(
        hc.fit(jax.random.key(0), values, head, own_method, 3, origin=3.0), head, values
    )
    ablated = sigmoid(values @ weight - (values - values.mean(0)) * weight.T)
    assert moved.cace > 2 * scores.cace
    assert [moved.mean_ablation, scores.mean_ablation] == pytest.approx(
        [abs(ablated - whole).mean()] * 2, abs=1e-5
    )
    with pytest.raises(hc.UserError, match="lacks encode, decode, directions"):
        hc.score((), head, values)


@pytest.mark.parametrize("head_share", [0.0, 0.95])
def test_an_extra_loss_moves_the_fit_and_a_users_loop_leaves_the_statistics(head_share):
    values = 2 + np.random.default_rng(0).exponential(size=(200, 8)) ** 2
    head = hc.LinearHead(np.eye(8, 2))

    def first_is_silent(concepts, batch):
        return 50 * concepts.encode(batch)[:, 0].mean()

    plain, taught = (
        hc.fit(jax.random.key(0), values, head, count=4, steps=400, head_share=head_share, **more)
        for more in ({}, {"extra_loss": lambda *given: first_is_silent(*given)})
    )
    assert first_is_silent(taught, values) < 0.8 * first_is_silent(plain, values)

    def loss(concepts):
        error = concepts.decode(concepts.encode(values)) - values
        return (error**2).mean() + abs(hc.removal_effects(concepts, head, values)).mean()

    slopes = jax.tree.leaves_with_path(jax.grad(loss)(plain))
    moving = {path[-1].name for path, slope in slopes if slope.any()}
    assert moving == {"directions", "weight", "bias"}
    with pytest.raises(hc.UserError, match="extra_loss is for hiconcept"):
        hc.fit(jax.random.key(0), values, head, "pca", extra_loss=first_is_silent)
