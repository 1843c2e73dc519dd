"""What a run explains: one classifier, split at one layer, on one set of rows."""

import dataclasses
import functools
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from hiconcept_jax.concepts.settings import WORD_METHODS
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.metrics import accuracy
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.core.prefetch import prefetched
from hiconcept_jax.data.cells import select
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.models.classifier import Classifier, Inputs
from hiconcept_jax.models.load import load_classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.pipeline import extraction, forward, resources, runtime
from hiconcept_jax.pipeline.finetuning import cached_classifier
from hiconcept_jax.pipeline.own_arrays import open_arrays
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.storage import files
from hiconcept_jax.storage.array_files import is_array_file
from hiconcept_jax.storage.store import WHOLE_TEXT, Shard, Store

_BLOCK_ROWS = 16_384
_CHECKED_ROWS = 4  # From the shortest text to the longest.

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Subject:
    settings: Settings
    classifier: Classifier
    examples: Examples
    model_location: str = ""  # Where `explain` will find the classifier.

    @functools.cached_property
    def store_key(self) -> dict[str, Any]:
        """All that decides the activations, and nothing else."""
        return {
            "classifier": self.classifier.fingerprint,
            "texts": files.digest(self.examples.texts),
            "layer": self.settings.model.layer,
            "dtype": self.settings.model.dtype,
        }

    @functools.cached_property
    def fingerprint(self) -> str:
        labels = [] if self.examples.labels is None else self.examples.labels.tolist()
        return files.digest(self.store_key, self.examples.splits.tolist(), labels)

    @functools.cached_property
    def head(self) -> Head:
        return self.classifier.psi(self.settings.model.layer)

    @functools.cached_property
    def store(self) -> Store:
        return self.extract()

    @functools.cached_property
    def activations(self) -> ActivationSet:
        return self.store.activations()

    def split(self, name: str) -> ActivationSet:
        return self.activations.subset(self.examples.rows_of(name))

    @property
    def token_level(self) -> bool:
        return self.settings.model.layer != LAST_LAYER

    def texts(self, name: str) -> Sequence[str]:
        return select(self.examples.texts, self.examples.rows_of(name))

    def offsets(self, rows: Int[np.ndarray, " n"]) -> list[Int[np.ndarray, "P 2"]]:
        spans = dataclasses.replace(self.activations, shards=self.store.offsets())
        return [spans.row(row) for row in rows]

    def labels(self, name: str) -> np.ndarray | None:
        labels = self.examples.labels
        return None if labels is None else labels[self.examples.rows_of(name)]

    def extract(self) -> Store:
        """Opens the store, and fills it first where it is incomplete."""
        folder = self.settings.cache / "stores" / files.digest(self.store_key)[:24]
        store = Store(folder, len(self.examples.texts))
        if store.complete:
            logger.info("Reusing the activations in %s", folder)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            with files.locked(folder, wait=True):
                store.refresh()
                if not store.complete:
                    self._fill(store)
        if truncated := int(np.sum(store.read_until() != WHOLE_TEXT)):
            logger.info(
                "%d of %d texts were too long and lost their end (model.max_length=%d)",
                *(truncated, store.row_count, self.settings.model.max_length),
            )
        return store

    def _fill(self, store: Store) -> None:
        began, model = time.monotonic(), self.settings.model
        store.remove_leftovers()
        logger.info("Extracting %d texts into %s", len(store.missing_rows()), store.folder)
        resources.require_memory(self.classifier.weight_bytes)
        extraction.fill(store, self._batches(store), "Extracting")
        by_length = np.argsort([len(text) for text in self.examples.texts], kind="stable")
        rows = by_length[np.linspace(0, len(by_length) - 1, _CHECKED_ROWS).astype(int)]
        gap = extraction.check_split(store, rows, self.classifier, self._prepare(rows), model)
        store.seal({"fingerprint": self.store_key, "model": model.name, "split_check_gap": gap})
        logger.info("Extracted in %.0f s", time.monotonic() - began)

    def _batches(self, store: Store) -> Iterator[Shard]:
        """Tokenises a block of texts while the one before it runs, so tokens never pile up."""
        missing, layer = store.missing_rows(), self.settings.model.layer
        blocks = [missing[i : i + _BLOCK_ROWS] for i in range(0, len(missing), _BLOCK_ROWS)]
        for rows, inputs in zip(blocks, prefetched(self._prepare, blocks), strict=True):
            if rows is blocks[0]:  # The rows are shuffled, so the first block is a fair sample.
                each = inputs.lengths.mean() if self.token_level else 1
                each *= 2 if self.settings.concepts.method in WORD_METHODS else 1  # Gradients.
                resources.require_disk(
                    store.folder, int(each * len(missing)), self.classifier.width
                )
            for shard in forward.run_batches(self.classifier, inputs, layer):
                yield shard._replace(rows=rows[shard.rows])

    def _prepare(self, rows: Int[np.ndarray, " n"]) -> Inputs:
        texts = select(self.examples.texts, rows)
        return self.classifier.prepare_rows(texts, self.examples.source_rows[rows])

    def check_predictions(self) -> list[str]:
        """Refuses a classifier with nothing to explain, and warns about a doubtful one."""
        output, names = self.classifier.output, self.classifier.class_names
        probabilities = self.activations.probabilities
        decisions = output.decide(probabilities)
        require(
            (decisions != decisions[0]).any(),
            f"The classifier predicts a single class ({names[probabilities[0].argmax()]}) for all "
            f"{len(decisions)} texts, so there is no decision to explain. Give texts of more than "
            "one class, and check model.name, data.text_column and any model.prompt.",
        )
        warnings = []
        shares = np.bincount(decisions[:, 0], minlength=len(names)) / len(decisions)
        if output is Output.LABEL_WORDS and shares[-1] > 0.5:
            warnings.append(
                f'{shares[-1]:.0%} of the answers are "Other", so the concepts mostly explain why '
                "the model gives no label word. Improve model.prompt or model.label_words."
            )
        elif output is not Output.MULTI_LABEL and shares.max() >= 0.9:
            warnings.append(
                f"Nearly all predictions ({shares.max():.0%}) are one class, "
                f"{names[shares.argmax()]}, so a high recovering accuracy says little. Check the "
                "model, its prompt and the texts."
            )
        labels = self.examples.labels
        if labels is not None and (known := labels >= 0).any():
            correct = accuracy(labels[known], decisions[known])
            if correct <= 1.1 / output.gold_option_count(len(names)):
                warnings.append(
                    f"The classifier matches only {correct:.0%} of the gold labels, about chance "
                    "or worse. The labels may be matched to the wrong classes: see data.label_map."
                )
        return warnings


def locate_model(settings: Settings) -> str:
    """A Hub id or an absolute folder. A classifier that `finetune.` describes is trained first."""
    model, finetune = settings.model, settings.finetune
    require(
        model.name or finetune.base or finetune.architecture,
        "Set --config.model.name to a Hub id or a model's folder.",
    )
    runtime.start(settings)
    folder = Path(model.name).expanduser() if model.name else cached_classifier(settings)
    return str(folder.absolute()) if folder.is_dir() else model.name


def open_classifier(settings: Settings, location: str = "") -> Classifier:
    runtime.start(settings)
    model = dataclasses.replace(settings.model, name=location or locate_model(settings))
    return load_classifier(model, settings.cache)


def chooses_layer(settings: Settings) -> bool:
    return settings.concepts.method in WORD_METHODS and settings.model.layer == LAST_LAYER


def open_subject(settings: Settings) -> Subject:
    require(settings.data.source, "Set --config.data.source to a file of texts or a Hub data set.")
    if is_array_file(settings.data.source) or is_array_file(settings.model.name):
        runtime.start(settings)
        return Subject(settings, *open_arrays(settings))
    location = locate_model(settings)
    return subject_of(settings, open_classifier(settings, location), location)


def subject_of(settings: Settings, classifier: Classifier, location: str = "") -> Subject:
    examples = load_examples(settings.data, classifier.class_names, classifier.output)
    if chooses_layer(settings):
        require(
            classifier.depth,
            f"concepts.method={settings.concepts.method} needs token states, and this model offers "
            "only its last vector. Choose another method.",
        )
        # Late enough for a word's sense, early enough that its neighbours hold little of it.
        layer = min(max(1, round(classifier.depth / 3)), classifier.depth - 1)
        logger.info("Using the token states after block %d of %d", layer, classifier.depth)
        settings = settings.replace({"model.layer": layer})
    return Subject(settings, classifier, examples, location)
