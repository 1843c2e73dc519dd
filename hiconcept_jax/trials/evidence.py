"""The one test: whether an event is more frequent than its control, by more than a least effect.

Each family of texts gives one bounded number, the event less the control. The test is the
empirical likelihood ratio for a mean with a known floor (Honda and Takemura 2010), which stays
right where events are rare or certain. Where the score statistic is smaller, that is taken.
"""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from jaxtyping import Float

from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import normal_quantile, share_interval


class Status(enum.StrEnum):
    FOUND = "found"
    UNDECIDED = "undecided"
    RULED_OUT = "ruled_out"
    NOT_TESTED = "not_tested"


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """An event and its control, each from 0 to 1 in every family."""

    own: Float[np.ndarray, " n"]
    control: Float[np.ndarray, " n"]
    least: float
    ceiling: float = 1.0  # The most that the control can be.
    weight: float = 1.0  # The part of the level that this look may use.

    @property
    def texts(self) -> int:
        return len(self.own)

    @property
    def rate(self) -> float:
        return float(self.own.sum() / max(self.texts, 1))

    @property
    def interval(self) -> tuple[float, float]:
        return share_interval(int(self.own.sum()), self.texts)

    @property
    def control_rate(self) -> float:
        return float(self.control.sum() / max(self.texts, 1))

    @property
    def is_usable(self) -> bool:
        return self.texts >= STANDARDS.fewest_texts

    @functools.cached_property
    def deviations(self) -> float:
        """How far the lead over the control lies above the least effect, as a z-score."""
        return _deviations(self._leads, self.least, -float(self.ceiling)) if self.is_usable else 0.0

    @property
    def p_value(self) -> float:
        if not self.deviations:
            return 1.0
        return min(1.0, NormalDist().cdf(-self.deviations) / self.weight)

    @functools.cached_property
    def lower(self) -> float:
        """The lower end of the 95% interval of the lead over the control."""
        return _bound(self._leads, -float(self.ceiling))

    @functools.cached_property
    def upper(self) -> float:
        return -_bound(-self._leads, -1.0)

    @property
    def is_ruled_out(self) -> bool:
        return self.is_usable and self.upper < self.least

    @functools.cached_property
    def _leads(self) -> Float[np.ndarray, " n"]:
        return np.subtract(self.own, self.control, dtype=float)


def statuses(claims: Sequence[Sequence[Evidence]]) -> list[Status]:
    """Judges claims, each of which needs all of its evidence, at one false discovery rate."""
    from scipy.stats import false_discovery_control

    usable = [i for i, claim in enumerate(claims) if all(one.is_usable for one in claim)]
    p_values = [max(one.p_value for one in claims[i]) for i in usable]
    corrected = dict(zip(usable, false_discovery_control(p_values) if usable else (), strict=True))

    def status(place: int, claim: Sequence[Evidence]) -> Status:
        if any(one.is_ruled_out for one in claim):
            return Status.RULED_OUT
        if place not in corrected:
            return Status.NOT_TESTED
        holds = corrected[place] <= STANDARDS.level and all(e.lower > e.least for e in claim)
        return Status.FOUND if holds else Status.UNDECIDED

    return [status(place, claim) for place, claim in enumerate(claims)]


def _deviations(values: Float[np.ndarray, " n"], mean: float, floor: float) -> float:
    """Returns the z-score against the hypothesis that values above `floor` have at most `mean`."""
    from scipy.optimize import brentq

    gaps = values - mean
    if gaps.sum() <= 0:
        return 0.0

    def slope(stake: float) -> float:
        return float(np.sum(gaps / (1 + stake * gaps)))

    # The stake of a bet on the gaps that grows fastest, and that no value could ruin.
    most = (1 - 1e-9) / max(mean - floor, -gaps.min(), 1e-9)
    stake = most if slope(most) >= 0 else brentq(slope, 0, most, rtol=1e-6)
    return float(np.sqrt(min(2 * np.log1p(stake * gaps).sum(), stake * gaps.sum())))


def _bound(values: Float[np.ndarray, " n"], floor: float) -> float:
    """Returns the least mean that the test does not reject."""
    from scipy.optimize import brentq

    def excess(mean: float) -> float:
        return _deviations(values, mean, floor) - normal_quantile()

    if not len(values) or excess(floor) <= 0:
        return floor
    return float(brentq(excess, floor, values.mean(), xtol=1e-5))
