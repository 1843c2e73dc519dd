"""Settings under `concepts.`."""

import dataclasses
import functools
import math
import numbers
from typing import Any

from hiconcept_jax.base.errors import require, require_between, require_choice
from hiconcept_jax.concepts.methods import METHODS, is_own, method_named

REMOVALS = ("held", "each", "random", "nearest", "sampled")
MOST_CONCEPTS = 4096
PAPER_COUNT = 10
AUTO = -1.0  # For a number that is chosen unless it is given.
_USUAL_CAUSAL_WEIGHT = 4.0
# The settings that are chosen, with the value that asks for it.
_CHOSEN = {
    "count": 0,
    "causal_weight": AUTO,
    "head_share": AUTO,
    "dead_below": AUTO,
    "direction_rate": AUTO,
}


@dataclasses.dataclass(frozen=True)
class ConceptSettings:
    method: str = "hiconcept"
    count: int = 0  # K, the context concept included. 0: by the number of classes.
    steps: int = 2000
    batch_size: int = 128  # In rows.
    batch_positions: int = 2048  # At a token-level split, batches shrink to stay below this.
    learning_rate: float = 3e-3
    final_rate_share: float = 0.3  # The rate falls linearly to this share of itself in each phase.
    hidden_width: int = 64
    threshold: float = 0.1  # β
    prediction_weight: float = 3.0
    closeness_weight: float = 0.4  # λ1
    overlap_weight: float = 0.5  # λ2
    autoencoding_weight: float = 1.5  # λe
    causal_weight: float = AUTO  # λc. Chosen on validation rows where there are any.
    causal_start: float = 0.5  # The share of steps before the causal loss starts.
    removal: str = "held"
    removal_probability: float = 0.2  # For removal="random".
    # Activations are stretched until what the head reads predicts this share of their variance.
    head_share: float = AUTO
    blend_share: float = 0.3  # Of the rows that a bottleneck sees, those made from two real ones.
    tempered: bool = True  # Whether the losses rescale the logits to the model's confidence.
    direction_rate: float = AUTO  # HI-concept's directions learn at this share of the rate.
    dead_below: float = AUTO  # If given, a concept with less validation CACE is not shown.
    # With a floor above 0, a given causal_weight is halved until the validation rows keep it.
    min_recovering_accuracy: float = 0.0
    min_explained_variance: float = 0.0
    # For one method each.
    grounded_threshold: float = 0.5  # The least cosine at which a token holds a concept.
    gradient_power: float = 8.0  # For "grounded": how strongly it prefers tokens that matter.
    conceptshap_threshold: float = 0.3
    tcvae_beta: float = 6.0
    sae_active: int = 3  # The k of top-k.
    classif_sae_active: int = 10
    classif_sae_rate: float = 0.2  # γ: the share of rows in which a latent may fire.
    random_causal_weight: float = 0.0  # Above 0, the control's decoder learns to fake impact.

    def __post_init__(self) -> None:
        if not is_own(self.method):
            require_choice("concepts.method", self.method, METHODS)
        require_choice("concepts.removal", self.removal, REMOVALS)
        for name in (field.name for field in dataclasses.fields(self) if field.type is int):
            value = getattr(self, name)
            require(
                isinstance(value, numbers.Integral),
                f"concepts.{name} must be a whole number, not {value!r}.",
            )
        between = functools.partial(require_between, "concepts.", self)
        given = {
            name
            for name in vars(self)
            if name not in _CHOSEN or getattr(self, name) != _CHOSEN[name]
        }
        between(2, MOST_CONCEPTS, *given & {"count"})
        between(0, 0.99, *given & {"head_share"}, "blend_share")
        between(0.01, 1, "classif_sae_rate", *given & {"direction_rate"})
        between(1, 10**7, "steps", "batch_size", "batch_positions", "hidden_width")
        between(0, 0.99, "threshold", "conceptshap_threshold", "grounded_threshold")
        between(0, 16, "gradient_power")
        between(0, 1, "min_recovering_accuracy", "min_explained_variance")
        between(0, 1e6, "tcvae_beta")
        between(1, MOST_CONCEPTS, "sae_active", "classif_sae_active")
        between(0, 1, "causal_start", "removal_probability", "final_rate_share")
        between(0, 1, *given & {"dead_below"})
        between(0, math.inf, *(name for name in sorted(given) if "_weight" in name))
        require(self.learning_rate > 0, "concepts.learning_rate must be above 0.")

    def chosen_for(
        self, class_count: int, width: int, positions: int, multi_label: bool = False
    ) -> "ConceptSettings":
        """Fills in what was not given, for that many training activations of that width."""
        wanted = min(math.ceil(1.25 * class_count) + 1, width, positions // 4, MOST_CONCEPTS)
        chosen = {
            "count": max(PAPER_COUNT, wanted),
            # The causal loss is a mean over classes, so its weight must grow with their number.
            # Over labels the prediction loss is a mean too, and the two stay in balance.
            "causal_weight": _USUAL_CAUSAL_WEIGHT * (1 if multi_label else max(1, class_count / 4)),
            "head_share": method_named(self.method).head_share,
            # Adam moves each coordinate alike, so at one rate a wider direction would turn faster.
            "direction_rate": min(1.0, 4 / math.sqrt(width)),
        }
        missing: Any = {
            name: chosen[name] for name in chosen if getattr(self, name) == _CHOSEN[name]
        }
        if self.needs_gradients:  # It follows the head already, and its gradients are unstretched.
            missing["head_share"] = 0.0
        return dataclasses.replace(self, **missing)

    def require_stored_method(self) -> None:
        require(
            not is_own(self.method),
            f"A run can't store the concepts of your own method, {self.method}. Give it to compare "
            "or to hc.fit.",
        )

    @property
    def needs_gradients(self) -> bool:
        return method_named(self.method).needs_gradients

    @property
    def has_floors(self) -> bool:
        return bool(self.min_recovering_accuracy or self.min_explained_variance)
