"""Word and phrase methods as plain functions of any scoring function. See docs/phrases.md."""

from hiconcept_jax.explain.phrases.decomposition import phrase_scores
from hiconcept_jax.explain.phrases.hedge import hedge
from hiconcept_jax.explain.phrases.perturbation import (
    c_shapley,
    kernel_shap,
    l_shapley,
    leave_one_out,
    lime,
    sample_shapley,
)

__all__ = [
    "c_shapley",
    "hedge",
    "kernel_shap",
    "l_shapley",
    "leave_one_out",
    "lime",
    "phrase_scores",
    "sample_shapley",
]
