"""What an edit of a concept does to a probability, beside its control."""

import dataclasses

import numpy as np

from hiconcept_jax.trials.evidence import Status
from hiconcept_jax.trials.statistics import mean_interval
from hiconcept_jax.trials.trial import AFTER, CONTROL, Outcome

CONFIRMED, CORRELATIONAL, UNDECIDED = "confirmed", "correlational", "not enough data"
VERDICTS = {Status.FOUND: CONFIRMED, Status.RULED_OUT: CORRELATIONAL}
OWN_PREDICTION = "the text's own prediction"


@dataclasses.dataclass(frozen=True)
class Effect:
    """Changes in probability from editing a concept's words, and from editing control words."""

    texts: int
    effect: float | None = None
    interval: tuple[float, float] | None = None
    control: float | None = None
    excess_interval: tuple[float, float] | None = None  # Of effect - control.
    p_value: float = 1.0  # Of its pushes, before any correction for other concepts.
    toward: str | None = None  # The class whose probability it is, if the changes have a sign.


def effect_of(outcome: Outcome, p_value: float, toward: str) -> Effect:
    """Measures in the direction of the trial's event."""
    way = np.sign(outcome.trial.event.push)
    own = way * outcome.change(outcome.probabilities, AFTER)
    # Each text has other control words, so each counts in its own direction.
    control = np.abs(outcome.change(outcome.probabilities, CONTROL))
    return Effect(
        texts=len(own),
        effect=float(own.mean()),
        interval=mean_interval(own),
        control=float(control.mean()),
        excess_interval=mean_interval(own - control),
        p_value=p_value,
        toward=toward,
    )
