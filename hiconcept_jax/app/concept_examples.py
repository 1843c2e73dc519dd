"""`tcav`: a user's own concept, from texts with it and without it."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.opening import open_given, with_data
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import open_rows, read_other
from hiconcept_jax.audit.tcav import TcavRecord, tcav
from hiconcept_jax.base.errors import require
from hiconcept_jax.core.compiling import on_host
from hiconcept_jax.data.load import read_texts, texts_in
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.network import network_of, word_layer
from hiconcept_jax.trials.standards import STANDARDS

_EXAMPLES = 500  # Of each side.
_SCORED_TOKENS = 30_000


@on_host("run_tcav")
def run_tcav(
    model: Any,
    data: Any,
    with_concept: Any,
    without_concept: Any,
    *,
    tokenizer: Any = None,
    config: str | os.PathLike[str] = "custom",
    overrides: Mapping[str, Any] | None = None,
) -> TcavRecord:
    """Does what `tcav` does. The examples are paths, tables or lists of texts.

    The other arguments are as for `run_audit`.
    """
    settings, data = with_data(load_settings(str(config), dict(overrides or {})), data)
    settings, classifier, _ = open_given(settings, GivenModel(model, tokenizer), None)
    return score_concept(settings, classifier, with_concept, without_concept, data)


def score_concept(
    settings: Settings, classifier: Classifier, holding: Any, lacking: Any, data: Any = None
) -> TcavRecord:
    layout = dataclasses.replace(settings.data, label_column="none")
    classifier, examples = open_rows(layout, classifier, data, split=False)
    classifier = network_of(classifier, Ability.TOKENS, "TCAV")
    # After the last block, a linear head gives every text of a class the same slope.
    require(
        classifier.depth, "TCAV needs token states, and this model offers only its last vector."
    )
    layer = (
        word_layer(classifier.depth) if settings.model.layer == LAST_LAYER else settings.model.layer
    )
    head, rng = classifier.psi(layer), np.random.default_rng(settings.seed)
    sides = [_texts(source, settings.data) for source in (holding, lacking)]
    # The concept's texts may have been picked from the others.
    own = set(sides[0])
    sides[1] = [text for text in sides[1] if text not in own]
    for texts, side in zip(sides, ("with", "without"), strict=True):
        require(
            len(texts) >= STANDARDS.fewest_texts,
            f"There are {len(texts)} different texts {side} the concept. "
            f"Give {STANDARDS.fewest_texts} or "
            "more; a text that is on both sides counts as one with it.",
        )
    scored = _drawn(examples.texts, 2000, rng)
    scored = scored[: np.searchsorted(classifier.cost(scored).cumsum(), _SCORED_TOKENS) + 1]
    chosen = [*(_drawn(texts, _EXAMPLES, rng) for texts in sides), scored]
    holders, others, tested = (activations_of(classifier, layer, texts) for texts in chosen)
    return tcav(head, classifier.class_names, layer, holders, others, tested, settings.seed)


def _texts(source: Any, own: DataSettings) -> list[str]:
    read = read_texts if isinstance(source, str | os.PathLike) else texts_in
    given = DataSettings(pair_column=own.pair_column)
    return list(dict.fromkeys(filter(None, read_other(read, source, given, own))))


def _drawn(texts: Sequence[str], count: int, rng: np.random.Generator) -> list[str]:
    return [texts[row] for row in rng.permutation(len(texts))[:count].tolist()]
