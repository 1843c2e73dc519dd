"""A finished run, opened to explain new texts. It reads neither the data nor the store."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.concepts.methods import stored_classes
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.pipeline import workdir
from hiconcept_jax.pipeline.explaining import explain_texts
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import open_classifier
from hiconcept_jax.report.explanation import Explanation
from hiconcept_jax.storage import checkpoints, files
from hiconcept_jax.storage.array_files import is_array_file

_CHANGEABLE = ("model.name", "model.trust_remote_code", "cache_dir")
_TEXTS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    folder: Path
    settings: Settings
    classifier: Classifier
    concepts: ConceptModel
    live: list[dict[str, Any]]  # As concepts.json lists them.

    def explain(self, text: str) -> Explanation:
        require(isinstance(text, str), "explain takes one text. For several, use explain_all.")
        return next(self.explain_all([text]))

    def explain_all(self, texts: Sequence[str]) -> Iterator[Explanation]:
        """One explanation for each text, in order, as they become ready."""
        require(not isinstance(texts, str), "explain_all takes a list. For one text, use explain.")
        texts = list(texts)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[start : start + _TEXTS_AT_ONCE]
            yield from explain_texts(self.classifier, self.settings, self.concepts, self.live, some)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {len(self.live)} live concepts)"


def load_run(folder: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Run:
    """Opens what `train` wrote. For a model that has moved, pass {"model.name": its folder}."""
    folder, overrides = Path(folder).expanduser(), dict(overrides or {})
    # The run may be someone else's, so its trust in a model's own code does not carry over.
    saved = workdir.saved_settings(folder).replace({"model.trust_remote_code": False})
    for key in overrides:
        require_choice("setting for a finished run", key, _CHANGEABLE)
    require(
        (folder / "concepts.json").is_file() and (folder / workdir.FITTED).is_dir(),
        f"The run in {folder} is unfinished. Run train again to complete it.",
    )
    require(
        not is_array_file(saved.data.source),
        f"The run in {folder} was fitted on saved activations, so it has no model to read a text.",
    )
    settings, record = saved.replace(overrides), files.read_json(folder / workdir.SETTINGS)
    location = settings.model.name if "model.name" in overrides else _find_model(settings, record)
    require(location, "model.name is empty. Give the model's folder or Hub id.")
    classifier = open_classifier(settings, location)
    require(
        classifier.fingerprint == record["classifier_fingerprint"],
        f"{location} is not the classifier that the run in {folder} explains: its weights, config "
        "or tokenizer differ. Set --config.model.name to the original, or run train on this one.",
    )
    concepts = checkpoints.load_module(folder / workdir.FITTED, stored_classes())
    live = files.read_json(folder / "concepts.json")["concepts"]
    return Run(folder, settings, classifier, concepts, live)


def _find_model(settings: Settings, record: dict[str, Any]) -> str:
    location = record.get("model_location") or settings.model.name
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
