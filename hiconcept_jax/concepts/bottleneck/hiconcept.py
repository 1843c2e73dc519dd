"""HI-concept (Zhao et al. 2024): a concept bottleneck whose directions are trained for impact."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck, ContextBottleneck
from hiconcept_jax.concepts.bottleneck.objective import DIRECTIONS, EVERYTHING, REMOVALS, Phase
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.concepts.training import Candidate
from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import Moments
from hiconcept_jax.core.compiling import meanwhile, split_key


def fit(key: PRNGKeyArray, task: training.Task) -> Bottleneck:
    directions_key, decoder_key, first_key, second_key = split_key(key, 4)
    model = _start(directions_key, decoder_key, task, task.train.moments())
    task = training.with_training_head(task)
    first, second = _phases(task.settings)
    compiled = meanwhile(functools.partial(second.run, second_key, model, task, rehearsal=True))
    model = first.run(first_key, model, task)
    compiled()
    return second.run(second_key, model, task)


def fit_candidates(
    key: PRNGKeyArray, task: training.Task, starts: int, causal_weights: Sequence[float]
) -> list[Candidate]:
    """Fits each start with each weight, side by side. A start's first phase runs only once."""
    first_key, second_key, *keys = split_key(key, 2 + 2 * starts)
    moments, (first, second) = task.train.moments(), _phases(task.settings)
    models = [_start(*pair, task, moments) for pair in zip(keys[::2], keys[1::2], strict=True)]
    task = training.with_training_head(task)
    # The models are small, and on the host no program is compiled to stack or part them.
    stack = jax.tree.map(lambda *own: np.stack(list(map(sharding.to_host, own))), *models)
    weights = [*causal_weights] * starts

    def with_each_weight(stack: Bottleneck, rehearsal: bool = False) -> Bottleneck:
        stack = jax.tree.map(lambda x: sharding.to_host(x).repeat(len(causal_weights), 0), stack)
        return second.run(second_key, stack, task, weights, rehearsal)

    compiled = meanwhile(functools.partial(with_each_weight, stack, rehearsal=True))
    stack = first.run(first_key, stack, task, [0.0] * starts)
    compiled()
    stack = jax.tree.map(sharding.to_host, with_each_weight(stack))
    return [
        Candidate(
            jax.device_put(jax.tree.map(operator.itemgetter(i), stack)),
            weight,
            {first.name: i // len(causal_weights), second.name: i},
        )
        for i, weight in enumerate(weights)
    ]


def _start(
    directions_key: PRNGKeyArray, decoder_key: PRNGKeyArray, task: training.Task, moments: Moments
) -> Bottleneck:
    train, settings = task.train, task.settings
    directions = training.starting_directions(directions_key, train, moments, settings.count)
    model = ContextBottleneck.start(
        decoder_key, moments, directions, settings.threshold, settings.hidden_width
    )
    # Adam's steps have a fixed size, so a longer direction turns more slowly.
    longer = sharding.to_host(model.directions) / np.float32(settings.direction_rate)
    return dataclasses.replace(model, directions=jax.device_put(longer))


def _phases(settings: ConceptSettings) -> tuple[Phase, Phase]:
    first_steps = round(settings.steps * settings.causal_start)
    first = Phase("reconstruction", first_steps, EVERYTHING, None)
    # A decoder that saw the causal loss would learn to break whenever a concept is missing, and
    # any directions would then seem to have impact. So only the directions move.
    second = Phase("impact", settings.steps - first_steps, DIRECTIONS, REMOVALS[settings.removal])
    return first, second
