"""HI-concept (Zhao et al. 2024): a concept bottleneck whose directions are trained for impact."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck import Bottleneck, ContextBottleneck
from hiconcept_jax.concepts.pursuit import one_sided_components
from hiconcept_jax.concepts.removals import REMOVALS, Removal
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core import losses
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.descent import Monitor, Terms, descend, seed_from
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.interventions import masked_logits

_START_SAMPLE = 2048


class Weights(NamedTuple):
    prediction: float
    closeness: float
    overlap: float
    autoencoding: float
    causal: float
    removal_probability: float


@dataclasses.dataclass(frozen=True)
class Objective:
    """Eq. 7. Without a removal strategy it has no causal term."""

    removal: Removal | None

    def __call__(
        self,
        learned: dict[str, Any],
        fixed: tuple[Bottleneck, Head, Weights],
        batch: training.TrainingBatch,
        key: PRNGKeyArray,
    ) -> Terms:
        frozen, head, weights = fixed
        model = dataclasses.replace(frozen, **learned)
        values, mask = batch.activations
        # A row is as similar to a concept as its most similar position.
        similarities = jnp.max(model.similarities(values), 1, where=mask[..., None], initial=-1)
        keep = jnp.ones((1, 1, model.count))
        if self.removal is not None:
            removals = self.removal.masks(key, similarities, weights.removal_probability)
            keep = jnp.concatenate([jnp.ones_like(removals[:1]), removals])
        logits = masked_logits(model, head, batch.activations, keep)
        squared_error = losses.autoencoding_loss(values, model.decode(model.encode(values)), mask)
        neighbours = max(1, len(values) // 4)
        terms = {
            "prediction": weights.prediction
            * losses.prediction_loss(logits[0], batch.probabilities, head.output),
            "regularization": losses.regularization_loss(
                similarities, model.directions, neighbours, weights.closeness, weights.overlap
            ),
            "autoencoding": weights.autoencoding * squared_error / model.deviation**2,
        }
        if self.removal is not None:
            probabilities = head.output.probabilities(logits)
            change = losses.causal_loss(probabilities[0], probabilities[1:])
            removals_meant = model.count - 1 if self.removal.stands_for_all else 1
            terms["causal"] = weights.causal * removals_meant * change
        return terms


def fit(
    key: PRNGKeyArray, train: ActivationSet, head: Head, settings: ConceptSettings, monitor: Monitor
) -> Bottleneck:
    directions_key, decoder_key, first_key, second_key = jax.random.split(key, 4)
    moments = train.moments()
    sample = train.sample(_START_SAMPLE, seed_from(directions_key))
    directions = one_sided_components(directions_key, sample - moments.mean, settings.count)
    model: Bottleneck = ContextBottleneck.start(
        decoder_key, moments, directions, settings.threshold, settings.hidden_width
    )
    head = training.training_head(head, train)
    first_steps = round(settings.steps * settings.causal_start)
    first = Phase("reconstruction", first_steps, ("directions", "hidden", "standardized"), None)
    # A decoder that saw the causal loss would learn to break whenever a concept is missing, and
    # any directions would then seem to have impact. So only the directions move.
    second = Phase(
        "impact", settings.steps - first_steps, ("directions",), REMOVALS[settings.removal]
    )
    model = first.run(first_key, model, train, head, settings, monitor)
    return second.run(second_key, model, train, head, settings, monitor)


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
        learned = descend(
            Objective(self.removal),
            {name: getattr(model, name) for name in self.learned},
            (model, head, weights),
            feed=training.training_feed(train, settings),
            optimizer=training.optimizer(settings, self.steps),
            key=key,
            monitor=monitor,
            phase=self.name,
        )
        return dataclasses.replace(model, **learned)
