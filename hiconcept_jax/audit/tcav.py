"""Tests a concept that is given by examples: TCAV (Kim et al. 2018), and erasure beside it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.interventions import probabilities_without
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import share_interval

_RANDOM, _RANDOM_ERASED, _FOLDS = 999, 9, 5
_RIDGE = 1.0  # Beside the mean eigenvalue of the examples' Gram matrix.


@dataclasses.dataclass(frozen=True)
class ClassScore:
    """What the concept's direction does in the texts that are predicted as one class."""

    label: str
    texts: int
    score: float  # TCAV: the share of them whose log-odds rise along the direction.
    interval: tuple[float, float]
    random_score: float  # The mean over random directions.
    random_range: tuple[float, float]  # Holds 95% of them.
    push: float  # The mean rise, in deviations of the random directions' mean rise.
    p_value: float  # Of the push, two-sided, and corrected for the other classes.
    significant: bool


@dataclasses.dataclass(frozen=True)
class Erasure:
    """What the real model does once the direction is taken out of the concept's own texts."""

    texts: int
    flip_rate: float
    interval: tuple[float, float]
    control_flip_rate: float  # The mean over random directions.
    effect: float  # The mean of the largest change in a class's probability.
    control_effect: float


@dataclasses.dataclass(frozen=True)
class TcavRecord:
    layer: int
    accuracy: float  # At telling left-out examples apart. Each side counts half.
    learned: bool  # Whether that beats chance.
    classes: list[ClassScore]  # Those with enough texts, the strongest push first.
    erasure: Erasure


def tcav(
    head: Head,
    class_names: tuple[str, ...],
    layer: int,
    holding: ActivationSet,
    lacking: ActivationSet,
    rows: ActivationSet,
    seed: int,
) -> TcavRecord:
    """`holding` and `lacking` are texts with and without the concept, and `rows` those to score."""
    rng = np.random.default_rng(seed)
    means = np.array(
        [own.row(i).mean(axis=0) for own in (holding, lacking) for i in range(len(own))], float
    )
    holds = np.arange(len(means)) < len(holding)
    # A random direction is fitted in the same way, to the same texts with their sides shuffled.
    sides = np.stack([holds, *(rng.permutation(holds) for _ in range(_RANDOM))])
    directions = fit_directions(means, sides).astype(np.float32)
    accuracy, learned = _held_out_accuracy(means, holds, rng)
    return TcavRecord(
        layer,
        accuracy,
        learned,
        _class_scores(head, class_names, rows, directions, learned),
        _erasure(head, holding, directions[: 1 + _RANDOM_ERASED], means[~holds].mean(axis=0)),
    )


def fit_directions(
    vectors: Float[np.ndarray, "N D"], sides: Bool[np.ndarray, "K N"]
) -> Float[np.ndarray, "K D"]:
    """Returns the unit normal of a ridge classifier for each way to split the vectors."""
    centred = vectors - vectors.mean(axis=0)
    gram = centred @ centred.T
    ridge = _RIDGE * max(np.trace(gram) / len(gram), 1e-12) * np.eye(len(gram))
    normals = (
        np.linalg.solve(gram + ridge, (sides - sides.mean(axis=1, keepdims=True)).T).T @ centred
    )
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)


def _held_out_accuracy(
    vectors: Float[np.ndarray, "N D"], holds: Bool[np.ndarray, " N"], rng: np.random.Generator
) -> tuple[float, bool]:
    from scipy.stats import fisher_exact

    folds, said = np.empty(len(holds), int), np.empty_like(holds)
    for side in (holds, ~holds):
        folds[side] = rng.permutation(side.sum()) % _FOLDS
    for fold in range(_FOLDS):
        seen = folds != fold
        levels = vectors @ fit_directions(vectors[seen], holds[None, seen])[0]
        border = (levels[seen & holds].mean() + levels[seen & ~holds].mean()) / 2
        said[~seen] = levels[~seen] > border
    table = [[(said & side).sum(), (~said & side).sum()] for side in (holds, ~holds)]
    p_value = fisher_exact(table, alternative="greater").pvalue
    return float((said[holds].mean() + (~said[~holds]).mean()) / 2), bool(
        p_value <= STANDARDS.level
    )


@quick_jit
def _slopes(head: Head, batch: Activations) -> Float[Array, "B D"]:
    """How the top class's log-odds change when every position of a text moves alike."""

    def odds(shift: Float[Array, "B D"]) -> Float[Array, ""]:
        logits = head(batch.values + shift[:, None], batch.mask)
        if head.output.has_one_logit:
            logits = jnp.concatenate([-logits, logits], axis=1) / 2
        if head.output is Output.REGRESSION:
            return logits[:, 1].sum()
        top = jax.nn.one_hot(logits.argmax(axis=1), logits.shape[1], dtype=bool)
        rest = 0 if head.output is Output.MULTI_LABEL else jax.nn.logsumexp(logits, 1, where=~top)
        return jnp.sum(logits.max(axis=1) - rest)

    with full_precision():
        return jax.grad(odds)(jnp.zeros_like(batch.values[:, 0]))


def _class_scores(
    head: Head,
    names: tuple[str, ...],
    rows: ActivationSet,
    directions: Float[np.ndarray, "K D"],
    learned: bool,
) -> list[ClassScore]:
    rises = rows.map(functools.partial(_slopes, head)) @ directions.T
    top = rows.probabilities.argmax(axis=1)
    if head.output is Output.REGRESSION:
        top = np.ones_like(top)
    members = {c: top == c for c in range(len(names)) if (top == c).sum() >= STANDARDS.fewest_texts}
    means = np.array([rises[own].mean(axis=0) for own in members.values()]).reshape(
        -1, len(directions)
    )
    pushes = means / np.maximum(np.sqrt((means**2).mean(axis=1, keepdims=True)), 1e-30)
    # Each random direction counts with its strongest class (Westfall and Young).
    strongest, found = np.abs(pushes).max(axis=0, initial=0), []
    for (label, own), push in zip(members.items(), pushes[:, 0], strict=True):
        scores, p_value = (rises[own] > 0).mean(axis=0), float((strongest >= abs(push)).mean())
        low, high = np.quantile(scores[1:], [0.025, 0.975]).tolist()
        found.append(
            ClassScore(
                names[label],
                int(own.sum()),
                float(scores[0]),
                share_interval(int((rises[own, 0] > 0).sum()), int(own.sum())),
                float(scores[1:].mean()),
                (low, high),
                float(push),
                p_value,
                learned and p_value <= STANDARDS.level,
            )
        )
    return sorted(found, key=lambda one: -abs(one.push))


@quick_jit
def _erased(
    head: Head, directions: Float[Array, "K D"], centre: Float[Array, " D"], batch: Activations
) -> Float[Array, "B K C"]:
    with full_precision():
        return probabilities_without(directions, centre, head, batch).swapaxes(0, 1)


def _erasure(
    head: Head,
    rows: ActivationSet,
    directions: Float[np.ndarray, "K D"],
    centre: Float[np.ndarray, " D"],
) -> Erasure:
    after = rows.map(functools.partial(_erased, head, directions, centre.astype(np.float32)))
    before = rows.probabilities[:, None]
    decide = functools.partial(head.output.decide, threshold=rows.threshold)
    flips = (decide(after) != decide(before)).any(axis=-1)
    effects = np.abs(after - before).max(axis=-1).mean(axis=0)
    interval = share_interval(int(flips[:, 0].sum()), len(flips))
    rates = flips.mean(axis=0)
    return Erasure(
        len(flips),
        float(rates[0]),
        interval,
        float(rates[1:].mean()),
        float(effects[0]),
        float(effects[1:].mean()),
    )
