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
    device_bytes: int = _DEVICE_BYTES

    def windows(self, seed: int, start: int, stop: int) -> Iterator[Window]:
        """One window if all rows fit on the device; otherwise they stream through it."""
        size = min(self.batch_size, self.row_count)
        row_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.take(np.arange(1))))
        shuffled = functools.lru_cache(1)(functools.partial(self._shuffled, seed))
        per_epoch = self.row_count // size

        def batches(first: int, count: int) -> Int[np.ndarray, "count B"]:
            places = (divmod(step, per_epoch) for step in range(first, first + count))
            return np.stack([shuffled(epoch)[i * size : (i + 1) * size] for epoch, i in places])

        if self.row_count * row_bytes <= self.device_bytes:
            pool = self.take(np.arange(self.row_count))
            yield Window(0, *sharding.replicated((pool, batches(0, stop))))
            return
        count = max(1, self.device_bytes // (8 * size * row_bytes))
        in_order = np.arange(count * size, dtype=np.int32).reshape(count, size)
        firsts = range(start, stop, count)
        pools = prefetched(lambda first: self.take(batches(first, count).ravel()), firsts)
        for first, pool in zip(firsts, pools, strict=True):
            yield Window(first, *sharding.replicated((pool, in_order)))

    def _shuffled(self, seed: int, epoch: int) -> Int[np.ndarray, " N"]:
        return np.random.default_rng([seed, epoch]).permutation(self.row_count).astype(np.int32)
