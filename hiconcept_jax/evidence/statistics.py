"""Intervals, paired tests against controls, and the verdicts that follow from them."""

import dataclasses
import functools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from jaxtyping import Bool, Float

CONFIRMED, CORRELATIONAL, UNDECIDED = "confirmed", "correlational", "not enough data"

FEWEST_TEXTS = 10
_RESAMPLES = 9999
_LEVEL = 0.05
# A lead over the controls below this much probability is no effect, however significant.
_NEGLIGIBLE = 0.01


@dataclasses.dataclass(frozen=True)
class Effect:
    """Changes in probability from editing a concept's words, and from editing control words."""

    texts: int
    effect: float | None = None
    interval: tuple[float, float] | None = None
    control: float | None = None
    excess_interval: tuple[float, float] | None = None  # Of effect - control.
    p_value: float = 1.0  # One-sided, before any correction.


def paired_effect(own: Float[np.ndarray, " N"], control: Float[np.ndarray, " N"]) -> Effect:
    """Returns bootstrap intervals over texts, and a sign-flip test that `own` is the larger."""
    from scipy import stats

    if not len(own):
        return Effect(0)
    rng, excess = np.random.default_rng(0), np.subtract(own, control, dtype=float)

    def interval(values: np.ndarray) -> tuple[float, float]:
        low, high = stats.bootstrap(
            (np.resize(values, max(len(values), 2)),),  # SciPy refuses a single value.
            np.mean,
            n_resamples=_RESAMPLES // 5,
            method="percentile",
            rng=rng,
        ).confidence_interval
        return float(low), float(high)

    # `stats.permutation_test` runs the same test, but takes up to nine times as long.
    p_value = stats.monte_carlo_test(
        excess,
        lambda size: rng.choice([-1.0, 1.0], size) * excess,
        np.mean,
        n_resamples=_RESAMPLES,
        alternative="greater",
    ).pvalue
    means = float(own.mean()), float(control.mean())
    return Effect(len(own), means[0], interval(own), means[1], interval(excess), float(p_value))


def verdicts(tests: Sequence[Sequence[Effect]]) -> list[str]:
    """One for each concept, from its tests. The false discovery rate over all tests is 5%.

    A test that merely fails to find an effect proves nothing. "Correlational" needs every test
    to be usable and to rule one out: the words do under 1.5 times what controls do.
    """
    from scipy.stats import false_discovery_control

    usable = [[test for test in own if test.texts >= FEWEST_TEXTS] for own in tests]
    p_values = [test.p_value for own in usable for test in own]
    corrected = iter(false_discovery_control(p_values) if p_values else ())
    found = []
    for own, wanted in zip(usable, tests, strict=True):
        confirms = [next(corrected) <= _LEVEL and _lead(test) > _NEGLIGIBLE for test in own]
        ruled_out = len(own) == len(wanted) and all(map(_rules_out, own))
        found.append(CONFIRMED if any(confirms) else CORRELATIONAL if ruled_out else UNDECIDED)
    return found


def _lead(test: Effect) -> float:
    return (test.effect or 0) - (test.control or 0)


def _rules_out(test: Effect) -> bool:
    largest = test.excess_interval[1] if test.excess_interval else np.inf
    return largest <= max(_NEGLIGIBLE, (test.control or 0) / 2)


def correlation(x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray) -> float | None:
    """Pearson's r, or None where it is undefined."""
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    return float(np.corrcoef(x, y)[0, 1])


def normal_quantile(comparisons: int = 1) -> float:
    """Half the width of a 95% interval, in deviations, with Bonferroni's correction."""
    return NormalDist().inv_cdf(1 - 0.025 / max(comparisons, 1))


@functools.lru_cache(maxsize=4096)  # Many concepts share their counts, and SciPy takes 0.6 ms.
def share_interval(count: int, total: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share. It stays sensible at none and at all."""
    from scipy.stats import binomtest

    if not total:
        return 0.0, 1.0
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return float(low), float(high)


def more_often(own: Bool[np.ndarray, " N"], control: Bool[np.ndarray, " N"]) -> float:
    """Returns the p-value that `own` is true more often in the same texts: McNemar's exact test."""
    from scipy.stats import binom

    return float(binom.sf((own & ~control).sum() - 1, (own != control).sum(), 0.5))


def more_often_than_others(event: Bool[np.ndarray, " N"], inside: Bool[np.ndarray, " N"]) -> float:
    """Returns the p-value that the event is more frequent inside: Fisher's exact test."""
    from scipy.stats import hypergeom

    if not len(event):
        return 1.0
    return float(hypergeom.sf((event & inside).sum() - 1, len(event), event.sum(), inside.sum()))


def above_zero(values: Float[np.ndarray, " N"]) -> float:
    """Returns the p-value that the values lie above zero: Wilcoxon's signed-rank test."""
    from scipy.stats import wilcoxon

    if not values.any():
        return 1.0
    return float(wilcoxon(values, alternative="greater", method="asymptotic").pvalue)
