"""The names and the form of a rate that the pages and the terminal share."""

from typing import NamedTuple

from hiconcept_jax.text.excerpts import rate
from hiconcept_jax.trials.evidence import Status


class Kind(NamedTuple):
    name: str
    plural: str
    meaning: str


KINDS = {
    "shortcut": Kind(
        "Shortcut", "shortcuts", "something that decides the class alone, and perhaps should not"
    ),
    "sensitivity": Kind(
        "Sensitivity", "sensitivities", "a change that should not matter moves the prediction"
    ),
    "prompt": Kind("Prompt", "prompts", "another way to ask the same gets other answers"),
    "confusion": Kind("Confusion", "confusions", "two classes that the model mixes up"),
    "slice": Kind("Weak slice", "weak slices", "a group of rows with far more errors than others"),
    "label_error": Kind(
        "Likely label errors", "label errors", "rows where the data may be wrong, not the model"
    ),
}


CONCEPT_STATUSES = {
    Status.FOUND: "proven",
    Status.UNDECIDED: "undecided",
    Status.RULED_OUT: "like the rest",
    Status.NOT_TESTED: "not tested",
}


def leading_concepts(unit: str) -> str:
    return "leading concept" if unit == "passage" else "three leading concepts"


def span(interval: tuple[float, float]) -> str:
    """Returns an interval's ends, with a decimal if they would otherwise be the same."""
    low, high = map(rate, interval)
    if low == high and 0.001 <= interval[0] <= interval[1] <= 0.999:
        low, high = (f"{end:.1%}" for end in interval)
    return low if low == high else f"{low} to {high}"
