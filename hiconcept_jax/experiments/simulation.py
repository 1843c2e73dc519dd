"""A forward-simulation study (section 5.5): how well people guess a model's predictions."""

import collections
import dataclasses
import itertools
import random
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hiconcept_jax.trials.statistics import grouped_share_interval


class Answer(NamedTuple):
    participant: int
    item: int
    condition: int
    choice: int
    confidence: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Item:
    text: str
    predicted: int  # Among the options.


@dataclasses.dataclass(frozen=True)
class StudyKey:
    """What participants must not see."""

    id: str
    conditions: list[str]
    options: list[str]
    items: list[Item]

    def allows(self, answer: Answer) -> bool:
        """Says whether the study's page can have written the answer."""
        return (
            all(isinstance(n, int) for n in (answer.item, answer.choice))
            and answer.item in range(len(self.items))
            and answer.condition
            == condition_of(answer.participant, answer.item, len(self.conditions))
            and answer.choice in range(len(self.options))
            and answer.confidence in range(1, 6)
            and 0 <= answer.seconds < float("inf")
        )


@dataclasses.dataclass(frozen=True)
class ConditionScore:
    name: str
    answers: int
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    confidence: float | None
    seconds: float | None
    kappa_with_model: float | None
    kappa_between_participants: float | None


@dataclasses.dataclass(frozen=True)
class StudyResults:
    participants: int
    unfinished: list[int]
    conditions: list[ConditionScore]


def condition_of(participant: int, item: int, condition_count: int) -> int:
    """A Latin square: consecutive participants see each text under every condition in turn."""
    return (participant + item) % condition_count


def cohen_kappa(first: Sequence[int], second: Sequence[int]) -> float | None:
    """Returns the agreement beyond chance, or None where chance alone gives full agreement."""
    from sklearn.metrics import cohen_kappa_score

    return float(cohen_kappa_score(first, second)) if len({*first, *second}) > 1 else None


def balanced_sample(pool: dict[str, str], count: int, generator: random.Random) -> list[str]:
    """Draws equally many texts of each prediction, so that one guess cannot score well."""
    by_prediction: dict[str, list[str]] = {}
    for text in generator.sample(sorted(pool), len(pool)):
        by_prediction.setdefault(pool[text], []).append(text)
    rounds = itertools.zip_longest(*by_prediction.values())
    chosen = [text for texts in rounds for text in texts if text is not None][:count]
    generator.shuffle(chosen)  # A text's place must not tell its prediction.
    return chosen


def score_study(key: StudyKey, sheets: Mapping[int, Sequence[Answer]]) -> StudyResults:
    """Scores each condition, from each participant's answers."""
    answers = [answer for sheet in sheets.values() for answer in sheet]
    predicted = [item.predicted for item in key.items]
    unfinished = sorted(p for p, sheet in sheets.items() if len(sheet) < len(predicted))
    conditions = [
        _score_condition(name, [a for a in answers if a.condition == i], predicted)
        for i, name in enumerate(key.conditions)
    ]
    return StudyResults(len(sheets), unfinished, conditions)


def _score_condition(
    name: str, answers: Sequence[Answer], predicted: Sequence[int]
) -> ConditionScore:
    choices, truth = [a.choice for a in answers], [predicted[a.item] for a in answers]
    sheets: dict[int, dict[int, int]] = collections.defaultdict(dict)  # By person, then by item.
    for answer in answers:
        sheets[answer.participant][answer.item] = answer.choice
    right = [[choice == predicted[i] for i, choice in own.items()] for own in sheets.values()]
    return ConditionScore(
        name=name,
        answers=len(answers),
        accuracy=_mean(list(itertools.chain(*right))),
        accuracy_interval=grouped_share_interval(right),
        confidence=_mean([a.confidence for a in answers]),
        seconds=_mean([a.seconds for a in answers]),
        kappa_with_model=cohen_kappa(choices, truth),
        kappa_between_participants=_mean_pairwise_kappa(sheets),
    )


def _mean_pairwise_kappa(sheets: Mapping[int, Mapping[int, int]]) -> float | None:
    kappas = []
    for first, second in itertools.combinations(sheets.values(), 2):
        shared = first.keys() & second.keys()
        kappas.append(cohen_kappa([first[i] for i in shared], [second[i] for i in shared]))
    return _mean([kappa for kappa in kappas if kappa is not None])


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
