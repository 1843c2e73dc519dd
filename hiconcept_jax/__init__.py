"""Which concepts does a language model's prediction really depend on?"""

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

__all__ = [
    "Activations",
    "LinearHead",
    "UserError",
    "default_config",
    "edits",
    "fit",
    "load_audit",
    "load_explainer",
    "load_run",
    "losses",
    "metrics",
    "phrases",
    "preset",
    "removal_effects",
    "run_audit",
    "run_checks",
    "run_concepts",
    "run_tcav",
    "score",
]

# Names load on first use, so that `--help` and a settings error never wait for JAX.
_HOMES = {
    "Activations": "core.activations",
    "LinearHead": "core.heads",
    "UserError": "base.errors",
    "default_config": "app.config_files",
    "fit": "api",
    "load_audit": "app.audit_library",
    "load_explainer": "app.library",
    "load_run": "app.library",
    "preset": "app.config_files",
    "removal_effects": "api",
    "run_audit": "app.audit_library",
    "run_checks": "app.checking",
    "run_tcav": "app.concept_examples",
    "run_concepts": "app.library",
    "score": "api",
}
_MODULES = {
    "edits": "edits",
    "losses": "core.losses",
    "metrics": "core.metrics",
    "phrases": "phrases",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
