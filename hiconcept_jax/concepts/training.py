"""What the methods share: the gradient loop's inputs, samples and starting points."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core.activations import Activations, ActivationSet, Moments
from hiconcept_jax.core.compiling import quick_jit, seed_from
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import (
    Feed,
    Loss,
    Monitor,
    Optimizer,
    Params,
    compile_light_descent,
    descend,
)
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import unit

_HEAD_SAMPLE_ROWS = 512
_FEWEST_ROWS = 4
_MOST_LIGHT_STEPS = 4000
_START_SAMPLE = 2048
_SAMPLE_VECTORS, _SAMPLE_ELEMENTS = 40_000, 1 << 25

# A researcher's own term, from the concepts and a batch.
ExtraLoss = Callable[[ConceptModel, Activations], Float[Array, ""]]


class Task(NamedTuple):
    """What every method's `fit` is given."""

    train: ActivationSet
    head: Head
    settings: ConceptSettings
    monitor: Monitor
    extra_loss: ExtraLoss | None = None

    def chosen_settings(self) -> ConceptSettings:
        """Returns the settings with a value for each one that was left to be chosen."""
        rows = self.train
        classes, positions = rows.probabilities.shape[1], int(rows.lengths.sum())
        multi_label = self.head.output is Output.MULTI_LABEL
        return self.settings.chosen_for(classes, rows.width, positions, multi_label)


class Candidate(NamedTuple):
    """One of several fits to choose from."""

    concepts: ConceptModel
    causal_weight: float
    places: dict[str, int]  # In each phase where fits ran side by side, which one was this.


class TrainingBatch(NamedTuple):
    activations: Activations
    probabilities: Float[Array, "B C"]  # The classifier's, never the gold labels.
    derived: Any = None  # What a loss computes from each row alone, ahead of its steps.


def run(
    loss: Loss,
    params: Params,
    fixed: Any,
    key: PRNGKeyArray,
    task: Task,
    *,
    phase: str = "reconstruction",
    steps: int | None = None,
    derive: Callable[[TrainingBatch], TrainingBatch] | None = None,
    rehearsal: bool = False,
) -> Params:
    """Minimises `loss` over the task's rows, with its settings. A rehearsal only compiles."""
    train, settings, monitor = task.train, task.settings, task.monitor

    def take(rows: Int[np.ndarray, " n"]) -> TrainingBatch:
        return TrainingBatch(train.take(rows), train.probabilities[rows])

    rows = min(settings.batch_size, max(_FEWEST_ROWS, settings.batch_positions // train.longest))
    steps = settings.steps if steps is None else steps
    optimizer = Optimizer(steps, settings.learning_rate, final_share=settings.final_rate_share)
    plan: Any = {"feed": Feed(take, len(train), rows, derive), "optimizer": optimizer, "key": key}
    light = train.longest == 1 and steps <= _MOST_LIGHT_STEPS
    if not rehearsal:
        return descend(loss, params, fixed, **plan, monitor=monitor, phase=phase, light=light)
    if light and steps and jax.device_count() == 1:
        compile_light_descent(loss, params, fixed, **plan)
    return params


def with_training_head(task: Task) -> Task:
    """Swaps the head for its cheaper stand-in, and gives a regression's values a unit spread."""
    train, head = task.train, task.head
    if head.output is Output.REGRESSION:
        spread = float(train.probabilities[:, 1].std()) or 1.0
        train = dataclasses.replace(train, probabilities=train.probabilities / spread)
        head = head.standardized(0, spread)
    count = min(len(train), max(32, _HEAD_SAMPLE_ROWS // train.longest))
    sample = train.take(np.linspace(0, len(train) - 1, count).astype(int))
    return task._replace(train=train, head=head.for_training(jax.device_put(sample.values)))


def starting_directions(
    key: PRNGKeyArray, train: ActivationSet, moments: Moments, count: int
) -> Float[Array, "K D"]:
    sample = train.sample(_START_SAMPLE, seed_from(key))
    return one_sided_components(key, sample - moments.mean, count)


def large_sample(key: PRNGKeyArray, train: ActivationSet) -> Float[np.ndarray, "n D"]:
    """For solvers that need their data in memory. It is all the data unless that is large."""
    return train.sample(min(_SAMPLE_VECTORS, _SAMPLE_ELEMENTS // train.width), seed_from(key))


_POWER_STEPS = 8


@functools.partial(quick_jit, static_argnums=2)
def one_sided_components(
    key: PRNGKeyArray, centred: Float[Array, "N D"], count: int
) -> Float[Array, "K D"]:
    """Like principal components, but each explains only the rows on its positive side.

    Random starts let several concepts settle on one class, and each then hides the removal of
    the others. Here every direction is found in what the earlier ones left unexplained.
    """

    def component(residual: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        row = jax.random.categorical(key, jnp.log(jnp.sum(residual**2, axis=-1)))
        # The noise keeps a direction defined once nothing is left to explain.
        noise = 1e-6 * jax.random.normal(key, residual.shape[1:])

        def improve(_: int, direction: Array) -> Array:
            return unit(jax.nn.relu(residual @ direction) @ residual + noise)

        direction = jax.lax.fori_loop(0, _POWER_STEPS, improve, unit(residual[row]))
        return residual - jnp.outer(jax.nn.relu(residual @ direction), direction), direction

    return jax.lax.scan(component, unit(centred), jax.random.split(key, count))[1]
