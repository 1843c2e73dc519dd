"""Opens the classifier of a finished run or audit again, and makes sure that it is the same."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from hiconcept_jax.app.directory import (
    RunHeader,
    read_header,
    read_predictions,
    require_finished,
    saved_settings,
)
from hiconcept_jax.app.opening import open_given
from hiconcept_jax.app.settings import HostSettings, Settings
from hiconcept_jax.base.array_files import is_array_file
from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.models.server import KEY_VARIABLE
from hiconcept_jax.networks.network import Network

_CHANGEABLE = (
    *("model.name", "model.revision", "model.trust_remote_code"),
    *("model.batch_tokens", "model.concurrency", "cache_dir", "account.encoder"),
    *(f"hosts.{name}" for name in vars(HostSettings())),
)

_READ_TEXTS, _CHECKED_TEXTS = 10_000, 16


class Reopened(NamedTuple):
    settings: Settings
    classifier: Classifier
    location: str  # Where the model is now. Empty for one in memory.


def reopen(
    folder: Path, overrides: Mapping[str, Any] | None, model: Any = None, tokenizer: Any = None
) -> Reopened:
    """`model` is for one that has moved, or that lives only in memory."""
    require_finished(folder)
    header, saved, overrides = read_header(folder), saved_settings(folder), dict(overrides or {})
    for key in overrides:
        require_choice("setting for a finished run", key, _CHANGEABLE)
    require(
        not is_array_file(saved.data.source),
        f"The run in {folder} was fitted on saved activations, so it has no model to read a text.",
    )
    model = overrides.pop("model.name", None) if model is None else model
    require(
        model is not None or not (saved.model.is_served and os.environ.get(KEY_VARIABLE)),
        f"The run names the server {saved.model.name}. To send it ${KEY_VARIABLE}, give that URL "
        "with --model, or in Python as model=.",
    )
    # The run may be someone else's, so its trust in a model's own code does not carry over.
    changes: dict[str, Any] = {"model.trust_remote_code": False}
    if header.output is not Output.LABEL_WORDS:  # A function or an adapter may not tell its own.
        changes["model.output"] = header.output
    if model is not None and not (isinstance(model, str) and model == header.model_location):
        changes["model.revision"] = ""
    settings = saved.replace(changes | overrides)
    given = GivenModel(_find_model(settings, header) if model is None else model, tokenizer)
    opened, classifier, location = open_given(settings, given, settings.cache)
    if isinstance(classifier, Network) and header.model_location:
        stored = classifier.as_stored(header.classifier_fingerprint)
        classifier, same = stored or classifier, bool(stored)
    elif isinstance(classifier, ServedClassifier):  # It need not give the same answer twice.
        same = True
    else:  # A model in memory hashes differently from its files, so its predictions must tell.
        texts, saved_answers = read_predictions(folder, _READ_TEXTS)
        classifier = classifier.tried_on(texts) if texts else classifier
        same = _predicts_alike(classifier, texts[:_CHECKED_TEXTS], saved_answers[:_CHECKED_TEXTS])
    require(
        same,
        f"{opened.model.name} is not the classifier that the run in {folder} explains: its "
        "weights, config or tokenizer differ. Set --model to the original, or run "
        f"{header.command} on this one."
        + " The run set model.trust_remote_code=true."
        * saved.model.trust_remote_code,
    )
    classifier.class_names = header.class_names
    return Reopened(settings, classifier, location)


def _predicts_alike(
    classifier: Classifier, texts: list[str], saved: Float[np.ndarray, "n C"]
) -> bool:
    if not texts:
        return False
    found = classifier.predict(texts).probabilities
    found = found[:, 1:] if classifier.output is Output.REGRESSION else found
    # In log-odds, since two confident models have the same probabilities.
    log_odds = classifier.output.log_odds
    gaps = log_odds(found) - log_odds(saved) if found.shape == saved.shape else np.inf
    return bool(np.median(np.abs(gaps)) <= max(5e-3, classifier.rounding))


def _find_model(settings: Settings, record: RunHeader) -> str:
    location = record.model_location
    require(
        location,
        f"The run explains {settings.model.name}, which was a model in memory. Give its saved "
        "folder with --model, or in Python pass it as model=.",
    )
    if not os.path.isabs(location):
        return location  # A Hub id.
    cached = settings.cache / "classifiers" / Path(location).name
    places = [location, settings.model.name or cached]
    found = [str(place) for place in places if Path(place).is_dir()]
    require(
        found,
        f"The run's classifier is no longer in {location}. Say where it is with "
        "--model=FOLDER, or in Python with load_run(run, model=FOLDER).",
    )
    return found[0]
