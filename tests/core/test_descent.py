import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hiconcept_jax import UserError
from hiconcept_jax.app.monitors import CheckpointMonitor
from hiconcept_jax.core.descent import Feed, Monitor, Optimizer, descend

X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
Y = X @ np.float32([1, -2, 3]) + np.float32(np.random.default_rng(1).normal(size=64))


def noisy_regression(weights, scale, batch, key):
    x, y = batch
    return {"error": scale * jnp.mean((x @ weights - y + 0.01 * jax.random.normal(key)) ** 2)}


def run(monitor=None, scale=1.0, **feed):
    return descend(
        noisy_regression,
        jnp.zeros(3),
        scale,
        feed=Feed(lambda rows: (X[rows], Y[rows]), 64, 16, **feed),
        optimizer=Optimizer(600, 0.05, final_share=0.0),
        key=jax.random.key(0),
        monitor=monitor or Monitor(),
        phase="fit",
    )


def test_descent_finds_the_least_squares_solution():
    np.testing.assert_allclose(run(), np.linalg.lstsq(X, Y)[0], atol=0.02)


def test_streaming_gives_the_same_result():
    np.testing.assert_allclose(run(device_bytes=1000), run(), atol=1e-6)


class Killed(CheckpointMonitor):
    def update(self, state):
        super().update(state)
        if state.step >= 3:
            raise KeyboardInterrupt


def test_resuming_gives_the_same_result_even_past_a_damaged_checkpoint(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(Killed(tmp_path, seconds=0), device_bytes=1000)
    assert sorted(path.name for path in (tmp_path / "fit").iterdir()) == ["2", "3"]
    for path in (tmp_path / "fit/3").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:10])
    resumed, whole = CheckpointMonitor(tmp_path, 60), CheckpointMonitor(tmp_path / "whole", 60)
    np.testing.assert_array_equal(run(resumed, device_bytes=1000), run(whole, device_bytes=1000))
    assert resumed.curves == whole.curves


def test_a_diverging_loss_is_an_error():
    with pytest.raises(UserError, match="diverged"):
        run(scale=float("inf"))
