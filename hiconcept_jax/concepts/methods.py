"""The table of concept methods. It imports no JAX, so that settings are checked at once."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from hiconcept_jax.base.errors import require

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from hiconcept_jax.concepts.training import Task
    from hiconcept_jax.core.concept_model import ConceptModel


class Method(NamedTuple):
    """One way to find concepts."""

    module: str  # Under concepts/. It has `fit(key, task)`.
    stored_class: str  # What `fit` returns. Its name and fields are part of the checkpoint format.
    # Whether it learns from the gradients of token states. At model.layer=-1 it chooses a layer.
    needs_gradients: bool = False
    # Whether a lower causal_weight can make it more faithful. Its module has `fit_candidates`.
    has_causal_loss: bool = False
    learns_from_head: bool = False  # Whether its loss runs ψ, so that blended rows can teach it.
    head_share: float = 0.0  # Its own value of that setting.

    def load(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.module}:{name}")


METHODS = {
    "hiconcept": Method(
        "bottleneck.hiconcept",
        "ContextBottleneck",
        has_causal_loss=True,
        learns_from_head=True,
        head_share=0.8,
    ),
    "grounded": Method("grounded", "Grounded", needs_gradients=True),
    "conceptshap": Method("bottleneck.conceptshap", "Bottleneck", learns_from_head=True),
    "pca": Method("pca", "Projection"),
    "kmeans": Method("kmeans", "Clusters"),
    "tcvae": Method("tcvae", "TCVAE"),
    "ica": Method("ica", "Projection"),
    "semi_nmf": Method("semi_nmf", "SemiNMF"),
    "topk_sae": Method("topk_sae", "TopK"),
    "classif_sae": Method("classif_sae", "ClassifSAE"),
    "random": Method("bottleneck.random", "Bottleneck", learns_from_head=True),
}


def is_own(name: str) -> bool:
    """Whether the name is that of a user's function, such as "methods.py:fit"."""
    return ":" in name


def method_named(name: str) -> Method:
    return Method("own", "") if is_own(name) else METHODS[name]


def stored_classes() -> list[type]:
    """Returns the only classes that a checkpoint may name."""
    from hiconcept_jax.concepts.likeness import Stretch, Stretched
    from hiconcept_jax.core.layers import Affine

    own = (method.load(method.stored_class) for method in METHODS.values())
    return [Affine, Stretch, Stretched, *own]


def fit_concepts(key: "PRNGKeyArray", task: "Task") -> "ConceptModel":
    """Fits the method that the settings name, once."""
    task, back = prepare(key, task)
    return back(method_named(task.settings.method).load("fit")(key, task))


def prepare(key: "PRNGKeyArray", task: "Task") -> tuple["Task", Callable[[Any], "ConceptModel"]]:
    """Checks the rows. Returns the task that a method is given, and the way back from its fit."""
    from hiconcept_jax.concepts.likeness import as_head_sees

    train = task.train
    positions = int(train.lengths.sum())
    settings = task.chosen_settings()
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
    blend_share = settings.blend_share * method_named(settings.method).learns_from_head
    return as_head_sees(key, task._replace(settings=settings), settings.head_share, blend_share)
