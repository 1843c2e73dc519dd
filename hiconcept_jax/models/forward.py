"""Runs φ and ψ over texts, in batches that waste little on padding."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.batching import plan_batches
from hiconcept_jax.core.errors import UserError
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.models.classifier import Batch, Classifier, Inputs
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.models.tokenizing import packing
from hiconcept_jax.storage.store import WHOLE_TEXT, Shard, activation_set

# From this many batches on, the padding that more shapes save outweighs compiling them.
_BATCHES_FOR_FINE_SHAPES = 100
_SMALLER_IF_OFTEN = 2


class Step(NamedTuple):
    rows: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]  # Of those rows among the results.
    shape: tuple[int, int]
    batch: Callable[[], Batch]


def batch_positions() -> int:
    """Tokens in a batch: on a CPU few enough to stay in its cache, elsewhere enough to fill it."""
    return 2048 if jax.default_backend() == "cpu" else 32768


def activations_of(
    classifier: Classifier, layer: int, texts: Sequence[str], often: bool = False
) -> ActivationSet:
    """Runs the classifier on texts that are in no store, and holds the result in memory.

    `often` says that many such calls will follow, so that one shape for all beats a tight fit.
    """
    return activation_set(list(run_batches(classifier, classifier.prepare(texts), layer, often)))


def run_batches(
    classifier: Classifier, inputs: Inputs, layer: int, often: bool = False
) -> Iterator[Shard]:
    phi, psi = classifier.phi(layer), classifier.psi(layer)

    def launch(step: Step) -> tuple[Step, tuple[Array, ...]]:
        tokens = sharding.split_rows(step.batch())
        with full_precision():
            batch = Activations(*phi(tokens))
        return step, (*batch, *classify(psi, batch))

    # JAX returns before a batch is done, so the next one runs while this one is stored.
    launched = map(launch, plan(inputs, classifier.reads_packed and layer == LAST_LAYER, often))
    for (step, results), _ in itertools.pairwise(itertools.chain(launched, [None])):  # type: ignore[misc]
        values, mask, probabilities, finite = (sharding.to_host(x)[step.places] for x in results)
        require_finite(finite)
        yield shard_of(inputs, step.rows, layer, Activations(values, mask), probabilities)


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


def plan(inputs: Inputs, may_pack: bool, often: bool = False) -> list[Step]:
    rows = np.arange(len(inputs.lengths))
    plans = [list(_padded(inputs, rows))]
    if may_pack and (often or len(plans[0]) > 1):
        short = inputs.lengths <= packing.ROW_LENGTH
        # Small batches leave little of the last one empty.
        positions = batch_positions() // (_SMALLER_IF_OFTEN if often else 1)
        plans.append([*_padded(inputs, rows[~short]), *_packed(inputs, rows[short], positions)])
    return plans[-1] if often else min(plans, key=_cost)


def _cost(steps: list[Step]) -> int:
    """In tokens. Compiling a shape takes about as long as running it once."""
    shapes = [step.shape for step in steps]
    return sum(count * length for count, length in [*shapes, *set(shapes)])


def _padded(inputs: Inputs, rows: Int[np.ndarray, " n"]) -> Iterator[Step]:
    lengths, positions = inputs.lengths[rows], batch_positions()
    fine = lengths.sum() >= _BATCHES_FOR_FINE_SHAPES * positions * jax.device_count()
    for places, size, length in plan_batches(lengths, positions, fine):
        batch = functools.partial(inputs.batch, rows[places], length)
        yield Step(rows[places[:size]], np.arange(size), (len(places), length), batch)


def _packed(inputs: Any, rows: Int[np.ndarray, " n"], positions: int) -> Iterator[Step]:
    filled = [rows[texts] for texts in packing.fill_rows(inputs.lengths[rows])]
    count = max(1, positions // packing.ROW_LENGTH) * jax.device_count()
    for first in range(0, len(filled), count):
        own = filled[first : first + count]
        places = [n * packing.ROW_TEXTS + np.arange(len(texts)) for n, texts in enumerate(own)]
        batch = functools.partial(packing.pack, inputs, own + [own[-1]] * (count - len(own)))
        yield Step(np.concatenate(own), np.concatenate(places), (count, packing.ROW_LENGTH), batch)
