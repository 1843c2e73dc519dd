"""HI-concept (Zhao et al. 2024): a concept bottleneck whose directions are trained for impact."""

from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.bottleneck.model import Bottleneck, ContextBottleneck
from hiconcept_jax.concepts.bottleneck.objective import DIRECTIONS, EVERYTHING, REMOVALS, Phase
from hiconcept_jax.core.compiling import split_key


def fit(key: PRNGKeyArray, task: training.Task) -> Bottleneck:
    train, settings = task.train, task.settings
    directions_key, decoder_key, first_key, second_key = split_key(key, 4)
    moments = train.moments()
    directions = training.starting_directions(directions_key, train, moments, settings.count)
    model: Bottleneck = ContextBottleneck.start(
        decoder_key, moments, directions, settings.threshold, settings.hidden_width
    )
    task = training.with_training_head(task)
    first_steps = round(settings.steps * settings.causal_start)
    first = Phase("reconstruction", first_steps, EVERYTHING, None)
    # A decoder that saw the causal loss would learn to break whenever a concept is missing, and
    # any directions would then seem to have impact. So only the directions move.
    second = Phase("impact", settings.steps - first_steps, DIRECTIONS, REMOVALS[settings.removal])
    model = first.run(first_key, model, task)
    return second.run(second_key, model, task)
