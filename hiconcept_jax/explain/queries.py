"""Runs a classifier on many variants of a text, in few shapes however many there are."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.batching import PlannedBatch, padded_length
from hiconcept_jax.core.scoring import classify, full_precision
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.network import Network

_WIDE = 512  # From this width on, padding costs more than compiling another shape.


def pooled_vectors(classifier: Network, texts: Sequence[str]) -> Float[np.ndarray, "N D"]:
    return read_vectors(classifier, texts, lambda batch: batch.values[:, 0]).astype(np.float32)


def classify_texts(classifier: Classifier, texts: Sequence[str]) -> Float[np.ndarray, "N C"]:
    if not (isinstance(classifier, Network) and classifier.can(Ability.TOKENS)):
        return classifier.predict_edits(texts, blank_too=True).probabilities
    head = classifier.psi(LAST_LAYER)
    return read_vectors(classifier, texts, lambda batch: classify(head, batch)[0])


def in_batches(
    compute: Callable[[np.ndarray, int], Array], lengths: Int[np.ndarray, " N"], width: int
) -> Float[np.ndarray, "N X"]:
    """`compute` takes row numbers and the length to pad them to."""
    batches = list(_plan(lengths, width))
    with full_precision():
        started = [compute(batch.rows, batch.length) for batch in batches]
    found = np.empty((len(lengths), started[0].shape[1]))
    for batch, result in zip(batches, started, strict=True):
        found[batch.rows] = np.asarray(result)
    return found


def read_vectors(
    classifier: Network, texts: Sequence[str], read: Callable[[Activations], Array]
) -> Float[np.ndarray, "N X"]:
    """Applies `read` to the texts' last vectors, batch by batch."""
    inputs, phi = classifier.prepare(texts), classifier.phi(LAST_LAYER)
    return in_batches(
        lambda rows, length: read(Activations(*phi(inputs.batch(rows, length)))),
        inputs.lengths,
        classifier.width,
    )


def _plan(lengths: Int[np.ndarray, " N"], width: int) -> Iterator[PlannedBatch]:
    """One shape for each length, whatever the number of rows, since that changes at every call."""
    step, positions = (4, 192) if width >= _WIDE else (16, 512)
    positions *= 1 if jax.default_backend() == "cpu" else 16
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        longest = max(1, int(lengths[order[start]]))
        length = padded_length(longest) if longest > 32 else -(-longest // step) * step
        size = max(1, positions // length)
        rows = order[start : start + size]
        yield PlannedBatch(rows[np.minimum(np.arange(size), len(rows) - 1)], len(rows), length)
        start += size
