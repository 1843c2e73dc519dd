"""Runs φ over the texts once, into the store."""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Int

from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.batching import PlannedBatch, padded_length, plan_batches
from hiconcept_jax.core.errors import UserError
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.models.classifier import Classifier, Inputs
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.pipeline import termination
from hiconcept_jax.pipeline.progress import progress_bar
from hiconcept_jax.storage.store import WHOLE_TEXT, Shard, Store, activation_set

_SHARD_BYTES = 64 << 20
_SHARD_SECONDS = 30  # The most work that a killed job loses.
# The largest gap in probability between ψ(stored) and the whole model.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}

logger = logging.getLogger(__name__)


def batch_positions() -> int:
    """Tokens in a batch: on a CPU few enough to stay in its cache, elsewhere enough to fill it."""
    return 2048 if jax.default_backend() == "cpu" else 32768


def extract_batches(
    classifier: Classifier, inputs: Inputs, layer: int, rows: Int[np.ndarray, " n"]
) -> Iterator[Shard]:
    phi, psi = classifier.phi(layer), classifier.psi(layer)

    def launch(planned: PlannedBatch) -> tuple[np.ndarray, tuple[Array, ...]]:
        tokens = sharding.split_rows(inputs.batch(rows[planned.rows], planned.length))
        with full_precision():
            batch = Activations(*phi(tokens))
        return rows[planned.rows[: planned.size]], (*batch, *classify(psi, batch))

    # JAX returns before a batch is done, so the next one runs while this one is stored.
    launched = map(launch, plan_batches(inputs.lengths[rows], batch_positions()))
    for (batch_rows, results), _ in itertools.pairwise(itertools.chain(launched, [None])):  # type: ignore[misc]
        values, mask, probabilities, finite = (
            sharding.to_host(array)[: len(batch_rows)] for array in results
        )
        if not finite.all():
            raise UserError(
                f"The model gives NaN or infinite activations for {np.sum(~finite)} of "
                f"{len(finite)} texts in a batch. Its weights may be damaged or may overflow: "
                "check the checkpoint, and use model.dtype=float32."
            )
        lengths = np.asarray(mask.sum(axis=1), np.int32)
        spans = [
            inputs.offsets(row) if layer >= 0 else np.zeros((length, 2), np.int32)
            for row, length in zip(batch_rows, lengths, strict=True)
        ]
        cuts = [inputs.offsets(r).max() if inputs.truncated[r] else WHOLE_TEXT for r in batch_rows]
        yield Shard(
            values=values[mask],
            offsets=np.concatenate(spans).astype(np.int32),
            rows=batch_rows,
            lengths=lengths,
            probabilities=probabilities,
            read_until=np.array(cuts, np.int32),
        )


def fill(store: Store, batches: Iterator[Shard], description: str) -> None:
    """Gathers batches of the rows that the store lacks into shards."""
    pending: list[Shard] = []
    written_at = time.monotonic()
    done = store.row_count - len(store.missing_rows())
    termination.defer()
    with progress_bar(description, store.row_count, "text", done) as bar:
        for number, shard in enumerate(batches):
            bar.update(len(shard.rows))
            if number % jax.process_count() == jax.process_index():  # Each host writes its share.
                pending.append(shard)
            size = sum(part.values.nbytes for part in pending)
            if size >= _SHARD_BYTES or (size and time.monotonic() - written_at >= _SHARD_SECONDS):
                store.add(join(pending))
                pending, written_at = [], time.monotonic()
            if termination.requested():
                break
    if pending:
        store.add(join(pending))
    termination.resume()  # It also waits for the other hosts' shards.
    store.refresh()


def activations_of(classifier: Classifier, layer: int, texts: Sequence[str]) -> ActivationSet:
    """For texts that are not in a store. The result is held in memory."""
    rows = np.arange(len(texts))
    return activation_set(list(extract_batches(classifier, classifier.prepare(texts), layer, rows)))


def join(shards: list[Shard]) -> Shard:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *shards)


def check_split(
    store: Store,
    rows: Int[np.ndarray, " n"],
    classifier: Classifier,
    inputs: Inputs,
    model: ModelSettings,
) -> float:
    """Confirms that ψ of what was stored for `rows` is the whole model on their `inputs`."""
    batch = inputs.batch(np.arange(len(rows)), padded_length(int(inputs.lengths.max())))
    with full_precision():
        logits = classifier.logits(batch)
    from_store, _ = classify(classifier.psi(model.layer), store.activations().take(rows))
    gap = float(abs(classifier.output.probabilities(logits) - from_store).max())
    if not gap <= _TOLERANCE[model.dtype]:
        raise UserError(
            f"The stored activations do not reproduce the model: probabilities differ by "
            f"{gap:.2g}, so any explanation would be wrong. Use model.dtype=float32, or delete "
            f"{store.folder} and run again."
        )
    return gap
