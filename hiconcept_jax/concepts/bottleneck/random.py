"""The control: fixed random directions, and a decoder trained on them."""

import dataclasses

import jax
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.concepts.bottleneck.objective import DECODER, REMOVALS, Phase
from hiconcept_jax.core.compiling import split_key


def fit(key: PRNGKeyArray, task: training.Task) -> Bottleneck:
    train, settings = task.train, task.settings
    directions_key, decoder_key, descent_key = split_key(key, 3)
    directions = jax.random.normal(directions_key, (settings.count, train.width))
    # A random direction in many dimensions would hardly ever pass a threshold above zero.
    model = Bottleneck.start(decoder_key, train.moments(), directions, 0.0, settings.hidden_width)
    settings = dataclasses.replace(settings, causal_weight=settings.random_causal_weight)
    removal = REMOVALS[settings.removal] if settings.causal_weight else None
    phase = Phase("decoder", settings.steps, DECODER, removal)
    return phase.run(
        descent_key, model, training.with_training_head(task._replace(settings=settings))
    )
