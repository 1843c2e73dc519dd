"""Scores a forward-simulation study: how well people guess a model's predictions."""

import itertools
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from hiconcept_jax.evidence.statistics import share_interval


class Answer(NamedTuple):
    participant: int
    item: int
    condition: int
    choice: int
    confidence: int
    seconds: float


def condition_of(participant: int, item: int, condition_count: int) -> int:
    """A Latin square: consecutive participants see each text under every condition in turn."""
    return (participant + item) % condition_count


def cohen_kappa(first: Sequence[Hashable], second: Sequence[Hashable]) -> float | None:
    """Agreement beyond chance. None where chance alone would give full agreement."""
    total, counts = len(first), Counter(second)
    by_chance = sum(counts[choice] for choice in first)
    agreed = sum(a == b for a, b in zip(first, second, strict=True))
    return None if by_chance == total**2 else (agreed * total - by_chance) / (total**2 - by_chance)


def score_condition(answers: Sequence[Answer], predicted: Sequence[int]) -> dict[str, Any]:
    """`answers` are those of one condition; `predicted` is the model's choice for each item."""
    choices, truth = [a.choice for a in answers], [predicted[a.item] for a in answers]
    right = sum(a == b for a, b in zip(choices, truth, strict=True))
    return {
        "answers": len(answers),
        "accuracy": right / len(answers) if answers else None,
        "accuracy_interval": share_interval(right, len(answers)) if answers else None,
        "confidence": _mean([a.confidence for a in answers]),
        "seconds": _mean([a.seconds for a in answers]),
        "kappa_with_model": cohen_kappa(choices, truth),
        "kappa_between_participants": _mean_pairwise_kappa(answers),
    }


def _mean_pairwise_kappa(answers: Sequence[Answer]) -> float | None:
    sheets: dict[int, dict[int, int]] = {}
    for answer in answers:
        sheets.setdefault(answer.participant, {})[answer.item] = answer.choice
    kappas = []
    for first, second in itertools.combinations(sheets.values(), 2):
        shared = first.keys() & second.keys()
        kappas.append(cohen_kappa([first[i] for i in shared], [second[i] for i in shared]))
    return _mean([kappa for kappa in kappas if kappa is not None])


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
