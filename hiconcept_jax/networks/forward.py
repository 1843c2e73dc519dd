"""Runs φ and ψ over texts, in batches that waste little on padding."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import Activations, ActivationSet, one_position
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import Step, padded_steps
from hiconcept_jax.networks.network import Batch, Inputs, Network
from hiconcept_jax.networks.store import WHOLE_TEXT, Shard, activation_set
from hiconcept_jax.networks.tokenizing import packing

# From this many batches on, the padding that more shapes save outweighs compiling them.
_BATCHES_FOR_FINE_SHAPES = 50
_FEW = 2


def activations_of(classifier: Network, layer: int, texts: Sequence[str]) -> ActivationSet:
    """Runs the classifier on texts that are in no store, and holds the result in memory."""
    shards = list(run_batches(classifier, classifier.prepare(texts), layer))
    return activation_set(shards, classifier.threshold)


def class_logits(head: Head, vectors: Float[Array, "B H"]) -> Float[Array, "B C"]:
    """Returns a logit for each class. A head with one logit gives each class half of it."""
    logits = head(*one_position(vectors))
    return jnp.concatenate([-logits, logits], axis=1) / 2 if head.output.has_one_logit else logits


def head_outputs(head: Head, vectors: Float[np.ndarray, "N H"]) -> list[Float[np.ndarray, "N C"]]:
    """Returns the classes' logits and their probabilities, from programs of few shapes."""
    found = _head_outputs(head, np.pad(vectors, ((0, -len(vectors) % 64), (0, 0))))
    return [sharding.to_host(array)[: len(vectors)] for array in found]


@quick_jit
def _head_outputs(head: Head, vectors: Float[Array, "B H"]) -> tuple[Array, Array]:
    with full_precision():
        return class_logits(head, vectors), classify(head, one_position(vectors))[0]


def run_batches(classifier: Network, inputs: Inputs, layer: int) -> Iterator[Shard]:
    phi, psi = classifier.phi(layer), classifier.psi(layer)
    may_pack = classifier.reads_packed and layer == LAST_LAYER

    def compute(tokens: Batch) -> tuple[Array, ...]:
        with full_precision():
            batch = Activations(*phi(tokens))
        return *batch, *classify(psi, batch)

    for rows, (values, mask, probabilities, finite) in classifier.batches.run(
        "the forward pass" if layer == LAST_LAYER else f"the forward pass at layer {layer}",
        np.arange(len(inputs.lengths)),
        functools.partial(plan, inputs, may_pack, shape_cost=classifier.shape_cost),
        compute,
    ):
        require_finite(finite)
        yield shard_of(inputs, rows, layer, Activations(values, mask), probabilities)


def require_finite(finite: Bool[np.ndarray, " n"]) -> None:
    if not finite.all():
        raise UserError(
            f"The model gives NaN or infinite activations for {np.sum(~finite)} of "
            f"{len(finite)} texts in a batch. Its weights may be damaged or may overflow: "
            "check the checkpoint, and use model.dtype=float32."
        )


def shard_of(
    inputs: Inputs,
    rows: Int[np.ndarray, " n"],
    layer: int,
    batch: Any,
    probabilities: Float[np.ndarray, "n C"],
) -> Shard:
    """Packs those rows' activations, which are on the host, as the store keeps them."""
    values, mask = batch
    lengths = np.asarray(mask.sum(axis=1), np.int32)
    spans = [
        inputs.offsets(row) if layer >= 0 else np.zeros((length, 2), np.int32)
        for row, length in zip(rows, lengths, strict=True)
    ]
    cuts = [inputs.offsets(r).max() if inputs.truncated[r] else WHOLE_TEXT for r in rows]
    return Shard(
        values=values[mask],
        offsets=np.concatenate(spans).astype(np.int32),
        rows=rows,
        lengths=lengths,
        probabilities=probabilities,
        read_until=np.array(cuts, np.int32),
    )


def plan(
    inputs: Inputs,
    may_pack: bool,
    rows: Int[np.ndarray, " n"],
    positions: int,
    shape_cost: int = 0,
) -> list[Step]:
    """Cuts the rows into batches of about `positions` tokens for each device.

    Short texts are packed, so that all calls of a job share one shape, and so one program.
    """
    lengths = inputs.lengths[rows]

    def padded(chosen: Bool[np.ndarray, " n"], fine: bool) -> list[Step]:
        own = rows[chosen]
        return list(padded_steps(inputs.batch, inputs.lengths, own, positions, fine, shape_cost))

    fine = lengths.sum() >= _BATCHES_FOR_FINE_SHAPES * positions * jax.device_count()
    if not (may_pack and positions >= packing.ROW_LENGTH):
        return padded(lengths >= 0, fine)
    short = lengths <= packing.ROW_LENGTH
    packed = packed_steps(inputs, rows[short], positions, shape_cost)
    # A text that takes over half a row shares it with none like it, and may waste less if padded.
    halves = lengths <= packing.ROW_LENGTH // 2
    lone, pairs = (
        padded(short & ~halves, True),
        packed_steps(inputs, rows[halves], positions, shape_cost),
    )
    compiling = shape_cost * len({step.shape for step in lone})
    pays = sum(step.tokens for step in lone + pairs) + compiling < sum(s.tokens for s in packed)
    return padded(~short, fine) + (lone + pairs if pays else packed)


def packed_steps(
    inputs: Any, rows: Int[np.ndarray, " n"], positions: int, shape_cost: int = 0
) -> list[Step]:
    """Plans texts that each fit into a row of `packing.ROW_LENGTH` tokens."""
    filled = [rows[texts] for texts in packing.fill_rows(inputs.lengths[rows])]
    count = max(1, positions // packing.ROW_LENGTH)
    # A few texts go row by row, unless the model is so small that a whole batch costs nothing.
    if len(filled) < count // _FEW and shape_cost < _FEW * positions:
        count = 1
    count, steps = count * jax.device_count(), []
    for first in range(0, len(filled), count):
        own = filled[first : first + count]
        places = [n * packing.ROW_TEXTS + np.arange(len(texts)) for n, texts in enumerate(own)]
        starts = [np.cumsum(inputs.lengths[texts]) - inputs.lengths[texts] for texts in own]
        steps.append(
            Step(
                *(np.concatenate(own), np.concatenate(places), (count, packing.ROW_LENGTH)),
                functools.partial(packing.pack, inputs, own + [own[-1]] * (count - len(own))),
                *(packing.ROW_TEXTS, np.concatenate(starts)),
            )
        )
    return steps
