"""Activations as a padded batch on the device, and as an unpadded set on the host."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core import sharding
from hiconcept_jax.core.batching import PlannedBatch, plan_batches, prefetched

_BATCH_ELEMENTS = 1 << 20
_ROWS_OF_A_SMALL_JOB, _SMALL_BATCH = range(33, 2049), 256


class Activations(NamedTuple):
    """P is 1 for a pooled vector, the tokens of a text, or the cells of an image."""

    values: Float[Array, "B P D"]
    mask: Bool[Array, "B P"]  # False on padding, which follows the real positions.


def one_position(vectors: Float[Array, "B D"]) -> Activations:
    """Wraps pooled vectors as a batch in which each row has one position."""
    return Activations(vectors[:, None], jnp.ones((len(vectors), 1), bool))


class Moments(NamedTuple):
    mean: Float[np.ndarray, " D"]
    deviation: float  # One number for all D coordinates.


@dataclasses.dataclass(frozen=True)
class ActivationSet:
    """Rows that lie end to end in shards. The shards may be memory-mapped files of any size."""

    shards: Sequence[Float[np.ndarray, "positions D"]]
    shard_of: Int[np.ndarray, " N"]
    starts: Int[np.ndarray, " N"]
    lengths: Int[np.ndarray, " N"]
    probabilities: Float[np.ndarray, "N C"]  # The classifier's own output.
    gradients: "ActivationSet | None" = None  # Of the prediction, for the same rows.
    threshold: float | None = None  # The classifier's, by which a stand-in for it decides too.

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def width(self) -> int:
        return self.shards[0].shape[1]

    @property
    def longest(self) -> int:
        return int(self.lengths.max())

    def subset(self, rows: Int[np.ndarray, " n"]) -> "ActivationSet":
        return dataclasses.replace(
            self,
            shard_of=self.shard_of[rows],
            starts=self.starts[rows],
            lengths=self.lengths[rows],
            probabilities=self.probabilities[rows],
            gradients=self.gradients and self.gradients.subset(rows),
        )

    def positions(self) -> "ActivationSet":
        """Each real position as a row of its own, for methods that never run ψ."""
        rows, within = _numbered(self.lengths)
        starts, nothing = self.starts[rows] + within, np.empty((len(rows), 0), np.float32)
        return ActivationSet(self.shards, self.shard_of[rows], starts, np.ones_like(rows), nothing)

    def take(self, rows: Int[np.ndarray, " B"], length: int | None = None) -> Activations:
        """Still on the host."""
        mask = np.arange(length or self.longest) < self.lengths[rows, None]
        row, position = np.nonzero(mask)
        vectors = self._gather(rows[row], position)
        if mask.all():
            return Activations(vectors.reshape(*mask.shape, self.width), mask)  # type: ignore[arg-type]
        values = np.zeros((*mask.shape, self.width), np.float32)
        values[mask] = vectors
        return Activations(values, mask)  # type: ignore[arg-type]

    def vectors(self, count: int = 1024) -> Iterator[Float[np.ndarray, "n D"]]:
        """Every real position, row after row, about `count` at a time."""
        step = max(1, int(count // self.lengths.mean()))
        for first in range(0, len(self), step):
            row, position = _numbered(self.lengths[first : first + step])
            yield self._gather(first + row, position)

    def sample(self, count: int, seed: int) -> Float[np.ndarray, "n D"]:
        """Up to `count` real positions, drawn without replacement, in random order."""
        total = self.lengths.sum()
        rng = np.random.default_rng(seed)
        return self.at_positions(rng.choice(total, min(count, total), replace=False))

    def at_positions(self, drawn: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n D"]:
        """Positions are numbered through all rows."""
        ends = np.cumsum(self.lengths)
        rows = np.searchsorted(ends, drawn, side="right")
        return self._gather(rows, drawn - (ends - self.lengths)[rows])

    def _gather(
        self, rows: Int[np.ndarray, " n"], positions: Int[np.ndarray, " n"]
    ) -> Float[np.ndarray, "n D"]:
        shard_of, places = self.shard_of[rows], self.starts[rows] + positions
        if len(shards := np.unique(shard_of)) == 1:
            return self.shards[shards[0]][places].astype(np.float32, copy=False)
        vectors = np.empty((len(rows), self.width), np.float32)
        for shard in shards:
            inside = shard_of == shard
            vectors[inside] = self.shards[shard][places[inside]]
        return vectors

    def moments(self) -> Moments:
        origin = self.row(0)[0].astype(np.float32)  # Shifting first keeps the squares small.
        total, squares = np.zeros(self.width), 0.0
        for vectors in self.vectors(256):  # Few enough for float32 sums, and for the cache.
            vectors -= origin
            total += vectors.sum(axis=0)
            squares += np.einsum("nd,nd->n", vectors, vectors).sum(dtype=float)
        count = self.lengths.sum()
        variance = (squares / count - np.sum((total / count) ** 2)) / self.width
        return Moments((origin + total / count).astype(np.float32), float(max(variance, 0) ** 0.5))

    def map(self, function: Callable[..., Any], *by_row: np.ndarray) -> Any:
        """Applies `function` batch by batch. Its results, a pytree of [B, ...], keep row order.

        It gets the batch's `Activations`, and then the batch's part of each array in `by_row`.
        """
        results, order = [], []
        for batch, result in self._results(function, *by_row):
            results.append(jax.tree.map(lambda x, n=batch.size: x[:n], result))
            order.append(batch.rows[: batch.size])
        unsort = np.argsort(np.concatenate(order))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[unsort], *results)

    def map_positions(
        self, function: Callable[[Activations], Float[Array, "B P X"]]
    ) -> list[Float[np.ndarray, "P X"]]:
        """As `map`, for a result at each position. Each row's comes without padding."""
        results: dict[int, np.ndarray] = {}
        for batch, padded in self._results(function):
            results |= {row: padded[i, : self.lengths[row]] for i, row in enumerate(batch.rows)}
        return [results[row] for row in range(len(self))]

    def _results(
        self, function: Callable[..., Any], *by_row: np.ndarray
    ) -> Iterator[tuple[PlannedBatch, Any]]:
        # The splits of a small job share one shape, and so their programs.
        small = self.lengths.max(initial=0) == 1 and len(self) in _ROWS_OF_A_SMALL_JOB
        positions = min(_BATCH_ELEMENTS // self.width, _SMALL_BATCH if small else _BATCH_ELEMENTS)
        planned = plan_batches(self.lengths, positions, full=small)
        for batch, taken in prefetched(lambda b: (b, self.take(b.rows, b.length)), planned):
            given = sharding.split_rows((taken, *(array[batch.rows] for array in by_row)))
            yield batch, jax.tree.map(sharding.to_host, function(*given))

    def row(self, row: int) -> Float[np.ndarray, "P D"]:
        start = self.starts[row]
        return self.shards[self.shard_of[row]][start : start + self.lengths[row]]


def _numbered(lengths: Int[np.ndarray, " N"]) -> tuple[Int[np.ndarray, " n"], ...]:
    """Each position's row, and its place in that row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
