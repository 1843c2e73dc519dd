"""The names and the form of a rate that an audit's page and its terminal output share."""

from typing import NamedTuple

from hiconcept_jax.text.excerpts import rate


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
    "confusion": Kind("Confusion", "confusions", "two classes that the model mixes up"),
    "slice": Kind("Weak slice", "weak slices", "a group of rows with far more errors than others"),
    "label_error": Kind(
        "Likely label errors", "label errors", "rows where the data may be wrong, not the model"
    ),
}


def span(interval: tuple[float, float]) -> str:
    """Returns an interval's ends, with a decimal if they would otherwise be the same."""
    low, high = map(rate, interval)
    if low == high and 0.001 <= interval[0] <= interval[1] <= 0.999:
        low, high = (f"{end:.1%}" for end in interval)
    return low if low == high else f"{low} to {high}"
