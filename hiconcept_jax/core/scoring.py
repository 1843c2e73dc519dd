"""Scores any concept model on held-out rows."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import metrics
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.heads import Head, LinearHead, margin_gradients
from hiconcept_jax.core.interventions import (
    erased_probabilities,
    insertion_masks,
    masked_probabilities,
    mean_ablated_probabilities,
    removal_masks,
    removal_probabilities,
)

# The share of a concept's effect in the concept model that the real model must show too.
BACKED_ABOVE = 0.25
_MOST_DISTINCT = 0.75  # Of the masks, in an average row.


class Measurements(NamedTuple):
    """What the concepts do in each row."""

    presence: Float[np.ndarray, "N K"]  # The code of greatest size among the row's positions.
    intact: Float[np.ndarray, "N C"]  # Probabilities with every concept kept.
    removed: Float[np.ndarray, "N K C"]
    erased: Float[np.ndarray, "N K C"]
    squared_error: Float[np.ndarray, " N"]

    @property
    def concept_cace(self) -> Float[np.ndarray, " K"]:
        return metrics.cace(self.intact, self.removed.swapaxes(0, 1))


@dataclasses.dataclass(frozen=True)
class Scores:
    """Shares are fractions. `cace` and `delta_accuracy` average over all K concepts."""

    recovering_accuracy: float
    precision: float
    recall: float
    f1: float
    completeness: float | None
    classifier_accuracy: float | None
    cace: float
    delta_accuracy: float
    erasure: float  # As `cace`, but for projecting a concept out of the real activation.
    explained_variance: float
    insertion: list[float]  # Recovering accuracy with the 1, 2, ... K concepts of highest CACE.
    concept_cace: list[float]  # By concept id.
    concept_delta_accuracy: list[float]
    concept_erasure: list[float]
    # As `cace`, but a code is set to its mean, so that no choice of origin can move it. It is left
    # out where each concept would cost another pass through the model.
    mean_ablation: float | None = None


def measure(concepts: ConceptModel, head: Head, rows: ActivationSet) -> Measurements:
    strongest, erased, error = rows.map(functools.partial(_beside_removals, concepts, head))
    masked = removals(concepts, head, rows).swapaxes(0, 1)
    return Measurements(strongest, masked[:, 0], masked[:, 1:], erased, error)


def presence(concepts: ConceptModel, rows: ActivationSet) -> Float[np.ndarray, "N K"]:
    return rows.map(functools.partial(strongest_codes, concepts))


def token_codes(concepts: ConceptModel, rows: ActivationSet) -> list[Float[np.ndarray, "P K"]]:
    return rows.map_positions(functools.partial(_codes, concepts))


def with_gradients(
    rows: ActivationSet, head: Head, is_word: Iterable[Bool[np.ndarray, " P"]] | None = None
) -> ActivationSet:
    """Adds the prediction's gradients, in memory. They are zero where `is_word` is false."""
    gradients = rows.map_positions(functools.partial(margin_gradients, head))
    flat = np.concatenate(gradients if is_word is None else only_words(gradients, is_word))
    starts = np.cumsum(rows.lengths) - rows.lengths
    found = dataclasses.replace(rows, shards=[flat], shard_of=np.zeros_like(starts), starts=starts)
    return dataclasses.replace(rows, gradients=found)


def only_words(
    gradients: Iterable[Float[np.ndarray, "P D"]], is_word: Iterable[Bool[np.ndarray, " P"]]
) -> list[Float[np.ndarray, "P D"]]:
    """Zeroes what is no word: [CLS], [SEP], prompts and punctuation have large gradients."""
    return [row * kept[: len(row), None] for row, kept in zip(gradients, is_word, strict=True)]


def probabilities_under(
    concepts: ConceptModel, head: Head, rows: ActivationSet, keep: Float[Array, "M 1 K"]
) -> Float[np.ndarray, "M N C"]:
    if (found := _once_for_like_masks(concepts, head, rows, keep)) is not None:
        return found
    return rows.map(lambda batch: _probabilities(concepts, head, batch, keep)).swapaxes(0, 1)


def removals(
    concepts: ConceptModel, head: Head, rows: ActivationSet
) -> Float[np.ndarray, "K+1 N C"]:
    """The probabilities with every concept, and then without each in turn."""
    keep = removal_masks(concepts.count)
    if (found := _once_for_like_masks(concepts, head, rows, keep)) is not None:
        return found
    return rows.map(functools.partial(_removals, concepts, head)).swapaxes(0, 1)


def _once_for_like_masks(
    concepts: ConceptModel, head: Head, rows: ActivationSet, keep: Float[Array, "M 1 K"]
) -> Float[np.ndarray, "M N C"] | None:
    """Runs ψ once for all masks that differ only in concepts that the row does not hold.

    Returns None where that would spare little: ψ is cheap, or rows hold most concepts.
    """
    if rows.longest == 1 or isinstance(head, LinearHead) or len(keep) == 1:
        return None
    masks = np.asarray(keep, np.float32)[:, 0]
    chosen, places = zip(
        *(
            np.unique(masks * held, axis=0, return_index=True, return_inverse=True)[1:]
            for held in presence(concepts, rows) != 0
        ),
        strict=True,
    )
    counts = np.array([len(own) for own in chosen])
    if counts.mean() > _MOST_DISTINCT * len(masks):
        return None
    found = rows.subset(np.repeat(np.arange(len(rows)), counts)).map(
        functools.partial(_under_own_mask, concepts, head, masks), np.concatenate(chosen)
    )
    return found[np.column_stack(places) + counts.cumsum() - counts]


def summarize(
    concepts: ConceptModel,
    head: Head,
    rows: ActivationSet,
    measured: Measurements,
    labels: Int[np.ndarray, "N G"] | None,
) -> Scores:
    """A negative label marks a row without a gold label."""
    decide = functools.partial(head.output.decide, threshold=rows.threshold)
    reference, intact = decide(rows.probabilities), decide(measured.intact)
    cace = measured.concept_cace
    delta = metrics.delta_accuracy(reference, intact, decide(measured.removed.swapaxes(0, 1)))
    order = np.argsort(-cace, kind="stable")
    inserted = probabilities_under(concepts, head, rows, insertion_masks(order))
    precision, recall, f1 = metrics.precision_recall_f1(
        reference, intact, multi_label=head.output is Output.MULTI_LABEL
    )
    classifier_accuracy = completeness = None
    if labels is not None and (known := labels >= 0).any():
        classifier_accuracy = metrics.accuracy(labels[known], reference[known])
        completeness = metrics.completeness(
            metrics.accuracy(labels[known], intact[known]),
            classifier_accuracy,
            chance=1 / head.output.gold_option_count(rows.probabilities.shape[1]),
        )
    erasure = metrics.cace(rows.probabilities, measured.erased.swapaxes(0, 1))
    return Scores(
        recovering_accuracy=metrics.accuracy(reference, intact),
        precision=precision,
        recall=recall,
        f1=f1,
        completeness=completeness,
        classifier_accuracy=classifier_accuracy,
        cace=float(cace.mean()),
        delta_accuracy=float(delta.mean()),
        erasure=float(erasure.mean()),
        explained_variance=explained_variance(rows, measured.squared_error),
        insertion=[metrics.accuracy(reference, decide(step)) for step in inserted],
        concept_cace=cace.tolist(),
        concept_delta_accuracy=delta.tolist(),
        concept_erasure=erasure.tolist(),
        mean_ablation=_mean_ablation(concepts, head, rows, measured),
    )


def _mean_ablation(
    concepts: ConceptModel, head: Head, rows: ActivationSet, measured: Measurements
) -> float | None:
    if rows.longest > 1 and not isinstance(head, LinearHead):
        return None
    sums = (
        measured.presence if rows.longest == 1 else rows.map(lambda b: _codes(concepts, b).sum(1))
    )
    means = np.float32(sums.sum(axis=0) / rows.lengths.sum())
    ablated = rows.map(functools.partial(_mean_ablated, concepts, head, means))
    return float(metrics.cace(measured.intact, ablated.swapaxes(0, 1)).mean())


def recovering_accuracy(concepts: ConceptModel, head: Head, rows: ActivationSet) -> float:
    every: Any = np.ones((1, 1, concepts.count), np.float32)
    intact = probabilities_under(concepts, head, rows, every)[0]
    decide = functools.partial(head.output.decide, threshold=rows.threshold)
    return metrics.accuracy(decide(rows.probabilities), decide(intact))


def faithfulness(concepts: ConceptModel, head: Head, rows: ActivationSet) -> tuple[float, float]:
    """Returns the recovering accuracy and R²."""
    errors = rows.map(functools.partial(_squared_error, concepts))
    return recovering_accuracy(concepts, head, rows), explained_variance(rows, errors)


def explained_variance(rows: ActivationSet, squared_error: Float[np.ndarray, " N"]) -> float:
    squared_deviation = rows.moments().deviation ** 2 * rows.width * int(rows.lengths.sum())
    return metrics.explained_variance(float(squared_error.sum(dtype=float)), squared_deviation)


# GPUs and TPUs multiply at reduced precision unless asked; reported figures ask.
full_precision = functools.partial(jax.default_matmul_precision, "highest")


@quick_jit
def classify(head: Head, batch: Activations) -> tuple[Float[Array, "B C"], Bool[Array, " B"]]:
    """The real model's probabilities, and which rows are free of NaN and infinity."""
    with full_precision():
        probabilities = head.output.probabilities(head(*batch))
    finite = jnp.isfinite(batch.values).all(axis=-1).all(axis=-1, where=batch.mask)
    return probabilities, finite & jnp.isfinite(probabilities).all(axis=-1)


@quick_jit
def _codes(concepts: ConceptModel, batch: Activations) -> Float[Array, "B P K"]:
    with full_precision():
        return jnp.where(batch.mask[..., None], concepts.codes(batch.values), 0)


@quick_jit
def _squared_error(concepts: ConceptModel, batch: Activations) -> Float[Array, " B"]:
    with full_precision():
        error = concepts.decode(_codes(concepts, batch)) - batch.values
    return jnp.sum(jnp.sum(error**2, axis=-1), axis=-1, where=batch.mask)


@quick_jit
def strongest_codes(concepts: ConceptModel, batch: Activations) -> Float[Array, "B K"]:
    codes = _codes(concepts, batch)
    strongest = jnp.abs(codes).argmax(axis=1, keepdims=True)
    return jnp.take_along_axis(codes, strongest, axis=1)[:, 0]


@quick_jit
def _probabilities(
    concepts: ConceptModel, head: Head, batch: Activations, keep: Float[Array, "M 1 K"]
) -> Float[Array, "B M C"]:
    with full_precision():
        return masked_probabilities(concepts, head, batch, keep).swapaxes(0, 1)


@quick_jit
def _removals(concepts: ConceptModel, head: Head, batch: Activations) -> Float[Array, "B K+1 C"]:
    with full_precision():
        return removal_probabilities(concepts, head, batch).swapaxes(0, 1)


@quick_jit
def _mean_ablated(
    concepts: ConceptModel, head: Head, means: Float[Array, " K"], batch: Activations
) -> Float[Array, "B K C"]:
    with full_precision():
        return mean_ablated_probabilities(concepts, head, batch, means).swapaxes(0, 1)


@quick_jit
def _under_own_mask(
    concepts: ConceptModel,
    head: Head,
    masks: Float[Array, "M K"],
    batch: Activations,
    own: Int[Array, " B"],
) -> Float[Array, "B C"]:
    return _probabilities(concepts, head, batch, masks[own][None])[:, 0]


@quick_jit
def _beside_removals(concepts: ConceptModel, head: Head, batch: Activations) -> tuple[Array, ...]:
    """Returns the presence, erased probabilities and squared error of `Measurements`."""
    with full_precision():
        erased = erased_probabilities(concepts, head, batch).swapaxes(0, 1)
    return strongest_codes(concepts, batch), erased, _squared_error(concepts, batch)
