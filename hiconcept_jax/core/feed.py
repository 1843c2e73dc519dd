"""Shuffled batches for the gradient loop. A step's batch depends on the seed and the step alone."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from hiconcept_jax.core import sharding
from hiconcept_jax.core.prefetch import prefetched

_DEVICE_BYTES = 1 << 29


class Window(NamedTuple):
    """The rows on the device for a stretch of steps, and each step's batch among them."""

    first_step: int
    pool: Any  # A pytree of [rows, ...].
    batches: Int[Array, "steps B"]


@dataclasses.dataclass(frozen=True)
class Feed:
    take: Callable[[Int[np.ndarray, " n"]], Any]  # From row numbers to a pytree of [n, ...].
    row_count: int
    batch_size: int
    # Runs on the device as rows arrive there, so that steps need not repeat it.
    derive: Callable[[Any], Any] | None = None
    device_bytes: int = _DEVICE_BYTES

    def batch_shapes(self) -> Any:
        rows = self.take(np.arange(min(self.batch_size, self.row_count)))
        return jax.eval_shape(self.derive or (lambda rows: rows), rows)

    def windows(self, seed: int, start: int, stop: int) -> Iterator[Window]:
        """One window if all rows fit on the device; otherwise they stream through it."""
        size = min(self.batch_size, self.row_count)
        shapes = jax.tree.leaves(self.batch_shapes())
        row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in shapes) // size
        shuffled = functools.lru_cache(1)(functools.partial(self._shuffled, seed))
        per_epoch = self.row_count // size

        def batches(first: int, count: int) -> Int[np.ndarray, "count B"]:
            places = (divmod(step, per_epoch) for step in range(first, first + count))
            return np.stack([shuffled(epoch)[i * size : (i + 1) * size] for epoch, i in places])

        if self.row_count * row_bytes <= self.device_bytes:
            yield self._window(0, self.take(np.arange(self.row_count)), batches(0, stop))
            return
        count = max(1, self.device_bytes // (8 * size * row_bytes))
        in_order = np.arange(count * size, dtype=np.int32).reshape(count, size)
        firsts = range(start, stop, count)
        pools = prefetched(lambda first: self.take(batches(first, count).ravel()), firsts)
        for first, pool in zip(firsts, pools, strict=True):
            yield self._window(first, pool, in_order)

    def _window(self, first_step: int, pool: Any, batches: Int[np.ndarray, "steps B"]) -> Window:
        pool, batches = sharding.replicated((pool, batches))
        return Window(first_step, self.derive(pool) if self.derive else pool, batches)  # type: ignore[arg-type]

    def _shuffled(self, seed: int, epoch: int) -> Int[np.ndarray, " N"]:
        return np.random.default_rng([seed, epoch]).permutation(self.row_count).astype(np.int32)
