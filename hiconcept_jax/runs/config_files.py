"""Turns config files into settings, and a comparison's settings into its cells."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import json
import logging
import math
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hiconcept_jax.attribution.phrases.methods import PHRASE_METHODS
from hiconcept_jax.base.errors import UserError, require, unknown_choice
from hiconcept_jax.runs.identity import LATER_SETTINGS, RUN, differences, stored_settings
from hiconcept_jax.runs.settings import Settings, flatten

if TYPE_CHECKING:
    from ml_collections import ConfigDict

CELLS, STARTED = "cells", "started.json"  # In a comparison's folder.
_RECORDS_OF_SETTINGS = ("settings.json", "comparison.json", STARTED)
_BIAS, _BIAS_IS_FOR = "model.label_bias", ("model.name", "model.prompt", "model.label_words")
# Config files call `default_config` and `preset` themselves, so no argument could reach those.
_released = contextvars.ContextVar("released", default=False)

logger = logging.getLogger(__name__)


def presets() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    installed = package / "presets"
    folder = installed if any(installed.glob("*.py")) else package.parent / "configs"
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path
        for path in sorted(folder.rglob("[!_]*.py"))
    }


def find_config(name: str) -> Path:
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    short = Path(name).as_posix().removeprefix("configs/").removesuffix(".py")
    available = presets()
    if short not in available:
        raise unknown_choice("config file or preset", name, available)
    return available[short]


def default_config() -> "ConfigDict":
    """A locked ConfigDict of every default, for a config file's `get_config()` to change."""
    return _as_config(_defaults())


def preset(name: str) -> "ConfigDict":
    """A preset's config, for a config file to start from."""
    return _config_in(find_config(name))


@contextlib.contextmanager
def as_released(wanted: bool = True) -> Iterator[None]:
    """Gives configs the defaults and presets of release 0.1.0, and so the settings of then."""
    token = _released.set(wanted)
    try:
        yield
    finally:
        _released.reset(token)


def predates_defaults(folder: Path | None, name: str, overrides: dict[str, Any]) -> bool:
    """Whether what the folder stores is nearer to this command as the release read it."""
    if not folder:
        return False
    if not (paths := [folder / r for r in _RECORDS_OF_SETTINGS if (folder / r).is_file()]):
        return (folder / CELLS).is_dir()  # The release recorded a comparison only at its end.
    from hiconcept_jax.base.files import read_json

    stored = stored_settings(read_json(paths[0]).get("settings", {}))

    def distance(released: bool) -> float:
        with as_released(released):
            try:
                return len(differences(stored, load_settings(name, overrides)))
            except UserError:  # The command makes no sense with those presets.
                return math.inf

    return distance(released=True) < distance(released=False)


def settings_for(folder: Path | None, name: str, overrides: dict[str, Any]) -> Settings:
    """As `load_settings`. On a folder from before a default changed, it keeps the old default."""
    if released := predates_defaults(folder, name, overrides):
        logger.info("%s began with the defaults of release 0.1.0, and keeps them.", folder)
    with as_released(released):
        return load_settings(name, overrides)


@functools.cache
def _release() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("release_0.1.0.json").read_bytes())


def _defaults() -> Settings:
    if not _released.get():
        return Settings()
    later = {key: value for key, value in LATER_SETTINGS.items() if RUN.holds(key)}
    return Settings().replace(later | _release()["defaults"])


def _as_config(settings: Settings) -> "ConfigDict":
    from ml_collections import ConfigDict

    return ConfigDict(dataclasses.asdict(settings)).lock()


def _config_in(path: Path) -> Any:
    if _released.get():
        for name, own in presets().items():
            if own.samefile(path) and name in _release()["presets"]:
                return _as_config(_defaults().replace(_release()["presets"][name]))
    get_config = runpy.run_path(str(path)).get("get_config")
    return get_config() if get_config else None


def load_settings(name: str, overrides: dict[str, Any]) -> Settings:
    path = find_config(name)
    try:
        config = _config_in(path)
    except Exception as error:  # The file is the user's own code, so any failure is theirs to fix.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    require(
        hasattr(config, "to_dict"),
        f"{path} must define get_config(), which returns a changed hiconcept_jax.default_config().",
    )
    return _changed(_defaults(), flatten(config.to_dict()) | overrides, overrides)


def _changed(base: Settings, changes: dict[str, Any], given: Mapping[str, Any]) -> Settings:
    """Applies changes. A preset's label bias is left out for another model, prompt or words."""
    values = base.flat() | changes
    if values[_BIAS] and _BIAS not in given:
        now = Settings().replace({key: values[key] for key in _BIAS_IS_FOR}).flat()
        fits = [
            all(own[key] == now[key] for key in _BIAS_IS_FOR)
            for own in (flatten(_config_in(path).to_dict()) for path in presets().values())
            if own[_BIAS] == values[_BIAS]
        ]
        if fits and not any(fits):
            changes = changes | {_BIAS: ()}
    return base.replace(changes)


class Cell(NamedTuple):
    case: str  # The config, variant and swept value, in words. Empty if none of them varies.
    swept: str
    method: str
    settings: Settings


def plan_cells(settings: Settings, overrides: Mapping[str, str]) -> list[Cell]:
    """Expands the `compare.` settings, and so checks every cell before any work starts."""
    grid = settings.compare
    # An override counts even where it repeats a default that an inner config has changed.
    changed = {**dict(settings.flat().items() - _defaults().flat().items()), **overrides}
    bases = {name: load_settings(name, changed) for name in grid.configs} or {"": settings}
    cells = []
    for name, variant, value, method, seed in itertools.product(
        bases, grid.variants or [""], grid.values or [""], grid.methods, grid.seeds
    ):
        swept = {grid.sweep: value} if grid.sweep else {}
        key = "phrases.method" if method in PHRASE_METHODS else "concepts.method"
        changes = {"phrases.method": "", key: method, "seed": seed} | _changes(variant) | swept
        parts = (name, variant, f"{grid.sweep}={value}" if swept else "")
        cell = _changed(bases[name], changes, changes | dict(overrides))
        chosen = cell.phrases.method or cell.concepts.method
        cells.append(Cell(", ".join(filter(None, parts)), value, chosen, cell))
    return list(dict.fromkeys(cells))


def _changes(variant: str) -> dict[str, str]:
    pairs = [change.partition("=") for change in variant.split(";") if change.strip()]
    require(
        all(equals for _, equals, _ in pairs),
        f'compare.variants holds {variant!r}. Write "KEY=VALUE", or several joined by ";".',
    )
    return {key.strip(): value.strip() for key, _, value in pairs}
