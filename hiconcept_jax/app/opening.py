"""The first stage: opens the classifier. JAX is imported only if it has a network."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.app.progress import progress_bar
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.base.errors import local_path, require
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.pipeline import is_pipeline
from hiconcept_jax.models.pretrained import PretrainedClassifier
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.models.setfit import SetFitClassifier
from hiconcept_jax.models.zero_shot import ZeroShotPipeline

_ROWS_AT_ONCE = 1024


def open_given(
    settings: Settings, given: GivenModel, cache: Path | None
) -> tuple[Settings, Classifier, str]:
    """Opens a model that was given in Python.

    Returns the settings with its name, the classifier, and its location if it has one.
    """
    cache = cache and local_path("cache_dir", cache)
    if not isinstance(given.model, str | os.PathLike):
        settings = settings.replace({"model.name": given.title})
        if is_pipeline(given.model, "ZeroShotClassificationPipeline"):
            return settings, ZeroShotPipeline(given.model, settings.model), ""
        if settings.model.labels:
            return settings, _given_labels(given, settings), ""
        classifier = given.called(settings.model)
        if isinstance(classifier, PretrainedClassifier | SetFitClassifier):
            from hiconcept_jax.networks.loading.stand_ins import with_stand_ins

            classifier = with_stand_ins(classifier, settings.model)
        return settings, classifier, ""
    require(
        given.tokenizer is None and given.class_names is None and given.output is None,
        "A Hub id or a folder brings its own tokenizer and classes. To change those, load the "
        "model and pass the object.",
    )
    settings = settings.replace({"model.name": given.model})
    location = locate_model(settings)
    return settings, open_classifier(settings, cache, location, given.with_key), location


def _given_labels(given: GivenModel, settings: Settings) -> Classifier:
    from hiconcept_jax.networks.loading.dispatch import given_labels
    from hiconcept_jax.networks.loading.live import LiveModel

    tokenizer = given.tokenizer or getattr(given.model, "tokenizer", None)
    require(
        given.network is not None and tokenizer is not None,
        "labels= is for an NLI or a chat model with its tokenizer=, or for a server's URL. To name "
        "another model's classes, pass class_names=.",
    )
    return given_labels(LiveModel(given.network, tokenizer), settings.model, None)


def with_labels(
    overrides: Mapping[str, Any] | None, labels: Sequence[str] | None
) -> dict[str, Any]:
    """Returns the overrides with `model.labels`, if labels were given."""
    return {**(overrides or {}), **({} if labels is None else {"model.labels": labels})}


def with_data(settings: Settings, data: Any) -> tuple[Settings, Any]:
    """Moves data that is given by name into the settings. Returns the data that is left."""
    require(data is not None, "data is None. Pass a path, a DataFrame or a list of texts.")
    named = isinstance(data, str | os.PathLike)
    return settings.replace({"data.source": data if named else ""}), None if named else data


def predict_rows(classifier: Classifier, texts: Sequence[str]) -> Answers:
    parts = []
    with progress_bar("Predicting", len(texts), "text") as bar:
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            parts.append(classifier.predict(texts[start : start + _ROWS_AT_ONCE]))
            bar.update(len(parts[-1].decisions))
    return Answers.joined(parts)


def locate_model(settings: Settings) -> str:
    """Returns a Hub id or an absolute folder. It first trains what `finetune.` describes."""
    model, finetune = settings.model, settings.finetune
    require(
        model.name or finetune.base or finetune.architecture,
        "Set --model (model.name) to a Hub id, a model's folder or a server's URL.",
    )
    if not model.name:
        from hiconcept_jax.app.finetuning import cached_classifier

        return str(cached_classifier(settings).absolute())
    folder = Path(model.name).expanduser()
    require(
        folder.is_dir() or not re.match(r"[\w.-]+:\d+(/|$)", model.name),
        f"A server's URL starts with its scheme, as in http://{model.name}.",
    )
    return str(folder.absolute()) if folder.is_dir() else model.name


def open_classifier(
    settings: Settings, cache: Path | None, location: str = "", with_key: bool = True
) -> Classifier:
    model = dataclasses.replace(settings.model, name=location or locate_model(settings))
    if model.is_served:
        return ServedClassifier(model, with_key)
    from hiconcept_jax.networks.loading.dispatch import load_asked, load_classifier

    return (load_asked if model.labels else load_classifier)(model, cache)


def model_title(settings: Settings) -> str:
    if settings.model.is_served:
        return settings.model.served_name or settings.model.name
    if settings.model.name:
        return without_folders(settings.model.name)
    if start := settings.finetune.base or settings.finetune.architecture:
        return f"{without_folders(start)}, trained for this run"
    return f"The head in {without_folders(settings.data.source)}"


def without_folders(name: str) -> str:
    """Shortens a path to its name: the page is sent to others, who need not learn the rest."""
    return Path(name).name if Path(name).is_absolute() else name
