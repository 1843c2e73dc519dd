"""ConceptSHAP (Yeh et al. 2020): the bottleneck without the autoencoding and causal losses."""

import dataclasses

from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.concepts.bottleneck.objective import EVERYTHING, Phase
from hiconcept_jax.core.compiling import split_key


def fit(key: PRNGKeyArray, task: training.Task) -> Bottleneck:
    train, settings = task.train, task.settings
    directions_key, decoder_key, descent_key = split_key(key, 3)
    moments = train.moments()
    directions = training.starting_directions(directions_key, train, moments, settings.count)
    model = Bottleneck.start(
        decoder_key, moments, directions, settings.conceptshap_threshold, settings.hidden_width
    )
    settings = dataclasses.replace(settings, autoencoding_weight=0.0, prediction_weight=1.0)
    phase = Phase("prediction", settings.steps, EVERYTHING, None)
    return phase.run(
        descent_key, model, training.with_training_head(task._replace(settings=settings))
    )
