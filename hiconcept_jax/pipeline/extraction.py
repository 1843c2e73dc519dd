"""Fills the store, and checks what was stored."""

import time
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Int

from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.errors import UserError
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.models.classifier import Classifier, Inputs
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.pipeline import termination
from hiconcept_jax.pipeline.progress import progress_bar
from hiconcept_jax.storage.store import Shard, Store

_SHARD_BYTES = 64 << 20
_SHARD_SECONDS = 30  # The most work that a killed job loses.
# The largest gap in probability between ψ(stored) and the whole model.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}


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
                store.add(_join(pending))
                pending, written_at = [], time.monotonic()
            if termination.requested():
                break
    if pending:
        store.add(_join(pending))
    termination.resume()  # It also waits for the other hosts' shards.
    store.refresh()


def _join(shards: list[Shard]) -> Shard:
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
