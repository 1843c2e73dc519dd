"""Expands the `compare.` settings into cells, checking all of them before any work starts."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from hiconcept_jax.attribution.phrases.methods import PHRASE_METHODS
from hiconcept_jax.core.errors import require
from hiconcept_jax.pipeline.config_files import load_settings
from hiconcept_jax.pipeline.settings import Settings


class Cell(NamedTuple):
    case: str  # The config, variant and swept value, in words. Empty if none of them varies.
    swept: str
    method: str
    settings: Settings


def plan_cells(settings: Settings, overrides: Mapping[str, str]) -> list[Cell]:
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
