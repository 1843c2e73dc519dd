"""`explain`: opens a finished run or a classifier for new texts. It reads no data and no store."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.attribution.phrases.explaining import explain_words
from hiconcept_jax.attribution.phrases.masking import Concept, MaskedText
from hiconcept_jax.attribution.phrases.methods import require_applicable
from hiconcept_jax.concepts.methods import stored_classes
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.describe.concept_effects import ConceptRecord, ConceptRecords
from hiconcept_jax.describe.explaining import explain_texts
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.report.explanation import ExplanationView, SideBySide, WordExplanationView
from hiconcept_jax.runs.config_files import load_settings
from hiconcept_jax.runs.directory import CONCEPTS, FITTED, RunHeader, read_header, saved_settings
from hiconcept_jax.runs.settings import Settings
from hiconcept_jax.stages.opening import open_classifier
from hiconcept_jax.storage import checkpoints, files
from hiconcept_jax.storage.array_files import is_array_file
from hiconcept_jax.text.pairs import whole_characters

_CHANGEABLE = ("model.name", "model.trust_remote_code", "cache_dir")
_TEXTS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    folder: Path
    settings: Settings
    classifier: Classifier
    concepts: ConceptModel
    live: list[ConceptRecord]

    def explain(self, text: str) -> ExplanationView:
        require(isinstance(text, str), "explain takes one text. For several, use explain_all.")
        return next(self.explain_all([text]))

    def explain_all(self, texts: Sequence[str]) -> Iterator[ExplanationView]:
        """Yields one explanation for each text, in order, as they become ready."""
        require(not isinstance(texts, str), "explain_all takes a list. For one text, use explain.")
        texts = list(texts)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[start : start + _TEXTS_AT_ONCE]
            layer, pairs = self.settings.model.layer, bool(self.settings.data.pair_column)
            for found in explain_texts(
                self.classifier, layer, self.concepts, self.live, some, pairs
            ):
                yield ExplanationView(**vars(found))

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {len(self.live)} live concepts)"


def load_run(folder: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Run:
    """Opens what `train` wrote. For a model that has moved, pass {"model.name": its folder}."""
    folder, overrides = Path(folder).expanduser(), dict(overrides or {})
    # The run may be someone else's, so its trust in a model's own code does not carry over.
    saved = saved_settings(folder).replace({"model.trust_remote_code": False})
    for key in overrides:
        require_choice("setting for a finished run", key, _CHANGEABLE)
    require(
        (folder / CONCEPTS).is_file() and (folder / FITTED).is_dir(),
        f"The run in {folder} is unfinished. Run train again to complete it.",
    )
    require(
        not is_array_file(saved.data.source),
        f"The run in {folder} was fitted on saved activations, so it has no model to read a text.",
    )
    settings, record = saved.replace(overrides), read_header(folder)
    location = settings.model.name if "model.name" in overrides else _find_model(settings, record)
    require(location, "model.name is empty. Give the model's folder or Hub id.")
    classifier = open_classifier(settings, location)
    require(
        classifier.fingerprint == record.classifier_fingerprint,
        f"{location} is not the classifier that the run in {folder} explains: its weights, config "
        "or tokenizer differ. Set --config.model.name to the original, or run train on this one.",
    )
    concepts = checkpoints.load_module(folder / FITTED, stored_classes())
    live = files.read_record(folder / CONCEPTS, ConceptRecords).concepts
    return Run(folder, settings, classifier, concepts, live)


def _find_model(settings: Settings, record: RunHeader) -> str:
    location = record.model_location or settings.model.name
    if location and not os.path.isabs(location):
        return location  # A Hub id.
    cached = settings.cache / "classifiers" / Path(location).name
    places = [location, settings.model.name or cached] if location else []
    found = [str(place) for place in places if Path(place).is_dir()]
    require(
        found,
        f"The run's classifier is no longer in {location or 'the cache'}. Say where it is with "
        '--config.model.name=FOLDER, or in Python with load_run(run, {"model.name": FOLDER}).',
    )
    return found[0]


@dataclasses.dataclass(frozen=True, repr=False)
class Explainer:
    settings: Settings
    classifier: Classifier
    run: Run | None = None

    def explain(
        self, text: str, method: str = "hedge", concept: int | None = None
    ) -> WordExplanationView:
        """Explains the predicted class or, with a run, the score of the concept with that id."""
        return self.side_by_side(text, [method], concept).explanations[0]

    def side_by_side(
        self, text: str, methods: Sequence[str], concept: int | None = None
    ) -> SideBySide:
        require(methods and not isinstance(methods, str), "Give a list of one or more methods.")
        for method in methods:
            require_applicable(method, self.classifier, concept is not None)
        options, seed = self.settings.phrases, self.settings.seed
        found = (explain_words(self.masked(text, concept), name, options, seed) for name in methods)
        return SideBySide([WordExplanationView(**vars(one)) for one in found])

    def masked(self, text: str, concept: int | None = None) -> MaskedText:
        """Returns the scoring function that the methods use."""
        require(isinstance(text, str), "Give one text at a time.")
        text = whole_characters(text)
        if concept is None:
            return MaskedText(self.classifier, text)
        require(self.run, "Only a run has concepts. Give its workdir in place of a config.")
        assert self.run
        require_choice("live concept", str(concept), [str(live.id) for live in self.run.live])
        chosen = Concept(self.run.concepts, self.settings.model.layer, int(concept))
        return MaskedText(self.classifier, text, chosen)


def load_explainer(
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    workdir: str | os.PathLike[str] | None = None,
) -> Explainer:
    """Opens the classifier of a config file or preset, or of the finished run in `workdir`."""
    require((config is None) != (workdir is None), "Give either a config or a workdir.")
    changes = dict(overrides or {})
    if workdir is None:
        settings = load_settings(str(config), changes)
        return Explainer(settings, open_classifier(settings))
    own = {key: changes.pop(key) for key in list(changes) if key.startswith(("phrases.", "seed"))}
    run = load_run(workdir, changes)
    return Explainer(run.settings.replace(own), run.classifier, run)
