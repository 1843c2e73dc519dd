"""The second stage: runs the classifier over the rows once, into the store."""

import dataclasses
import functools
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.app import termination
from hiconcept_jax.app.progress import announce, progress_bar
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.audit.calibration import calibration_advice
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.batching import padded_length, prefetched
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head, margin_gradients
from hiconcept_jax.core.memory import in_words
from hiconcept_jax.core.scoring import classify, full_precision, only_words, with_gradients
from hiconcept_jax.data.class_matching import require_fitting_labels
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.table import select
from hiconcept_jax.explain.fitted.mistakes import check_predictions
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks import forward
from hiconcept_jax.networks.batch_sizes import padded_steps
from hiconcept_jax.networks.network import Inputs
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.networks.store import Shard, Store, activation_set, by_row

_BLOCK_ROWS = 16_384
_CHECKED_ROWS = 4  # From the shortest text to the longest.
_SHARD_BYTES = 64 << 20
_SHARD_SECONDS = 30  # The most work that a killed job loses.
# The largest gap in probability between ψ(stored) and the whole model.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Extracted:
    """A workload's rows with their activations."""

    examples: Examples
    reading: Reading
    store: Store | None  # None: the activations are held in memory.

    def split(self, name: str) -> Reading:
        return self.reading.subset(self.examples.rows_of(name))

    def labels(self, name: str) -> Int[np.ndarray, "n G"] | None:
        labels = self.examples.labels
        return None if labels is None else labels[self.examples.rows_of(name)]

    def source_rows(self, name: str) -> Int[np.ndarray, " n"]:
        return self.examples.source_rows[self.examples.rows_of(name)]

    def check_predictions(self) -> list[str]:
        return doubts_about(self.reading.classifier, self.examples, self.reading.answers)


def doubts_about(
    model: Classifier, examples: Examples, answers: Answers, fitting: bool = True
) -> list[str]:
    """Refuses a classifier with nothing to explain. Logs and returns any doubts about it."""
    require_fitting_labels(examples, answers.decisions)
    labels, train = examples.labels, examples.rows_of("train")
    warnings = check_predictions(
        answers, labels, model.output, model.class_names, fitting, bool(model.question)
    )
    if model.output is Output.LABEL_WORDS and labels is not None:
        warnings += calibration_advice(answers.probabilities[train], labels[train, 0])
    return announce(warnings)


def extract(
    workload: Workload, cache: Path | None, gradients_too: bool = False, ready: Sequence[Shard] = ()
) -> Extracted:
    """Opens the workload's store, and fills it first where it is incomplete.

    Without a cache it writes nothing. `gradients_too` says that the disk must have room for
    `training_gradients` too. The rows of the `ready` shards are not run again.
    """
    texts, model = workload.examples.texts, workload.model
    store = (
        Store(cache / "stores" / files.digest(workload.store_key)[:24], len(texts))
        if cache
        else None
    )
    if not store:
        shards = _in_memory(workload, ready)
    elif store.complete:
        logger.info("Reusing the activations in %s", store.folder)
    else:
        with files.locked(store.folder, wait=True):
            store.refresh()
            if not store.complete:
                _complete(store, workload, ready, copies=1 + gradients_too)
    reading = Reading.of(workload.network, model.layer, texts, store.shards if store else shards)
    if reading.truncated.any():
        logger.info(
            "%d of %d texts were too long and lost their end (the limit is %d tokens)",
            *(reading.truncated.sum(), len(texts), workload.network.max_length),
        )
    if workload.network.output is Output.REGRESSION:
        values = reading.probabilities[workload.examples.rows_of("train"), 1]
        reading = reading.centred(float(np.median(values)))
    return Extracted(workload.examples, reading, store)


def training_gradients(extracted: Extracted) -> ActivationSet:
    """Returns the gradients of the training rows' words, from a second store inside the first.

    They come from ψ and the stored states, so φ never runs again.
    """
    rows, train = extracted.examples.rows_of("train"), extracted.split("train")
    if not (outer := extracted.store):
        found = with_gradients(train.activations, train.head, train.word_masks()).gradients
        assert found
        return found
    store = Store(outer.folder / f"word-gradients-{files.digest(rows.tolist())[:12]}", len(rows))
    if not store.complete:
        with files.locked(store.folder, wait=True):
            store.refresh()
            store.remove_leftovers()
            missing, states = store.missing_rows(), train.activations
            _require_disk(store.folder, int(states.lengths[missing].sum()), states.width)
            cuts = by_row(outer.shards, [shard.read_until for shard in outer.shards])[rows]
            fill(store, _gradient_batches(train, missing, cuts), "Gradients")
            store.seal({"fingerprint": outer.description()["fingerprint"]})
    return store.activations()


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


def _in_memory(workload: Workload, ready: Sequence[Shard]) -> list[Shard]:
    count, shards = len(workload.examples.texts), []
    with progress_bar("Extracting", count, "text") as bar:
        for shard in _batches(workload, np.arange(count), ready, lambda positions: None):
            shards.append(shard)
            bar.update(len(shard.rows))
    _check_split(activation_set(shards), workload, "Use model.dtype=float32.")
    return [_join(shards)]


def _complete(store: Store, workload: Workload, ready: Sequence[Shard], copies: int) -> None:
    began = time.monotonic()
    store.remove_leftovers()
    logger.info("Extracting %d texts into %s", len(store.missing_rows()), store.folder)
    width = copies * workload.network.width
    batches = _batches(
        workload, store.missing_rows(), ready, lambda n: _require_disk(store.folder, n, width)
    )
    fill(store, batches, "Extracting")
    fix = f"Use model.dtype=float32, or delete {store.folder} and run again."
    gap = _check_split(store.activations(), workload, fix)
    store.seal(
        {"fingerprint": workload.store_key, "model": workload.model.name, "split_check_gap": gap}
    )
    logger.info("Extracted in %.0f s", time.monotonic() - began)


def _batches(
    workload: Workload,
    missing: Int[np.ndarray, " n"],
    ready: Sequence[Shard],
    require_room: Callable[[int], None],
) -> Iterator[Shard]:
    """Tokenises a block of texts while the one before it runs, so tokens never pile up."""
    layer = workload.model.layer
    for shard in ready:
        if np.isin(shard.rows, missing).all():
            missing = missing[~np.isin(missing, shard.rows)]
            yield shard
    blocks = [missing[i : i + _BLOCK_ROWS] for i in range(0, len(missing), _BLOCK_ROWS)]
    for rows, inputs in zip(
        blocks, prefetched(functools.partial(_prepare, workload), blocks), strict=True
    ):
        if rows is blocks[0]:  # The rows are shuffled, so the first block is a fair sample.
            each = 1 if layer == LAST_LAYER else inputs.lengths.mean()
            require_room(int(each * len(missing)))
        for shard in forward.run_batches(workload.network, inputs, layer):
            yield shard._replace(rows=rows[shard.rows])


def _require_disk(folder: Path, positions: int, width: int) -> None:
    needed, free = positions * (4 * width + 8), shutil.disk_usage(folder).free
    if needed >= 1e8:
        logger.info("The store needs about %s more", in_words(needed))
    require(
        needed <= free,
        f"The activations need about {in_words(needed)}, but {folder} has {in_words(free)} free. "
        "Move cache_dir, or lower data.max_rows or model.max_length.",
    )


def _prepare(workload: Workload, rows: Int[np.ndarray, " n"]) -> Inputs:
    texts = select(workload.examples.texts, rows)
    return workload.network.prepare_rows(texts, workload.examples.source_rows[rows])


def _check_split(stored: ActivationSet, workload: Workload, fix: str) -> float:
    """Confirms on a few rows that ψ of what was stored is the whole model."""
    classifier, model = workload.network, workload.model
    by_length = np.argsort([len(text) for text in workload.examples.texts], kind="stable")
    rows = by_length[np.linspace(0, len(by_length) - 1, _CHECKED_ROWS).astype(int)]
    inputs = _prepare(workload, rows)
    batch = inputs.batch(np.arange(len(rows)), padded_length(int(inputs.lengths.max())))
    with full_precision():
        logits = classifier.logits(batch)
    head = classifier.psi(model.layer)
    gap = float(_gap(head, stored.take(rows), logits))
    require(
        gap <= max(_TOLERANCE[model.dtype], classifier.rounding),
        f"The stored activations do not reproduce the model: probabilities differ by "
        f"{gap:.2g}, so any explanation would be wrong. {fix}",
    )
    return gap


@quick_jit
def _gap(head: Head, stored: Activations, logits: Float[Array, "B L"]) -> Float[Array, ""]:
    return abs(head.output.probabilities(logits) - classify(head, stored)[0]).max()


def _gradient_batches(
    train: Reading, missing: Int[np.ndarray, " n"], cuts: Int[np.ndarray, " N"]
) -> Iterator[Shard]:
    for rows, gradients in train.classifier.batches.run(
        f"the backward pass at layer {train.layer}",
        missing,
        functools.partial(
            padded_steps,
            train.activations.take,
            train.activations.lengths,
            shape_cost=train.classifier.shape_cost,
        ),
        functools.partial(margin_gradients, train.head),
    ):
        own, lengths = train.subset(rows), train.activations.lengths[rows]
        unpadded = (row[:length] for row, length in zip(gradients, lengths, strict=True))
        values = np.concatenate(only_words(unpadded, own.word_masks()))
        yield Shard(
            values, np.concatenate(own.offsets()), rows, lengths, own.probabilities, cuts[rows]
        )


def _join(shards: list[Shard]) -> Shard:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *shards)
