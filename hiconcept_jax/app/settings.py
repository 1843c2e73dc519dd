"""All settings of a run. The dataclasses own every default and every range check."""

import ast
import contextlib
import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hiconcept_jax.audit.settings import AuditSettings, VerifySettings
from hiconcept_jax.base.errors import UserError, require, require_choice, unknown_choice
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.explain.fitted.naming import NamingSettings
from hiconcept_jax.explain.phrases.methods import PHRASE_METHODS
from hiconcept_jax.explain.settings import AccountSettings, PhraseSettings, ScoreSettings
from hiconcept_jax.models.settings import FinetuneSettings, ModelSettings


@dataclasses.dataclass(frozen=True)
class HostSettings:
    # Never on by default: finding a cluster can query a cloud's metadata server.
    join: bool = False
    coordinator: str = ""  # HOST:PORT of host 0. Empty: JAX asks Slurm or the TPU runtime.
    count: int = 0
    index: int = -1  # -1: $JOB_COMPLETION_INDEX, which Kubernetes sets.

    def __post_init__(self) -> None:
        require(self.join or not self.coordinator, "hosts.coordinator needs hosts.join=true.")
        require(
            bool(self.coordinator) == (self.count > 0),
            "Set hosts.coordinator and hosts.count together, or neither.",
        )


@dataclasses.dataclass(frozen=True)
class CompareSettings:
    methods: tuple[str, ...] = ("hiconcept", "conceptshap", "pca", "kmeans", "tcvae", "random")
    seeds: tuple[str, ...] = ("0", "1", "2")
    sweep: str = ""  # A setting's key, to run at each of `values`.
    values: tuple[str, ...] = ()
    # Further cases, each "KEY=VALUE" or several joined by ";". "" is the unchanged case.
    variants: tuple[str, ...] = ()
    # Other configs to run in this one's place. Whatever this one changes applies to each.
    configs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.methods and self.seeds, "compare.methods and compare.seeds may not be empty.")
        require(
            bool(self.sweep) == bool(self.values),
            "Set compare.sweep and compare.values together, such as concepts.count and 5,10,20.",
        )


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = 0
    cache_dir: str = ""  # Empty: $HICONCEPT_CACHE_DIR, or else ~/.cache/hiconcept_jax.
    checkpoint_seconds: float = 30.0
    model: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    data: DataSettings = dataclasses.field(default_factory=DataSettings)
    finetune: FinetuneSettings = dataclasses.field(default_factory=FinetuneSettings)
    concepts: ConceptSettings = dataclasses.field(default_factory=ConceptSettings)
    account: AccountSettings = dataclasses.field(default_factory=AccountSettings)
    scores: ScoreSettings = dataclasses.field(default_factory=ScoreSettings)
    hosts: HostSettings = dataclasses.field(default_factory=HostSettings)
    verify: VerifySettings = dataclasses.field(default_factory=VerifySettings)
    audit: AuditSettings = dataclasses.field(default_factory=AuditSettings)
    compare: CompareSettings = dataclasses.field(default_factory=CompareSettings)
    phrases: PhraseSettings = dataclasses.field(default_factory=PhraseSettings)
    naming: NamingSettings = dataclasses.field(default_factory=NamingSettings)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**31, f"seed must be from 0 to {2**31 - 1}, not {self.seed}.")
        if self.phrases.method:
            require_choice("phrases.method", self.phrases.method, PHRASE_METHODS)
        require(self.checkpoint_seconds >= 0, "checkpoint_seconds must be 0 or more.")

    @property
    def cache(self) -> Path:
        shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hiconcept_jax"
        own = "" if self.cache_dir == "None" else self.cache_dir  # As a script formats a None.
        return Path(own or os.environ.get("HICONCEPT_CACHE_DIR") or shared).expanduser()

    def flat(self) -> dict[str, Any]:
        return flatten(dataclasses.asdict(self))

    def replace(self, changes: dict[str, Any]) -> "Settings":
        """Changes settings by dotted key. A value may be text, or None for the default."""
        values = self.flat()
        defaults = Settings().flat()
        for key, value in changes.items():
            if key not in defaults:
                section = key.rpartition(".")[0]
                siblings = [name for name in defaults if name.rpartition(".")[0] == section]
                raise unknown_choice("setting", key, siblings or defaults)
            default = defaults[key]
            values[key] = default if value is None else _convert(key, value, type(default))
        try:
            return msgspec.convert(nest(values), Settings)
        except msgspec.ValidationError as error:  # It wraps what a range check raises.
            raise UserError(str(error.__cause__ or error)) from None


def file_layout(overrides: Mapping[str, Any]) -> tuple[DataSettings, dict[str, Any]]:
    """Splits off the overrides that say how to read a file other than the run's own data."""
    own = {key: value for key, value in overrides.items() if key in _LAYOUT_KEYS}
    return Settings().replace(own).data, {k: v for k, v in overrides.items() if k not in own}


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        name = prefix + key
        flat.update(flatten(value, name + ".") if isinstance(value, dict) else {name: value})
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        inner = nested
        for section in sections:
            inner = inner.setdefault(section, {})
        inner[name] = value
    return nested


_LAYOUT_KEYS = [
    f"data.{name}"
    for name in (
        "encoding",
        "fallback_encoding",
        "delimiter",
        "header_line",
        "sheet",
        "text_column",
        "pair_column",
    )
]
_KIND_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    tuple: "a list",
}


def _convert(key: str, value: Any, kind: type) -> Any:
    if kind is str:
        require(
            isinstance(value, str | os.PathLike | numbers.Number),
            f"{key} must be a name or a path, not a {type(value).__name__}. In Python, pass a "
            "model or a table itself to run_concepts or load_explainer.",
        )
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if kind is tuple:
            return tuple(map(str, _split_list(value) if isinstance(value, str) else value))
        # msgspec reads numbers only as JSON writes them, and people also write ".5".
        given = str(value) if kind is bool or isinstance(value, int) else float(str(value))
        converted: float = msgspec.convert(given, kind, strict=False)
        if math.isfinite(converted):
            return converted
    raise UserError(f"{key} must be {_KIND_NAMES[kind]}, not {value!r}.")


def _split_list(text: str) -> list[str]:
    """Reads `a,b`, and Python's `("a", "b")` for items that hold a comma."""
    try:
        parsed = ast.literal_eval(text) if text.startswith(("(", "[")) else None
    except (ValueError, SyntaxError):
        parsed, text = None, text.strip("()[]")
    if parsed is not None:
        return list(parsed) if isinstance(parsed, tuple | list) else [parsed]
    return [item.strip() for item in text.split(",") if item.strip()]
