"""Likeness as the head measures it: a stretch of the directions that ψ reads.

A prompted model's answer can be a hundredth of its last vector's variance. Cosines and squared
errors then spend themselves on the rest. A method is therefore fitted on stretched activations,
with a head that undoes the stretch, so that the classifier is the same.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts.training import ExtraLoss, Task, with_training_head
from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.compiling import quick_jit, seed_from, split_key
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.heads import Head, LogitFunction
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.core.scoring import classify

_SAMPLE_POSITIONS = 8192
_POSITIONS_AT_ONCE = 2048
_FEWEST_ROWS = 32
_MOST_AXES = 128
_EXACT_WIDTH = 1024
_MOST_BATCHES = 16
_READ_SHARE = 0.995  # Of the variance that G reads, what the axes that are kept must hold.
_BLENDS = 3072


@nnx.dataclass
class Stretch(nnx.Module):
    """A symmetric linear map that multiplies lengths along a few orthonormal axes."""

    centre: Float[Array, " D"] = nnx.data()
    axes: Float[Array, "R D"] = nnx.data()
    factors: Float[Array, " R"] = nnx.data()

    def vectors(self, vectors: Float[Array, "*rows D"], power: int = 1) -> Float[Array, "*rows D"]:
        """Stretches differences between activations. The power -1 undoes that."""
        return vectors + (vectors @ self.axes.T * (self.factors**power - 1)) @ self.axes

    def points(self, values: Float[Array, "*rows D"], power: int = 1) -> Float[Array, "*rows D"]:
        return self.centre + self.vectors(values - self.centre, power)

    def undone_after(self, readout: Affine) -> Affine:
        bias = jnp.zeros_like(self.centre) if readout.bias is None else readout.bias
        return Affine(self.vectors(readout.weight, -1), self.points(bias, -1))


@nnx.dataclass
class Stretched(ConceptModel):
    """Concepts that were fitted on stretched activations, as a model of the real ones."""

    inner: ConceptModel = nnx.data()
    stretch: Stretch = nnx.data()

    @property
    def mean(self) -> Float[Array, " D"]:  # type: ignore[override]
        return self.stretch.points(self.inner.mean, -1)

    @property
    def directions(self) -> Float[Array, "K D"]:  # type: ignore[override]
        return self.stretch.vectors(self.inner.directions, -1)

    @property
    def readout(self) -> Affine:  # type: ignore[override]
        return self.stretch.undone_after(self.inner.readout)

    @property
    def has_context(self) -> bool:  # type: ignore[override]
        return self.inner.has_context

    @property
    def count(self) -> int:
        return self.inner.count

    def stretched(self, vectors: Float[Array, "*rows D"]) -> Float[Array, "*rows D"]:
        return self.stretch.vectors(vectors)

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return self.inner.codes(self.stretch.points(values))

    def features(self, codes: Float[Array, "*rows K"]) -> Float[Array, "*rows H"]:
        return self.inner.features(codes)

    def features_without(
        self, codes: Float[Array, "*rows K"]
    ) -> Callable[[Int[Array, ""]], Float[Array, "*rows H"]]:
        return self.inner.features_without(codes)


class HeadView(NamedTuple):
    """The directions that ψ reads: the leading eigenvectors of G, the mean of JᵀFJ.

    J is the Jacobian of ψ, and F is the Fisher matrix of its output.
    """

    axes: Float[np.ndarray, "R D"]
    strengths: Float[np.ndarray, " R"]  # Eigenvalues, scaled so that G reads the whole variance.
    slopes: Float[np.ndarray, "R D"]  # How an activation goes with its place along each axis.
    explained: float  # The share of the variance that those places predict.


def as_head_sees(
    key: PRNGKeyArray, task: Task, head_share: float, blend_share: float
) -> tuple[Task, Callable[[Any], ConceptModel]]:
    """Returns the task with blended rows and stretched, and the way back for its concepts."""
    blend_share *= task.train.longest == 1
    if not (head_share or blend_share):
        return task, _unchanged
    plain = with_training_head(task)
    rows, head = plain.train, plain.head
    if not (view := head_view(key, rows, head)):
        return task, _unchanged
    if blend_share:
        rows = with_blends(seed_from(key), rows, head, view, blend_share)
    if view.explained >= head_share:
        return plain._replace(train=rows), _unchanged
    gains = view.strengths * (head_share - view.explained) / (1 - head_share)
    arrays: Any = task.train.moments().mean, view.axes, np.sqrt(1 + gains)
    stretch = jax.device_put(on_host := Stretch(*(array.astype(np.float32) for array in arrays)))
    shards: Any = [_StretchedShard(shard, on_host) for shard in rows.shards]
    rows, head = dataclasses.replace(rows, shards=shards), _AfterStretch(head, stretch, head.output)
    extra = task.extra_loss and functools.partial(_on_real_activations, task.extra_loss, stretch)
    return task._replace(train=rows, head=head, extra_loss=extra), lambda concepts: Stretched(
        concepts, stretch
    )


def head_view(key: PRNGKeyArray, rows: ActivationSet, head: Head) -> HeadView | None:
    """Estimates G on a sample of the rows. Returns None where ψ has no slope."""
    size = min(len(rows), max(1, _POSITIONS_AT_ONCE // rows.longest))
    batches = min(_MOST_BATCHES, -(-max(_SAMPLE_POSITIONS // rows.longest, _FEWEST_ROWS) // size))
    drawn = np.resize(np.random.default_rng(0).permutation(len(rows)), (batches, size))
    metric = sum(
        sharding.to_host(_fisher_sample(own, head, rows.take(batch))).astype(np.float64)
        for own, batch in zip(split_key(key, batches), drawn, strict=True)
    )
    strengths, axes = leading_eigenvectors(np.asarray(metric))
    sample = rows.sample(_POSITIONS_AT_ONCE, seed=0).astype(np.float64)
    sample -= sample.mean(axis=0)
    places = sample @ axes
    read = strengths.clip(0) * places.var(axis=0)
    if not read.sum() > 0:
        return None
    order = np.argsort(-read)[:_MOST_AXES]
    kept = order[: np.searchsorted(np.cumsum(read[order]), _READ_SHARE * read.sum()) + 1]
    slopes, whole = np.linalg.lstsq(places[:, kept], sample)[0], sample.var(axis=0).sum()
    explained = float((places[:, kept] @ slopes).var(axis=0).sum() / whole)
    return HeadView(axes.T[kept], strengths[kept] * whole / read[kept].sum(), slopes, explained)


def leading_eigenvectors(
    matrix: Float[np.ndarray, "D D"],
) -> tuple[Float[np.ndarray, " R"], Float[np.ndarray, "D R"]]:
    """Returns the eigenvalues and eigenvectors of a positive matrix. A wide one gives the leading.

    All of them would take half a minute at the width of a 7B model, and G has few that count.
    """
    if len(matrix) <= _EXACT_WIDTH:
        return np.linalg.eigh(matrix)
    probes = np.random.default_rng(0).normal(size=(len(matrix), 2 * _MOST_AXES))
    basis = np.linalg.qr(matrix @ probes)[0]
    values, vectors = np.linalg.eigh(basis.T @ matrix @ basis)
    return values, basis @ vectors


def with_blends(
    seed: int, rows: ActivationSet, head: Head, view: HeadView, share: float
) -> ActivationSet:
    """Adds rows that were moved, in what ψ reads, part of the way to another. ψ labels them.

    Few real rows lie near a boundary between classes, and a fit learns those by heart.
    """
    rng = np.random.default_rng(seed)
    first, second = (rows.at_positions(drawn) for drawn in rng.choice(len(rows), (2, _BLENDS)))
    moves = rng.uniform(size=(_BLENDS, 1)) * ((second - first) @ view.axes.T)
    values, places = (first + moves @ view.slopes).astype(np.float32), np.arange(_BLENDS)
    blends = ActivationSet([values], 0 * places, places, 0 * places + 1, np.empty((_BLENDS, 0)))
    repeats = max(1, round(_BLENDS * (1 - share) / share / len(rows)))
    real = rows.subset(np.tile(np.arange(len(rows)), repeats))
    answers = blends.map(lambda batch: classify(head, batch)[0])
    used = np.resize(places, round(len(real) * share / (1 - share)))
    return ActivationSet(
        [*real.shards, values],
        np.append(real.shard_of, np.full_like(used, len(real.shards))),
        np.append(real.starts, used),
        np.append(real.lengths, np.ones_like(used)),
        np.concatenate([real.probabilities, answers[used]]),
    )


def _on_real_activations(
    loss: ExtraLoss, stretch: Stretch, concepts: ConceptModel, batch: Activations
) -> Float[Array, ""]:
    return loss(
        Stretched(concepts, stretch), batch._replace(values=stretch.points(batch.values, -1))
    )


def _unchanged(concepts: ConceptModel) -> ConceptModel:
    return concepts


@quick_jit
def _fisher_sample(key: PRNGKeyArray, head: Head, batch: Activations) -> Float[Array, "D D"]:
    """Returns a matrix whose expected value is JᵀFJ, summed over the positions."""

    def score(values: Float[Array, "B P D"]) -> Float[Array, ""]:
        logs = head.output.log_options(head(values, batch.mask))
        signs = jax.random.rademacher(key, logs.shape, logs.dtype)
        return jnp.sum(jax.lax.stop_gradient(signs * jnp.exp(logs / 2)) * logs)

    gradients = jnp.where(batch.mask[..., None], jax.grad(score)(batch.values), 0)
    return jnp.einsum("bpd,bpe->de", gradients, gradients)


@dataclasses.dataclass(frozen=True)
class _StretchedShard:
    """Stretches positions as they are read, since a shard can be larger than the memory."""

    shard: Float[np.ndarray, "positions D"]
    stretch: Stretch

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shard.shape

    def __getitem__(self, places: Any) -> Any:
        values: Any = self.shard[places].astype(np.float32, copy=False)
        return self.stretch.points(values)


@nnx.dataclass
class _AfterStretch(Head):
    head: Head = nnx.data()
    stretch: Stretch = nnx.data()
    output: Output = nnx.static()

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        return self.head(self.stretch.points(values, -1), mask)

    def after(self, readout: Affine) -> LogitFunction:
        return self.head.after(self.stretch.undone_after(readout))
