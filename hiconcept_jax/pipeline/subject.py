"""What a run explains: one classifier, split at one layer, on one set of rows."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.metrics import accuracy
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.data.cells import select
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.loading.dispatch import load_classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.pipeline import runtime
from hiconcept_jax.pipeline.extraction import Extraction
from hiconcept_jax.pipeline.finetuning import cached_classifier
from hiconcept_jax.pipeline.own_arrays import open_arrays
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.sources import open_examples
from hiconcept_jax.storage import files
from hiconcept_jax.storage.array_files import is_array_file
from hiconcept_jax.storage.store import Store

_MOST_DESCRIBED = 5000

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
        return Extraction(self.settings, self.classifier, self.examples).open(self.store_key)

    @functools.cached_property
    def activations(self) -> ActivationSet:
        return self.store.activations()

    def split(self, name: str) -> ActivationSet:
        return self.activations.subset(self.examples.rows_of(name))

    @property
    def token_level(self) -> bool:
        return self.settings.model.layer != LAST_LAYER

    @property
    def described_rows(self) -> Int[np.ndarray, " n"]:
        """Those that keywords and examples come from. Rows are shuffled, so it is a fair sample."""
        return self.examples.rows_of("train")[:_MOST_DESCRIBED]

    def texts(self, name: str) -> Sequence[str]:
        return select(self.examples.texts, self.examples.rows_of(name))

    def offsets(self, rows: Int[np.ndarray, " n"]) -> list[Int[np.ndarray, "P 2"]]:
        spans = dataclasses.replace(self.activations, shards=self.store.offsets())
        return [spans.row(row) for row in rows]

    def labels(self, name: str) -> np.ndarray | None:
        labels = self.examples.labels
        return None if labels is None else labels[self.examples.rows_of(name)]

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
    return settings.concepts.needs_gradients and settings.model.layer == LAST_LAYER


def open_subject(settings: Settings) -> Subject:
    require(settings.data.source, "Set --config.data.source to a file of texts or a Hub data set.")
    if is_array_file(settings.data.source) or is_array_file(settings.model.name):
        runtime.start(settings)
        return Subject(settings, *open_arrays(settings))
    location = locate_model(settings)
    return subject_of(settings, open_classifier(settings, location), location)


def subject_of(settings: Settings, classifier: Classifier, location: str = "") -> Subject:
    examples = open_examples(settings.data, classifier.class_names, classifier.output)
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
