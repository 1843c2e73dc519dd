"""What the methods that learn by gradient descent share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.descent import Optimizer
from hiconcept_jax.core.feed import Feed
from hiconcept_jax.core.heads import Head

_HEAD_SAMPLE_ROWS = 512
_FEWEST_ROWS = 4


class TrainingBatch(NamedTuple):
    activations: Activations
    probabilities: Float[Array, "B C"]  # The classifier's, never the gold labels.


def training_feed(train: ActivationSet, settings: ConceptSettings) -> Feed:
    def take(rows: Int[np.ndarray, " n"]) -> TrainingBatch:
        return TrainingBatch(train.take(rows), train.probabilities[rows])

    rows = min(settings.batch_size, max(_FEWEST_ROWS, settings.batch_positions // train.longest))
    return Feed(take, len(train), rows)


def training_head(head: Head, train: ActivationSet) -> Head:
    count = min(len(train), max(1, _HEAD_SAMPLE_ROWS // train.longest))
    return head.for_training(train.take(np.linspace(0, len(train) - 1, count).astype(int)).values)


def optimizer(settings: ConceptSettings, steps: int) -> Optimizer:
    return Optimizer(steps, settings.learning_rate, final_share=settings.final_rate_share)
