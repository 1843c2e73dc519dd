"""What a classifier's logits mean.

Each kind of output is a set of *decisions*, each among mutually exclusive *options*. A softmax
is one decision among C options; a multi-label head is C decisions between no and yes. Losses and
metrics are written once, against that form.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.errors import require, require_choice

if TYPE_CHECKING:
    from jax import Array


AnyArray = Any  # Of NumPy or of JAX, which this folder does not import.


class Output(enum.StrEnum):
    SOFTMAX = "softmax"
    ONE_LOGIT = "one_logit"  # The log-odds of the second of two classes.
    MULTI_LABEL = "multi_label"
    LABEL_WORDS = "label_words"  # A softmax whose last class, "Other", is never a gold label.
    # One value v. Its "probabilities" are -v and v, so that every effect is in the value's units,
    # and its decision is the sign. A run subtracts the median first.
    REGRESSION = "regression"

    @property
    def has_one_logit(self) -> bool:
        return self in (Output.ONE_LOGIT, Output.REGRESSION)

    @property
    def has_level(self) -> bool:
        """Whether a margin is one value with a level of its own, and no gap between classes."""
        return self in (Output.REGRESSION, Output.MULTI_LABEL)

    def probabilities(self, logits: Float[Array, "*rows L"]) -> Float[Array, "*rows C"]:
        from jax import nn
        from jax import numpy as jnp

        if self is Output.MULTI_LABEL:
            return nn.sigmoid(logits)
        if self is Output.REGRESSION:
            return jnp.concatenate([-logits, logits], axis=-1)
        return jnp.exp(self.log_options(logits))[..., 0, :]

    def log_options(self, logits: Float[Array, "*rows L"]) -> Float[Array, "*rows G O"]:
        """Log-probabilities of the O options of each of G decisions."""
        from jax import nn
        from jax import numpy as jnp

        if self.has_one_logit or self is Output.MULTI_LABEL:
            return nn.log_sigmoid(jnp.stack([-logits, logits], axis=-1))
        return nn.log_softmax(logits)[..., None, :]

    def options(self, probabilities: Float[AnyArray, "*rows C"]) -> Float[AnyArray, "*rows G O"]:
        if self is Output.MULTI_LABEL:
            return probabilities.__array_namespace__().stack(
                [1 - probabilities, probabilities], axis=-1
            )
        return probabilities[..., None, :]

    def decide(
        self, probabilities: Float[np.ndarray, "*rows C"], threshold: float | None
    ) -> Int[np.ndarray, "*rows G"]:
        """Returns the option chosen in each decision.

        From the `threshold` on, a label or the second class is chosen. Without one, the likeliest.
        """
        if self is Output.MULTI_LABEL:
            yes = probabilities > 0.5 if threshold is None else probabilities >= threshold
            return yes.astype("int32")
        if threshold is not None:
            probabilities = np.array(probabilities)
            probabilities[..., 1] = np.where(probabilities[..., 1] >= threshold, np.inf, -np.inf)
        return probabilities.argmax(axis=-1)[..., None].astype("int32")

    def chosen(self, decisions: Int[np.ndarray, "N G"], classes: int) -> Bool[np.ndarray, "N C"]:
        """Marks the classes or the labels that those decisions choose."""
        return decisions > 0 if self is Output.MULTI_LABEL else decisions == np.arange(classes)

    def log_odds(self, probabilities: Float[np.ndarray, "*rows C"]) -> Float[np.ndarray, "*rows C"]:
        """Returns each class's log-odds, which show what a confident probability hides."""
        if self is Output.REGRESSION:
            return probabilities.astype(np.float64)
        clipped = np.clip(probabilities.astype(np.float64), 1e-7, 1 - 1e-7)
        return np.log(clipped / (1 - clipped))

    def gold_option_count(self, class_count: int) -> int:
        """How many options a gold label can take in each decision."""
        if self is Output.MULTI_LABEL:
            return 2
        return class_count - 1 if self is Output.LABEL_WORDS else class_count

    def name_decisions(self, decisions: Int[np.ndarray, " G"], class_names: Sequence[str]) -> str:
        """One row's class, or its labels joined by "|". Empty where nothing is chosen or known."""
        if self is Output.MULTI_LABEL:
            return "|".join(name for name, on in zip(class_names, decisions, strict=True) if on > 0)
        return class_names[decisions[0]] if decisions[0] >= 0 else ""


def output_kind(name: str | None, logit_count: int) -> Output:
    if name is None:
        return Output.ONE_LOGIT if logit_count == 1 else Output.SOFTMAX
    require_choice("output", name, Output)
    output = Output(name)
    if output is not Output.MULTI_LABEL:
        require(
            (logit_count == 1) == output.has_one_logit,
            f"output={str(name)!r} does not fit a head with {logit_count} logit(s).",
        )
    return output
