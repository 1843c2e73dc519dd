"""Which concepts does a language model's prediction really depend on?"""

# ruff: noqa: F401  (The imports are for editors and type checkers.)
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiconcept_jax.api import fit, removal_effects, score
    from hiconcept_jax.app.audit_library import load_audit, run_audit
    from hiconcept_jax.app.checking import run_checks
    from hiconcept_jax.app.concept_examples import run_tcav
    from hiconcept_jax.app.config_files import default_config, preset
    from hiconcept_jax.app.library import load_explainer, load_run, run_concepts
    from hiconcept_jax.base.errors import UserError
    from hiconcept_jax.core import losses, metrics
    from hiconcept_jax.core.activations import Activations
    from hiconcept_jax.core.heads import LinearHead

# Names load on first use, so that `--help` and a settings error never wait for JAX.
_HOMES = {
    "Activations": "core.activations:Activations",
    "LinearHead": "core.heads:LinearHead",
    "UserError": "base.errors:UserError",
    "default_config": "app.config_files:default_config",
    "edits": "edits",
    "fit": "api:fit",
    "load_audit": "app.audit_library:load_audit",
    "load_explainer": "app.library:load_explainer",
    "load_run": "app.library:load_run",
    "losses": "core.losses",
    "metrics": "core.metrics",
    "phrases": "phrases",
    "preset": "app.config_files:preset",
    "removal_effects": "api:removal_effects",
    "run_audit": "app.audit_library:run_audit",
    "run_checks": "app.checking:run_checks",
    "run_concepts": "app.library:run_concepts",
    "run_tcav": "app.concept_examples:run_tcav",
    "score": "api:score",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _HOMES[name].partition(":")
    home = importlib.import_module(f"{__name__}.{module}")
    return getattr(home, attribute) if attribute else home


def __dir__() -> list[str]:
    return __all__
