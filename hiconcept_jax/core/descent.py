"""The one gradient loop. Steps run on the device; the host only watches between stretches."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hiconcept_jax.base import hosts
from hiconcept_jax.base.errors import require
from hiconcept_jax.core import sharding
from hiconcept_jax.core.batching import prefetched
from hiconcept_jax.core.compiling import first_program, quick_jit, seed_from

Params = TypeVar("Params")
Terms = dict[str, Float[Array, "*fits"]]  # With an axis where several fits run side by side.
# loss(params, fixed, batch, key) gives named terms, and their sum is minimised. It is a static
# argument of the compiled loop, so a top-level function compiles once for all seeds and weights.
Loss = Callable[[Any, Any, Any, PRNGKeyArray], Terms]

_CURVE_POINTS = 50
_STRETCH_SECONDS = 1.0


_DEVICE_BYTES = 1 << 29


class Window(NamedTuple):
    """The rows on the device for a stretch of steps, and each step's batch among them."""

    first_step: int
    pool: Any  # A pytree of [rows, ...].
    batches: Int[Array, "steps B"]


@dataclasses.dataclass(frozen=True)
class Feed:
    """Shuffled batches. A step's batch depends on the seed and the step alone."""

    take: Callable[[Int[np.ndarray, " n"]], Any]  # From row numbers to a pytree of [n, ...].
    row_count: int
    batch_size: int
    # Runs on the device as rows arrive there, so that steps need not repeat it.
    derive: Callable[[Any], Any] | None = None
    device_bytes: int = _DEVICE_BYTES

    @functools.cached_property
    def batch_shapes(self) -> Any:
        rows = self.take(np.arange(min(self.batch_size, self.row_count)))
        return jax.eval_shape(self.derive or (lambda rows: rows), rows)

    def windows(self, seed: int, start: int, stop: int) -> Iterator[Window]:
        """One window if all rows fit on the device; otherwise they stream through it."""
        size, count = min(self.batch_size, self.row_count), self._streamed_steps()
        shuffled = functools.lru_cache(1)(functools.partial(self._shuffled, seed))
        per_epoch = self.row_count // size

        def batches(first: int, count: int) -> Int[np.ndarray, "count B"]:
            places = (divmod(step, per_epoch) for step in range(first, first + count))
            return np.stack([shuffled(epoch)[i * size : (i + 1) * size] for epoch, i in places])

        if not count:
            yield self._window(0, self.take(np.arange(self.row_count)), batches(0, stop))
            return
        in_order = np.arange(count * size, dtype=np.int32).reshape(count, size)
        firsts = range(start, stop, count)
        pools = prefetched(lambda first: self.take(batches(first, count).ravel()), firsts)
        for first, pool in zip(firsts, pools, strict=True):
            yield self._window(first, pool, in_order)

    def window_shapes(self, steps: int) -> Window:
        size, count = min(self.batch_size, self.row_count), self._streamed_steps()
        rows = count * size or self.row_count
        pool = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), self.batch_shapes
        )
        return Window(0, pool, jax.ShapeDtypeStruct((count or steps, size), np.int32))  # type: ignore[arg-type]

    def _streamed_steps(self) -> int:
        """Returns the steps of one window, or 0 if all rows fit on the device."""
        size = min(self.batch_size, self.row_count)
        shapes = jax.tree.leaves(self.batch_shapes)
        row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in shapes) // size
        fits = self.row_count * row_bytes <= self.device_bytes
        return 0 if fits else max(1, self.device_bytes // (8 * size * row_bytes))

    def _window(self, first_step: int, pool: Any, batches: Int[np.ndarray, "steps B"]) -> Window:
        pool, batches = sharding.replicated((pool, batches))
        return Window(first_step, self.derive(pool) if self.derive else pool, batches)  # type: ignore[arg-type]

    def _shuffled(self, seed: int, epoch: int) -> Int[np.ndarray, " N"]:
        return np.random.default_rng([seed, epoch]).permutation(self.row_count).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Adam. The rate rises for `warmup_steps`, then falls linearly to `final_share` of itself."""

    steps: int
    learning_rate: float
    warmup_steps: int = 0
    final_share: float = 1.0
    clip_norm: float = 0.0  # 0: no clipping.

    def schedule(self) -> optax.Schedule:
        peak, warmup = self.learning_rate, self.warmup_steps
        rise = optax.linear_schedule(peak / (warmup + 1), peak, warmup)
        fall = optax.linear_schedule(peak, peak * self.final_share, self.steps - warmup)
        return optax.join_schedules([rise, fall], [warmup]) if warmup else fall

    def build(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(clip, optax.adam(self.schedule()))


class State(NamedTuple):
    step: Int[Array, ""]
    params: Any
    optimizer: Any
    curves: dict[str, Float[Array, "points *fits"]]  # Each term's mean over stretches of steps.


@dataclasses.dataclass(frozen=True)
class LossCurves:
    """How each term of the loss went during one phase."""

    phase: str
    steps: int
    terms: dict[str, list[float]]

    def of_fit(self, fit: int) -> "LossCurves":
        """Returns one fit's curves, from those of several that ran side by side."""
        own = {name: np.array(curve)[:, fit].tolist() for name, curve in self.terms.items()}
        return dataclasses.replace(self, terms=own)


class Monitor:
    """Watches the phases of a fit. This one does nothing; others show progress and checkpoint."""

    def begin(self, phase: str, state: State, steps: int) -> State:
        """Returns the state to go on from: the one given, or a later one that was saved."""
        return state

    def update(self, state: State) -> None:
        """Called between stretches of steps. The next stretch overwrites the state's buffers."""

    def end(self, state: State) -> None:
        """Called once the phase is complete."""


def descend(
    loss: Loss,
    params: Params,
    fixed: Any,
    *,
    feed: Feed,
    optimizer: Optimizer,
    key: PRNGKeyArray,
    monitor: Monitor,
    phase: str,
    light: bool = False,
) -> Params:
    """Minimises `loss` over `params`. Where it pauses or resumes never changes the result.

    `light` says that steps are so cheap that compiling them is a large part of the time.
    """
    steps = optimizer.steps
    if steps == 0:
        return params
    seed, advance = seed_from(key), _advance_lightly if light else _advance_at_full_speed
    params, fixed, key = sharding.replicated((params, fixed, key))
    start = _start(loss, optimizer, params, fixed, feed.batch_shapes, key)
    state = sharding.replicated(monitor.begin(phase, start, steps))
    step, stretch = int(state.step), 1
    for window in feed.windows(seed, step, steps) if step < steps else ():
        while step < (end := min(steps, window.first_step + len(window.batches))):
            began, count = time.monotonic(), min(stretch, end - step)
            state, finite = advance(loss, optimizer, state, fixed, window, key, step + count)
            step = int(state.step)
            require(
                finite,
                f"The loss diverged to NaN or infinity in the phase {phase!r}, by step {step}. "
                "Lower the learning_rate setting, or the weights of the losses.",
            )
            seconds = max(time.monotonic() - began, 1e-6)
            stretch = hosts.largest(max(1, int(count * _STRETCH_SECONDS / seconds)))
            monitor.update(state)
    monitor.end(state)
    return state.params


def compile_light_descent(
    loss: Loss, params: Any, fixed: Any, *, feed: Feed, optimizer: Optimizer, key: PRNGKeyArray
) -> None:
    """Compiles what `descend` will run on arrays of these shapes, if it is `light`."""
    params, fixed, key = sharding.replicated((params, fixed, key))
    state = sharding.replicated(_start(loss, optimizer, params, fixed, feed.batch_shapes, key))
    window = feed.window_shapes(optimizer.steps)
    first_program(lambda: _advance_lightly(loss, optimizer, state, fixed, window, key, 0))


def _start(
    loss: Loss, optimizer: Optimizer, params: Any, fixed: Any, batch: Any, key: PRNGKeyArray
) -> State:
    shapes = jax.eval_shape(loss, params, fixed, batch, key)
    return _zeros(optimizer, tuple((name, term.shape) for name, term in shapes.items()), params)


@functools.partial(quick_jit, static_argnums=(0, 1))
def _zeros(optimizer: Optimizer, terms: tuple[tuple[str, Any], ...], params: Any) -> State:
    points = min(_CURVE_POINTS, optimizer.steps)
    curves = {name: jnp.zeros((points, *shape)) for name, shape in terms}
    # The copy keeps the caller's arrays alive when the loop overwrites the state in place.
    params = jax.tree.map(jnp.copy, params)
    return State(jnp.zeros((), jnp.int32), params, optimizer.build().init(params), curves)


def _advance(
    loss: Loss,
    optimizer: Optimizer,
    state: State,
    fixed: Any,
    window: Window,
    key: PRNGKeyArray,
    stop: int,
) -> tuple[State, Bool[Array, ""]]:
    """Runs up to step `stop`, and says whether the state is still finite."""
    transformation = optimizer.build()
    points = min(_CURVE_POINTS, optimizer.steps)
    steps_in_point = np.bincount(np.arange(optimizer.steps) * points // optimizer.steps)

    def total(params: Any, batch: Any, key: PRNGKeyArray) -> tuple[Array, Terms]:
        terms = loss(params, fixed, batch, key)
        return jnp.sum(jnp.stack(list(terms.values()))), terms

    def step(state: State) -> State:
        rows = window.batches[state.step - window.first_step]
        batch = sharding.constrain_rows(jax.tree.map(lambda pool: pool[rows], window.pool))
        step_key = jax.random.fold_in(key, state.step)
        gradient, terms = jax.grad(total, has_aux=True)(state.params, batch, step_key)
        updates, moments = transformation.update(gradient, state.optimizer, state.params)
        point = state.step * points // optimizer.steps
        share = 1 / jnp.asarray(steps_in_point)[point]
        curves = {name: state.curves[name].at[point].add(share * terms[name]) for name in terms}
        return State(state.step + 1, optax.apply_updates(state.params, updates), moments, curves)

    # A scan whose end is a run-time value, so that stretches of any length share one program.
    state = jax.lax.while_loop(lambda state: state.step < stop, step, state)
    leaves = jax.tree.leaves((state.params, state.curves))
    return state, jnp.isfinite(sum(jnp.sum(leaf) for leaf in leaves))


_advance_at_full_speed = jax.jit(_advance, static_argnums=(0, 1), donate_argnums=2)
_advance_lightly = quick_jit(_advance, static_argnums=(0, 1), donate_argnums=2)
