"""Finds and runs config files. A preset's name works from any directory."""

import runpy
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hiconcept_jax.core.errors import UserError, require, unknown_choice
from hiconcept_jax.pipeline.settings import Settings, flatten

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
