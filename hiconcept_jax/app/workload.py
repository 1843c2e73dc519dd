"""One classifier with one set of rows, and the hashes that identify the two."""

import dataclasses
import functools
import logging
from typing import Any, Literal

from hiconcept_jax.app.directory import RunHeader
from hiconcept_jax.app.identity import STORE, identity
from hiconcept_jax.app.opening import locate_model, open_classifier, predict_rows
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import open_arrays, open_rows
from hiconcept_jax.base import files
from hiconcept_jax.base.array_files import is_array_file
from hiconcept_jax.base.errors import require
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import read_word_lists
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.networks.network import Network, network_of, word_layer

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Workload:
    """One classifier, split at one layer, and one set of rows. Nothing has run yet."""

    classifier: Classifier
    examples: Examples
    model: ModelSettings  # With the layer that the method chose.
    location: str  # Where `explain` will find the classifier. Empty if it lives only in memory.

    @property
    def network(self) -> Network:
        assert isinstance(self.classifier, Network)
        return self.classifier

    @functools.cached_property
    def answers(self) -> Answers:
        """What the classifier says of every row. A network's answers are in its store too."""
        return predict_rows(self.classifier, self.examples.texts)

    @functools.cached_property
    def classifier_fingerprint(self) -> str:
        if isinstance(self.classifier, ServedClassifier):  # Its answers cost money.
            return files.digest(self.classifier.server.url, self.classifier.question.served_name)
        if not self.classifier.opaque:
            return self.network.fingerprint
        return files.digest(self.answers.probabilities.round(4).tolist(), self.answers[1].tolist())

    @functools.cached_property
    def store_key(self) -> dict[str, Any]:
        """All that decides the activations, and nothing else."""
        return {"classifier": self.classifier_fingerprint} | self._rows_key

    @functools.cached_property
    def _rows_key(self) -> dict[str, Any]:
        texts = {"texts": files.digest(self.examples.texts)}
        return texts | identity(Settings(model=self.model), STORE)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.fingerprint_with(self.classifier_fingerprint)

    def settled(self, settings: Settings) -> Settings:
        """Returns the settings with what opening chose: the layer, and the columns of a pair."""
        settings = dataclasses.replace(settings, model=self.model)
        if len(fields := self.examples.fields) == 2 and not settings.data.pair_column:
            return settings.replace({"data.text_column": fields[0], "data.pair_column": fields[1]})
        return settings

    def header(self, settings: Settings, command: Literal["train", "audit"]) -> RunHeader:
        """Describes a run on this workload."""
        classifier = self.classifier
        lists = read_word_lists(settings.audit.word_lists) if command == "audit" else []
        return RunHeader(
            settings=dataclasses.asdict(self.settled(settings)),
            fingerprint=self.fingerprint,
            classifier_fingerprint=self.classifier_fingerprint,
            model_location=self.location,
            class_names=classifier.class_names,
            output=classifier.output,
            data_origin=self.examples.origin,
            model_commit=classifier.commit,
            command=command,
            word_lists=files.digest([(one.name, one.words, *one.frames) for one in lists])
            if lists
            else "",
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


def workload_of(
    settings: Settings, classifier: Classifier, location: str = "", data: object = None
) -> Workload:
    """Reads the rows for a classifier that is already open."""
    classifier, examples = open_rows(settings.data, classifier, data)
    require(
        not classifier.question or isinstance(classifier, Network),
        "train needs a model's insides. With --labels, only a chat model of a Flax family shows "
        "them, and only if the labels start with different tokens. Use audit for its concepts.",
    )
    classifier = network_of(classifier, Ability.SPLIT, "Fitting concepts")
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
