"""Fills the store, and checks what was stored."""

import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from hiconcept_jax.core.batching import padded_length, prefetched
from hiconcept_jax.core.errors import require
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.data.cells import select
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models import forward
from hiconcept_jax.models.classifier import Classifier, Inputs
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.pipeline import resources, termination
from hiconcept_jax.pipeline.progress import progress_bar
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.storage import files
from hiconcept_jax.storage.store import WHOLE_TEXT, Shard, Store

_BLOCK_ROWS = 16_384
_CHECKED_ROWS = 4  # From the shortest text to the longest.
_SHARD_BYTES = 64 << 20
_SHARD_SECONDS = 30  # The most work that a killed job loses.
# The largest gap in probability between ψ(stored) and the whole model.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Extraction:
    settings: Settings
    classifier: Classifier
    examples: Examples

    def open(self, key: dict[str, Any]) -> Store:
        """The store of that key, filled first where it is incomplete."""
        folder = self.settings.cache / "stores" / files.digest(key)[:24]
        store = Store(folder, len(self.examples.texts))
        if store.complete:
            logger.info("Reusing the activations in %s", folder)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            with files.locked(folder, wait=True):
                store.refresh()
                if not store.complete:
                    self._complete(store, key)
        if truncated := int(np.sum(store.read_until() != WHOLE_TEXT)):
            logger.info(
                "%d of %d texts were too long and lost their end (model.max_length=%d)",
                *(truncated, store.row_count, self.settings.model.max_length),
            )
        return store

    def _complete(self, store: Store, key: dict[str, Any]) -> None:
        began = time.monotonic()
        store.remove_leftovers()
        logger.info("Extracting %d texts into %s", len(store.missing_rows()), store.folder)
        resources.require_memory(self.classifier.weight_bytes)
        fill(store, self._batches(store), "Extracting")
        gap = self._check_split(store)
        store.seal({"fingerprint": key, "model": self.settings.model.name, "split_check_gap": gap})
        logger.info("Extracted in %.0f s", time.monotonic() - began)

    def _batches(self, store: Store) -> Iterator[Shard]:
        """Tokenises a block of texts while the one before it runs, so tokens never pile up."""
        missing, layer = store.missing_rows(), self.settings.model.layer
        blocks = [missing[i : i + _BLOCK_ROWS] for i in range(0, len(missing), _BLOCK_ROWS)]
        for rows, inputs in zip(blocks, prefetched(self._prepare, blocks), strict=True):
            if rows is blocks[0]:  # The rows are shuffled, so the first block is a fair sample.
                each = 1 if layer == LAST_LAYER else inputs.lengths.mean()
                each *= 2 if self.settings.concepts.needs_gradients else 1  # Gradients.
                positions = int(each * len(missing))
                resources.require_disk(store.folder, positions, self.classifier.width)
            for shard in forward.run_batches(self.classifier, inputs, layer):
                yield shard._replace(rows=rows[shard.rows])

    def _prepare(self, rows: Int[np.ndarray, " n"]) -> Inputs:
        texts = select(self.examples.texts, rows)
        return self.classifier.prepare_rows(texts, self.examples.source_rows[rows])

    def _check_split(self, store: Store) -> float:
        """Confirms on a few rows that ψ of what was stored is the whole model."""
        classifier, model = self.classifier, self.settings.model
        by_length = np.argsort([len(text) for text in self.examples.texts], kind="stable")
        rows = by_length[np.linspace(0, len(by_length) - 1, _CHECKED_ROWS).astype(int)]
        inputs = self._prepare(rows)
        batch = inputs.batch(np.arange(len(rows)), padded_length(int(inputs.lengths.max())))
        with full_precision():
            logits = classifier.logits(batch)
        from_store, _ = classify(classifier.psi(model.layer), store.activations().take(rows))
        gap = float(abs(classifier.output.probabilities(logits) - from_store).max())
        require(
            gap <= _TOLERANCE[model.dtype],
            f"The stored activations do not reproduce the model: probabilities differ by "
            f"{gap:.2g}, so any explanation would be wrong. Use model.dtype=float32, or delete "
            f"{store.folder} and run again.",
        )
        return gap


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
