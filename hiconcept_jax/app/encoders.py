"""Chooses and opens the sentence encoder of an account."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.word_concepts import WordConcepts
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.sentence_encoder import SentenceEncoder
from hiconcept_jax.text.english import is_english
from hiconcept_jax.text.words import terms

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_NONE = "none"


def encoder_for(setting: str, texts: Sequence[str], cache: Path | None) -> SentenceEncoder | None:
    """Opens the encoder that `account.encoder` names, or one for the language of those texts."""
    name = setting or os.environ.get("HICONCEPT_ENCODER", "")
    name = name or (
        ENGLISH if is_english([t for text in texts for t in terms(text)]) else MULTILINGUAL
    )
    avoid = " To do without one, set account.encoder=none; concepts are then harder to read."
    return None if name.lower() == _NONE else _open(name, "", cache, avoid)


def encoder_when_needed(
    concepts: Concepts | WordConcepts | None,
    overrides: Mapping[str, Any] | None,
    cache: Path | None,
) -> Callable[[], SentenceEncoder | None]:
    """Returns a way to the encoder that found the concepts. An override says where it has moved."""
    if not (isinstance(concepts, Concepts) and concepts.encoder):
        return lambda: None
    moved_to = str((overrides or {}).get("account.encoder", ""))
    return functools.cache(functools.partial(_same_encoder, concepts, moved_to, cache))


def _same_encoder(concepts: Concepts, moved_to: str, cache: Path | None) -> SentenceEncoder:
    name, commit = (moved_to, "") if moved_to else (concepts.encoder, concepts.encoder_commit)
    encoder = _open(name, commit, cache)
    require(
        encoder.fingerprint == concepts.encoder_fingerprint,
        f"{name} is not the sentence encoder that found these concepts, {concepts.encoder}. Set "
        "account.encoder to a copy of that.",
    )
    return encoder


def _open(name: str, commit: str, cache: Path | None, avoid: str = "") -> SentenceEncoder:
    try:
        return SentenceEncoder(ModelFiles(name, commit), cache)
    except UserError as error:
        raise UserError(
            f"Concepts need the sentence encoder {name}, which can't be opened. Where the Hub can "
            f"be reached, run `hf download {name} --local-dir FOLDER`, and set account.encoder to "
            f"that folder.{avoid} The cause: {error}"
        ) from error
