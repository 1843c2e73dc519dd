"""Settings under `concepts.`."""

import dataclasses
import functools
import math
import numbers

from hiconcept_jax.concepts.methods import METHODS
from hiconcept_jax.core.errors import require, require_between, require_choice

REMOVALS = ("each", "random", "nearest", "sampled")
MOST_CONCEPTS = 4096


@dataclasses.dataclass(frozen=True)
class ConceptSettings:
    method: str = "hiconcept"
    count: int = 10  # K, the context concept included.
    steps: int = 2000
    batch_size: int = 128  # In rows.
    batch_positions: int = 2048  # At a token-level split, batches shrink to stay below this.
    learning_rate: float = 3e-3
    final_rate_share: float = 0.3  # The rate falls linearly to this share of itself in each phase.
    hidden_width: int = 64
    threshold: float = 0.1  # β
    prediction_weight: float = 2.0
    closeness_weight: float = 0.1  # λ1
    overlap_weight: float = 0.5  # λ2
    autoencoding_weight: float = 1.2  # λe
    causal_weight: float = 1.0  # λc
    causal_start: float = 0.5  # The share of steps before the causal loss starts.
    removal: str = "each"
    removal_probability: float = 0.2  # For removal="random".
    dead_below: float = 1e-3  # A concept with less CACE on the validation rows is not shown.
    # With a floor above 0, causal_weight is halved until the validation rows keep the floors.
    min_recovering_accuracy: float = 0.0
    min_explained_variance: float = 0.0
    # For one method each.
    grounded_threshold: float = 0.5  # The least cosine at which a token holds a concept.
    gradient_power: float = 8.0  # For "grounded": how strongly it prefers tokens that matter.
    # These two have no effect. They are accepted because stored runs and configs name them.
    impact_weight: float = 0.01
    distinctness_weight: float = 0.05
    conceptshap_threshold: float = 0.3
    tcvae_beta: float = 6.0
    sae_active: int = 3  # The k of top-k.
    random_causal_weight: float = 0.0  # Above 0, the control's decoder learns to fake impact.

    def __post_init__(self) -> None:
        require_choice("concepts.method", self.method, METHODS)
        require_choice("concepts.removal", self.removal, REMOVALS)
        for name in (field.name for field in dataclasses.fields(self) if field.type is int):
            value = getattr(self, name)
            require(
                isinstance(value, numbers.Integral),
                f"concepts.{name} must be a whole number, not {value!r}.",
            )
        between = functools.partial(require_between, "concepts.", self)
        between(2, MOST_CONCEPTS, "count")
        between(1, 10**7, "steps", "batch_size", "batch_positions", "hidden_width")
        between(0, 0.99, "threshold", "conceptshap_threshold", "grounded_threshold")
        between(0, 16, "gradient_power")
        between(0, 1, "min_recovering_accuracy", "min_explained_variance")
        between(0, 1e6, "tcvae_beta")
        between(1, MOST_CONCEPTS, "sae_active")
        between(0, 1, "causal_start", "removal_probability", "final_rate_share", "dead_below")
        between(0, math.inf, *(name for name in vars(self) if "_weight" in name))
        require(self.learning_rate > 0, "concepts.learning_rate must be above 0.")

    @property
    def needs_gradients(self) -> bool:
        return METHODS[self.method].needs_gradients

    @property
    def has_floors(self) -> bool:
        return bool(self.min_recovering_accuracy or self.min_explained_variance)

    def causal_weights_to_try(self) -> list[float]:
        """Strongest first."""
        if not (self.has_floors and self.causal_weight and METHODS[self.method].has_causal_loss):
            return [self.causal_weight]
        return [*(self.causal_weight / 2**halvings for halvings in range(6)), 0.0]
