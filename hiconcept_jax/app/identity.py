"""Which settings decide a stored result. Every hash and every check for "the same" starts here."""

import contextlib
import dataclasses
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hiconcept_jax.app.settings import Settings, flatten
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.data.readers.hub import is_hub_id
from hiconcept_jax.data.settings import DataSettings

# Most data reads the same whatever these say, so they count only by the rows that they give.
READING = ("data.split_column", "data.fallback_encoding")


class Scope(NamedTuple):
    """The settings that one kind of result depends on, by the starts of their keys."""

    within: tuple[str, ...]
    without: tuple[str, ...] = ()
    drop: str = ""  # What its keys lose at the start. Stored hashes depend on it.

    def holds(self, key: str) -> bool:
        return key.startswith(self.within) and not key.startswith(self.without)


# Models and files count by their content, through fingerprints, and so never by name.
RUN = Scope(
    ("",),
    without=(
        *("cache_dir", "checkpoint_seconds", "model.name", "model.revision", "data.source"),
        *("model.batch_tokens", "model.concurrency", "model.output", *READING),
        *("hosts.", "compare.", "verify.", "naming.", "phrases.", "account.", "audit."),
    ),
)
FINISHED_AUDIT = Scope(
    ("",), without=tuple(k for k in RUN.without if k not in ("account.", "audit."))
)
STORE = Scope(("model.layer", "model.dtype"), drop="model.")
FINETUNE = Scope(("finetune.",), without=("finetune.base", "finetune.max_rows"))
FINETUNE_INPUTS = Scope(
    ("finetune.", "model.", "data."), without=(*RUN.without, "model.layer", "finetune.base")
)
TEXT_EDITS = Scope(("verify.",), drop="verify.")
PHRASES = Scope(("phrases.",), drop="phrases.")


def identity(settings: Settings, scope: Scope = RUN) -> dict[str, Any]:
    """Returns the settings that decide one kind of result, by key."""
    return {
        key.removeprefix(scope.drop): value
        for key, value in settings.flat().items()
        if scope.holds(key)
    }


def stored_settings(nested: dict[str, Any]) -> Settings:
    """Reads settings as a file holds them."""
    return Settings().replace(flatten(nested))


def differences(
    before: Settings, now: Settings, scope: Scope = RUN, same_content: bool = False
) -> dict[str, tuple[Any, Any]]:
    """Returns the old and the new value of each setting that makes two jobs different ones.

    `same_content` says that fingerprints have shown their models and rows to be the same.
    """
    old, new = before.flat(), now.flat()
    keys = [key for key in identity(now, scope) if old[key] != new[key]]
    if not same_content:
        moved = before.replace({"data.source": now.data.source})
        keys += [key for key in READING if old[key] != new[key] and _matters(moved, key, new[key])]
        # A folder or a file may have moved, but another Hub id is another model or data set.
        for key in ("model.name", "data.source"):
            keys += [key] * (old[key] != new[key] and is_hub_id(old[key]) and is_hub_id(new[key]))
    # A run may take another account, but flags that continue it must not replace the one it has.
    if keys and scope is RUN and old["account.tokens"] != new["account.tokens"]:
        keys.append("account.tokens")
    return {key: (old[key], new[key]) for key in keys}


def require_no_differences(
    folder: Path, changes: dict[str, tuple[Any, Any]], also: str = ""
) -> None:
    """Refuses a folder that other settings wrote, and names the flags that would continue it."""
    told = "; ".join(f"{key} was {old!r}, now {new!r}" for key, (old, new) in changes.items())
    flags = " ".join(f"--config.{key}={as_flag(old)}" for key, (old, _) in changes.items())
    require(
        not changes,
        f"{folder} holds a different run: {told}. Nothing was overwritten. {also}Choose another "
        f"--workdir, or continue this one by adding: {flags}",
    )


def require_unchanged(folder: Path, changed: Sequence[str], flag: str = "--workdir") -> None:
    """Refuses a folder over changes that no flag would undo, such as those of a file's content."""
    require(
        not changed,
        f"{folder} holds a different run: {'; '.join(f'{what} has changed' for what in changed)}. "
        f"Nothing was overwritten. Choose another {flag}, or delete this one.",
    )


def as_flag(value: Any) -> str:
    if isinstance(value, tuple):
        plain = all(re.fullmatch(r"[\w./+-]+", item) for item in value)
        value = ",".join(value) if plain else value
    return shlex.quote(str(value))


def _matters(settings: Settings, key: str, value: Any) -> bool:
    """Whether the data would have other texts or splits with that value."""
    if not settings.data.source:  # A table in memory can't be read again, but it has no encoding.
        return key == "data.split_column"
    return _rows_hash(settings.data) != _rows_hash(settings.replace({key: value}).data)


def _rows_hash(settings: DataSettings) -> str:
    """Returns "" for a source that is no table, or that can't be read with these settings."""
    with contextlib.suppress(UserError):
        unlabelled = dataclasses.replace(settings, label_column="none")
        rows = load_examples(unlabelled, ["any"], Output.SOFTMAX)
        return files.digest(rows.texts, rows.splits.tolist())
    return ""
