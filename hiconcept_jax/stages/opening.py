"""The first stage: opens the classifier and the rows that the settings name."""

import dataclasses
import functools
import logging
import os
from pathlib import Path
from typing import Any

from hiconcept_jax.base import files
from hiconcept_jax.base.array_files import is_array_file
from hiconcept_jax.base.errors import local_path, require
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier, word_layer
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.networks.loading.dispatch import GivenModel, load_classifier, wrap_classifier
from hiconcept_jax.runs.directory import RunHeader
from hiconcept_jax.runs.identity import STORE, identity
from hiconcept_jax.runs.settings import Settings
from hiconcept_jax.runs.sources import open_arrays, open_examples
from hiconcept_jax.stages.finetuning import cached_classifier

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Workload:
    """One classifier, split at one layer, and one set of rows. Nothing has run yet."""

    classifier: Classifier
    examples: Examples
    model: ModelSettings  # With the layer that the method chose.
    location: str  # Where `explain` will find the classifier. Empty if it lives only in memory.

    @functools.cached_property
    def store_key(self) -> dict[str, Any]:
        """All that decides the activations, and nothing else."""
        return {"classifier": self.classifier.fingerprint} | self._rows_key

    @functools.cached_property
    def _rows_key(self) -> dict[str, Any]:
        texts = {"texts": files.digest(self.examples.texts)}
        return texts | identity(Settings(model=self.model), STORE)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.fingerprint_with(self.classifier.fingerprint)

    def settled(self, settings: Settings) -> Settings:
        """Returns the settings with what opening chose: the layer, and the columns of a pair."""
        settings = dataclasses.replace(settings, model=self.model)
        if len(fields := self.examples.fields) == 2 and not settings.data.pair_column:
            return settings.replace({"data.text_column": fields[0], "data.pair_column": fields[1]})
        return settings

    def header(self, settings: dict[str, Any], command: str, hashed: str = "") -> RunHeader:
        """Describes a run on this workload. `hashed` stands in for a classifier's fingerprint."""
        classifier = self.classifier
        hashed = hashed or classifier.fingerprint
        return RunHeader(
            settings=settings,
            fingerprint=self.fingerprint_with(hashed),
            classifier_fingerprint=hashed,
            model_location=self.location,
            class_names=classifier.class_names,
            output=classifier.output,
            data_origin=self.examples.origin,
            model_commit=classifier.commit,
            command=command,
        )

    def fingerprint_with(self, classifier: str) -> str:
        """Hashes these rows, splits and labels, as read by the classifier of that hash."""
        labels = [] if self.examples.labels is None else self.examples.labels.tolist()
        key = self._rows_key | {"classifier": classifier}
        return files.digest(key, self.examples.splits.tolist(), labels)


def open_workload(settings: Settings) -> Workload:
    require(settings.data.source, "Set --data (data.source) to a file of texts or a Hub data set.")
    if is_array_file(settings.data.source) or is_array_file(settings.model.name):
        return Workload(*open_arrays(settings), settings.model, "")
    location = locate_model(settings)
    return workload_of(settings, open_classifier(settings, settings.cache, location), location)


def open_given(
    settings: Settings, given: GivenModel, cache: Path | None
) -> tuple[Settings, Classifier, str]:
    """Opens a model that was given in Python.

    Returns the settings with its name, the classifier, and its location if it has one.
    """
    cache = cache and local_path("cache_dir", cache)
    if not isinstance(given.model, str | os.PathLike):
        settings = settings.replace({"model.name": given.title})
        return settings, wrap_classifier(given, settings.model), ""
    require(
        given.tokenizer is None and given.class_names is None and given.output is None,
        "A Hub id or a folder brings its own tokenizer and classes. To change those, load the "
        "model and pass the object.",
    )
    settings = settings.replace({"model.name": given.model})
    location = locate_model(settings)
    return settings, open_classifier(settings, cache, location), location


def with_data(settings: Settings, data: Any) -> tuple[Settings, Any]:
    """Moves data that is given by name into the settings. Returns the data that is left."""
    require(data is not None, "data is None. Pass a path, a DataFrame or a list of texts.")
    named = isinstance(data, str | os.PathLike)
    return settings.replace({"data.source": data if named else ""}), None if named else data


def workload_of(
    settings: Settings, classifier: Classifier, location: str = "", data: object = None
) -> Workload:
    """Reads the rows for a classifier that is already open."""
    classifier.require(Ability.SPLIT, "Fitting concepts")
    examples = open_examples(settings.data, classifier.class_names, classifier.output, data)
    model = settings.model
    if chooses_layer(settings):
        require(
            classifier.depth,
            f"concepts.method={settings.concepts.method} needs token states, and this model offers "
            "only its last vector. Choose another method.",
        )
        model = dataclasses.replace(model, layer=word_layer(classifier.depth))
        logger.info("Using the token states after block %d of %d", model.layer, classifier.depth)
        classifier.psi(model.layer)  # Refuses a model that can't be split there.
    return Workload(classifier, examples, model, location)


def chooses_layer(settings: Settings) -> bool:
    return settings.concepts.needs_gradients and settings.model.layer == LAST_LAYER


def locate_model(settings: Settings) -> str:
    """Returns a Hub id or an absolute folder. It first trains what `finetune.` describes."""
    model, finetune = settings.model, settings.finetune
    require(
        model.name or finetune.base or finetune.architecture,
        "Set --model (model.name) to a Hub id or a model's folder.",
    )
    folder = Path(model.name).expanduser() if model.name else cached_classifier(settings)
    return str(folder.absolute()) if folder.is_dir() else model.name


def open_classifier(settings: Settings, cache: Path | None, location: str = "") -> Classifier:
    model = dataclasses.replace(settings.model, name=location or locate_model(settings))
    return load_classifier(model, cache)


def model_title(settings: Settings) -> str:
    if settings.model.name:
        return without_folders(settings.model.name)
    if start := settings.finetune.base or settings.finetune.architecture:
        return f"{without_folders(start)}, trained for this run"
    return f"The head in {without_folders(settings.data.source)}"


def without_folders(name: str) -> str:
    """Shortens a path to its name: the page is sent to others, who need not learn the rest."""
    return Path(name).name if Path(name).is_absolute() else name
