"""The table of concept methods. It imports no JAX, so that settings are checked at once."""

import pkgutil
from typing import TYPE_CHECKING, Any, NamedTuple

from hiconcept_jax.core.errors import require

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from hiconcept_jax.concepts.settings import ConceptSettings
    from hiconcept_jax.core.activations import ActivationSet
    from hiconcept_jax.core.concept_model import ConceptModel
    from hiconcept_jax.core.descent import Monitor
    from hiconcept_jax.core.heads import Head


class Method(NamedTuple):
    """One way to find concepts."""

    module: str  # Under concepts/. It has `fit(key, task)`.
    stored_class: str  # What `fit` returns. Its name and fields are part of the checkpoint format.
    # Whether it learns from the gradients of token states. At model.layer=-1 it chooses a layer.
    needs_gradients: bool = False
    has_causal_loss: bool = False  # Whether a lower causal_weight can make it more faithful.

    def load(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.module}:{name}")


METHODS = {
    "hiconcept": Method("bottleneck.hiconcept", "ContextBottleneck", has_causal_loss=True),
    "grounded": Method("grounded", "Grounded", needs_gradients=True),
    "conceptshap": Method("bottleneck.conceptshap", "Bottleneck"),
    "pca": Method("pca", "Projection"),
    "kmeans": Method("kmeans", "Clusters"),
    "tcvae": Method("tcvae", "TCVAE"),
    "ica": Method("ica", "Projection"),
    "semi_nmf": Method("semi_nmf", "SemiNMF"),
    "topk_sae": Method("topk_sae", "TopK"),
    "random": Method("bottleneck.random", "Bottleneck"),
}


def stored_classes() -> list[type]:
    """Returns the only classes that a checkpoint may name."""
    from hiconcept_jax.core.layers import Affine

    return [Affine, *(method.load(method.stored_class) for method in METHODS.values())]


def fit_concepts(
    key: "PRNGKeyArray",
    train: "ActivationSet",
    head: "Head",
    settings: "ConceptSettings",
    monitor: "Monitor",
) -> "ConceptModel":
    """Checks the training rows, and fits the method that the settings name."""
    from hiconcept_jax.concepts.training import Task

    positions = int(train.lengths.sum())
    require(
        positions > settings.count,
        f"{positions} training activations are too few for {settings.count} concepts. "
        "Give more rows, or lower concepts.count.",
    )
    sample = train.sample(1024, seed=0)
    require(
        (sample != sample[0]).any(),
        "The training activations are all the same, so there are no concepts to find. "
        "Check that the rows differ and that the right text column is read.",
    )
    method = METHODS[settings.method]
    return method.load("fit")(key, Task(train, head, settings, monitor))
