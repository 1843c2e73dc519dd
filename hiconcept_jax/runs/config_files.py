"""Turns config files into settings, and a comparison's settings into its cells."""

import itertools
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hiconcept_jax.attribution.phrases.methods import PHRASE_METHODS
from hiconcept_jax.core.errors import UserError, require, unknown_choice
from hiconcept_jax.runs.settings import Settings, flatten

if TYPE_CHECKING:
    from ml_collections import ConfigDict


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


def preset(name: str) -> "ConfigDict":
    """A preset's config, for a config file to start from."""
    return runpy.run_path(str(find_config(name)))["get_config"]()


def load_settings(name: str, overrides: dict[str, Any]) -> Settings:
    path = find_config(name)
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if get_config else None
    except Exception as error:  # The file is the user's own code, so any failure is theirs to fix.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    require(
        hasattr(config, "to_dict"),
        f"{path} must define get_config(), which returns a changed hiconcept_jax.default_config().",
    )
    return Settings().replace(flatten(config.to_dict()) | overrides)  # type: ignore[union-attr]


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
        cell = bases[name].replace(changes)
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
