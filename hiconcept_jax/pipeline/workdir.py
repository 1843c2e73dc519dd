"""A run directory belongs to one run. See docs/formats.md."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.pipeline.host_settings import HostSettings
from hiconcept_jax.pipeline.settings import Settings, flatten
from hiconcept_jax.storage import files

SETTINGS = "settings.json"
CHECKPOINTS = "checkpoints"
FITTED = f"{CHECKPOINTS}/concepts"
REMOVALS = "removals.npz"
_RESULTS = ("metrics.json", "concepts.json", "predictions.csv", "report.html", CHECKPOINTS)
# These may change between attempts. The fingerprint covers what a moved model or file holds.
_INCIDENTAL = (
    "cache_dir",
    "checkpoint_seconds",
    "model.name",
    "data.source",
    "hosts.",
    "compare.",
    "verify.",
    "naming.",
    "phrases.",
)


def identity(settings: Settings) -> dict[str, Any]:
    """The settings that decide a run's results."""
    return {key: value for key, value in settings.flat().items() if not key.startswith(_INCIDENTAL)}


def default_workdir(name: str, settings: Settings, fingerprint: str) -> Path:
    return Path("runs") / f"{name}-{files.digest(identity(settings), fingerprint)[:8]}"


def saved_settings(folder: Path) -> Settings:
    path = folder / SETTINGS
    require(path.is_file(), f"{folder} holds no run. Give the --workdir that train wrote.")
    saved = Settings().replace(flatten(files.read_json(path)["settings"]))
    return dataclasses.replace(saved, hosts=HostSettings())  # That cluster is gone.


@contextlib.contextmanager
def claim(folder: Path, settings: Settings, record: dict[str, Any]) -> Iterator[None]:
    """Holds `folder` for this run, or refuses without touching it. `record` has a fingerprint."""
    _require_free_or_same(folder, settings, record["fingerprint"])
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder, wait=False):
        _require_free_or_same(folder, settings, record["fingerprint"])
        fresh = not (folder / SETTINGS).exists()
        files.write_json(folder / SETTINGS, {"settings": dataclasses.asdict(settings), **record})
        try:
            yield
        except UserError:
            # The fix is a change of settings, and this attempt must not stand in its way.
            if fresh and not (folder / "metrics.json").exists():
                files.remove(folder / CHECKPOINTS, folder / SETTINGS)
            raise


def _require_free_or_same(folder: Path, settings: Settings, fingerprint: str) -> None:
    if not (folder / SETTINGS).exists():
        taken = [name for name in _RESULTS if (folder / name).exists()]
        require(not taken, f"{folder} already holds {', '.join(taken)}. Choose another --workdir.")
        return
    changes = differences(saved_settings(folder), settings)
    if not changes and files.read_json(folder / SETTINGS)["fingerprint"] != fingerprint:
        changes = ["the model or the data has changed"]
    require_unchanged(folder, changes)


def differences(before: Settings, now: Settings) -> list[str]:
    old, new = identity(before), identity(now)
    return [f"{key} was {old[key]!r}, now {new[key]!r}" for key in new if old[key] != new[key]]


def require_unchanged(folder: Path, changes: list[str]) -> None:
    require(
        not changes,
        f"{folder} holds a different run: {'; '.join(changes)}. Nothing was overwritten. "
        "Choose another --workdir, or delete this one.",
    )
