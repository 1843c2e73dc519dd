"""HI-concept over passages or words, started from their groups.

A unit's activation joins its meaning and its push, and the head reads that push. From the paper's
own start and weights, the causal loss merges all concepts into the classes.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.concepts.bottleneck.model import Bottleneck, ContextBottleneck
from hiconcept_jax.concepts.bottleneck.objective import DECODER, DIRECTIONS, REMOVALS, Phase
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.concepts.training import Task
from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import Moments
from hiconcept_jax.core.arrays import as_set
from hiconcept_jax.core.clustering import directions
from hiconcept_jax.core.compiling import split_key
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.heads import LinearHead

_ROWS, _FEWEST_UNITS = 4096, 500  # With fewer units, the fit would only learn them by heart.
_PUSH_WEIGHT, _LOGITS_A_PUSH = 0.35, 4.0
_SETTINGS = ConceptSettings(
    steps=200,
    threshold=0.3,
    prediction_weight=0.3,
    closeness_weight=4.0,
    autoencoding_weight=50.0,
    causal_weight=1.0,
    tempered=False,
    direction_rate=0.03,  # At 0.2, the concepts of two samples agree far less.
)


def refined(
    meanings: Float[np.ndarray, "N D"],
    pushes: Float[np.ndarray, "N C"],
    weights: Float[np.ndarray, " N"],
    centres: Float[np.ndarray, "K D"],
    classes: Int[np.ndarray, " K"],
) -> Float[np.ndarray, "K D"]:
    """Fits the decoder, and then the directions with the causal loss. Returns their meanings."""
    width, class_count = meanings.shape[1], pushes.shape[1]
    if np.count_nonzero(weights) < _FEWEST_UNITS or width == 1:
        return centres
    drawn = np.random.default_rng(0).choice(len(weights), _ROWS, p=weights / weights.sum())
    values = np.hstack([meanings, _PUSH_WEIGHT * np.tanh(pushes)])[drawn].astype(np.float32)
    head = LinearHead(_LOGITS_A_PUSH * np.eye(width + class_count)[:, width:])  # type: ignore[arg-type]
    task = Task(as_set(values, head), head, _SETTINGS, Monitor())
    sides = directions(np.eye(class_count)[classes] - 1 / class_count) / 2
    # The context concept starts with no direction of its own.
    start = np.vstack([np.hstack([centres, sides]), np.ones(width + class_count)])
    for_decoder, first, second = split_key(jax.random.key(0), 3)
    moments = Moments(np.zeros_like(values[0]), float(values.std()))
    model: Bottleneck = ContextBottleneck.start(
        for_decoder, moments, np.float32(start), _SETTINGS.threshold, _SETTINGS.hidden_width
    )
    model = Phase("decoder", _SETTINGS.steps, DECODER, None).run(first, model, task)
    longer = sharding.to_host(model.directions) / np.float32(_SETTINGS.direction_rate)
    model = dataclasses.replace(model, directions=jax.device_put(longer))
    model = Phase("impact", _SETTINGS.steps, DIRECTIONS, REMOVALS["held"]).run(second, model, task)
    return directions(sharding.to_host(model.directions)[:-1, :width])
