"""One phase of descent on a bottleneck's objective."""

import dataclasses
import functools
from typing import NamedTuple

from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.concepts.bottleneck.objective import (
    Fixed,
    FrozenDecoder,
    Objective,
    Weights,
    with_frozen_targets,
)
from hiconcept_jax.concepts.bottleneck.removals import Removal
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.heads import Head

DIRECTIONS, DECODER = ("directions",), ("hidden", "standardized")
EVERYTHING = (*DIRECTIONS, *DECODER)

_freeze, _with_frozen_targets = quick_jit(FrozenDecoder.of), quick_jit(with_frozen_targets)


class Phase(NamedTuple):
    name: str
    steps: int
    learned: tuple[str, ...]  # The fields of the model that move.
    removal: Removal | None

    def run(
        self,
        key: PRNGKeyArray,
        model: Bottleneck,
        train: ActivationSet,
        head: Head,
        settings: ConceptSettings,
        monitor: Monitor,
    ) -> Bottleneck:
        weights = Weights(
            settings.prediction_weight,
            settings.closeness_weight,
            settings.overlap_weight,
            settings.autoencoding_weight,
            settings.causal_weight,
            settings.removal_probability,
        )
        fixed, derive = Fixed(model, head, weights), None
        # A decoder that is wider than the activations is cheaper to run than to work around.
        if self.learned == DIRECTIONS and self.removal and settings.hidden_width <= train.width:
            fixed = fixed._replace(decoder=_freeze(model, head))
            derive = functools.partial(_with_frozen_targets, model)
        learned = training.run(
            Objective(self.removal),
            {name: getattr(model, name) for name in self.learned},
            fixed,
            key,
            train,
            settings,
            monitor,
            phase=self.name,
            steps=self.steps,
            derive=derive,
        )
        return dataclasses.replace(model, **learned)
