"""Turns config files into settings, and a comparison's settings into its cells."""

import dataclasses
import itertools
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hiconcept_jax.app.settings import Settings, flatten
from hiconcept_jax.base.errors import UserError, require, unknown_choice
from hiconcept_jax.explain.phrases.methods import PHRASE_METHODS

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_BIAS, _BIAS_IS_FOR = "model.label_bias", ("model.name", "model.prompt", "model.label_words")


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
    from ml_collections import ConfigDict

    return ConfigDict(dataclasses.asdict(Settings())).lock()


def preset(name: str) -> "ConfigDict":
    """A preset's config, for a config file to start from."""
    return _config_in(find_config(name))


def _config_in(path: Path) -> Any:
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
    return _changed(Settings(), flatten(config.to_dict()) | overrides, overrides)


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
    changed = {**dict(settings.flat().items() - Settings().flat().items()), **overrides}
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
