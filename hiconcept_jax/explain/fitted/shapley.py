"""Shapley values of concepts over completeness (Yeh et al. 2020).

The decoder is *not* refitted for each subset, as Yeh et al. do: an absent concept's code is zero,
exactly as in a removal. That is a different and far cheaper game.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.scoring import probabilities_under

_MOST_OUTPUTS = 1 << 25  # Probabilities on the host at once.


@dataclasses.dataclass(frozen=True)
class ConceptShapley:
    overall: list[float]  # By concept id.
    per_class: list[list[float]]  # [K, C]. Each row sums to the concept's overall value.
    exact: bool
    reference: str  # "labels", or "predictions" (the classifier's) where there are no labels.
    decoder_refitted: bool = False


def all_subsets(count: int) -> Bool[np.ndarray, "2**K K"]:
    """Row s holds the players whose bits are set in s."""
    return (np.arange(2**count)[:, None] >> np.arange(count)) & 1 == 1


def exact_shapley(worth: Float[np.ndarray, "2**K ..."]) -> Float[np.ndarray, "K ..."]:
    """From the worth of each of `all_subsets`."""
    count = len(worth).bit_length() - 1
    subsets = all_subsets(count)
    weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    values = []
    for player in range(count):
        without = np.flatnonzero(~subsets[:, player])
        gains = worth[without + (1 << player)] - worth[without]
        values.append(np.tensordot(weights[subsets[without].sum(axis=1)], gains, 1))
    return np.stack(values)


def sampled_ranks(count: int, budget: int, seed: int) -> Int[np.ndarray, "R K"]:
    """Each player's place in random orders. Each order comes with its reverse, for less noise."""
    rng = np.random.default_rng(seed)
    ranks = np.stack([rng.permutation(count) for _ in range(max(1, budget // (2 * count + 2)))])
    return np.concatenate([ranks, count - 1 - ranks])


def prefix_subsets(ranks: Int[np.ndarray, "R K"]) -> Bool[np.ndarray, "R*(K+1) K"]:
    count = ranks.shape[1]
    return (ranks[:, None, :] < np.arange(count + 1)[:, None]).reshape(-1, count)


def sampled_shapley(
    ranks: Int[np.ndarray, "R K"], worth: Float[np.ndarray, "R*(K+1) ..."]
) -> Float[np.ndarray, "K ..."]:
    """From the worth of each of `prefix_subsets(ranks)`."""
    gains = np.diff(worth.reshape(len(ranks), -1, *worth.shape[1:]), axis=1)
    return gains[np.arange(len(ranks))[:, None], ranks].mean(axis=0)


def concept_shapley(
    concepts: ConceptModel,
    head: Head,
    rows: ActivationSet,
    labels: Int[np.ndarray, "N G"] | None,
    budget: int,
) -> ConceptShapley | None:
    """Exact if `budget` masks cover every subset. None if the classifier is at chance or below."""
    output, classes = head.output, rows.probabilities.shape[1]
    predicted = output.decide(rows.probabilities, rows.threshold)
    labelled = labels is not None and bool((labels >= 0).any())
    gold = labels if labels is not None and labelled else predicted
    known = gold >= 0
    lead = np.mean((predicted == gold)[known]) - 1 / output.gold_option_count(classes)
    if lead <= 0:
        return None
    exact = 2**concepts.count <= budget
    ranks = sampled_ranks(concepts.count, budget, seed=0)
    subsets = all_subsets(concepts.count) if exact else prefix_subsets(ranks)
    keep: Any = subsets[:, None, :].astype(np.float32)
    # Completeness is these counts less a constant, and a constant changes no Shapley value.
    counts = np.zeros((len(keep), classes))
    for part in np.array_split(np.arange(len(rows)), -(-len(rows) * counts.size // _MOST_OUTPUTS)):
        if len(part):
            found = probabilities_under(concepts, head, rows.subset(part), keep)
            counts += _correct_by_class(
                output, output.decide(found, rows.threshold), gold[part], classes
            )
    worth = counts / known.sum() / lead
    values = exact_shapley(worth) if exact else sampled_shapley(ranks, worth)
    reference = "labels" if labelled else "predictions"
    return ConceptShapley(values.sum(axis=1).tolist(), values.tolist(), exact, reference)


def _correct_by_class(
    output: Output, decided: Int[np.ndarray, "M N G"], gold: Int[np.ndarray, "N G"], classes: int
) -> Float[np.ndarray, "M C"]:
    if output is Output.MULTI_LABEL:
        return (decided == gold).sum(axis=1)
    return (decided == gold)[..., 0] @ (gold == np.arange(classes)).astype(np.float32)
