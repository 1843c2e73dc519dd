"""Gradients for the stored token states, kept as a second store inside the first."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.batching import plan_batches
from hiconcept_jax.core.heads import margin_gradients
from hiconcept_jax.models.forward import batch_positions
from hiconcept_jax.pipeline import extraction
from hiconcept_jax.pipeline.resources import require_disk
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.storage import files
from hiconcept_jax.storage.store import Shard, Store
from hiconcept_jax.text.words import overlaps, split_words, term


def training_gradients(subject: Subject) -> ActivationSet:
    """They come from ψ and the stored states, so φ never runs again."""
    rows = subject.examples.rows_of("train")
    folder = subject.store.folder / f"gradients-{files.digest(rows.tolist())[:12]}"
    store = Store(folder, len(rows))
    if not store.complete:
        folder.mkdir(exist_ok=True)
        with files.locked(folder, wait=True):
            store.refresh()
            store.remove_leftovers()
            lengths = subject.activations.lengths[rows[store.missing_rows()]]
            require_disk(folder, int(lengths.sum()), subject.activations.width)
            extraction.fill(store, _batches(subject, rows, store.missing_rows()), "Gradients")
            store.seal({"fingerprint": subject.store_key})
    return store.activations()


def _batches(
    subject: Subject, rows: Int[np.ndarray, " N"], missing: Int[np.ndarray, " n"]
) -> Iterator[Shard]:
    activations, read_until = subject.activations, subject.store.read_until()
    for planned in plan_batches(activations.lengths[rows[missing]], batch_positions()):
        batch = activations.take(rows[missing[planned.rows]], planned.length)
        gradients = sharding.to_host(margin_gradients(subject.head, sharding.split_rows(batch)))
        places = missing[planned.rows[: planned.size]]
        real, offsets = rows[places], subject.offsets(rows[places])
        # [CLS], [SEP], prompts and punctuation have large gradients, but are nobody's words.
        kept = [
            gradient[: len(spans)] * _is_word(subject.examples.texts[row], spans)[:, None]
            for gradient, row, spans in zip(gradients, real, offsets, strict=False)
        ]
        yield Shard(
            values=np.concatenate(kept),
            offsets=np.concatenate(offsets),
            rows=places,
            lengths=activations.lengths[real],
            probabilities=activations.probabilities[real],
            read_until=read_until[real],
        )


def _is_word(text: str, offsets: Int[np.ndarray, "P 2"]) -> Bool[np.ndarray, " P"]:
    words = [word for word in split_words(text) if term(word)]
    return np.asarray(overlaps(words, offsets).any(axis=0))
