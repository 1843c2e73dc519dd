"""Intervals and correlations, which describe what was measured."""

import collections
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.trials.standards import STANDARDS

_RESAMPLES = 1999


def correlation(x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray) -> float | None:
    """Pearson's r, or None where it is undefined."""
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    return float(np.corrcoef(x, y)[0, 1])


def correlation_interval(
    x: Float[np.ndarray, " N"], y: Float[np.ndarray, " N"], texts: Int[np.ndarray, " N"]
) -> tuple[float, float] | None:
    """Returns a 95% interval for Pearson's r. It resamples texts, as a text's cases go together."""
    distinct, text_of = np.unique(texts, return_inverse=True)
    if len(distinct) < STANDARDS.fewest_texts or correlation(x, y) is None:
        return None
    x, y, count = x - x.mean(), y - y.mean(), len(distinct)
    sums = [np.bincount(text_of, term) for term in (np.ones(len(x)), x, y, x * x, y * y, x * y)]
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
    n, sx, sy, xx, yy, xy = np.array(sums) @ draws.T
    spread = np.maximum((n * xx - sx**2) * (n * yy - sy**2), 1e-30)
    low, high = np.quantile((n * xy - sx * sy) / np.sqrt(spread), [0.025, 0.975]).clip(-1, 1)
    return float(low), float(high)


def normal_quantile(comparisons: int = 1) -> float:
    """Half the width of a 95% interval, in deviations, with Bonferroni's correction."""
    return NormalDist().inv_cdf(1 - STANDARDS.level / 2 / max(comparisons, 1))


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share. It stays sensible at none and at all.

    SciPy has it too, but importing its statistics takes a twentieth of a small job.
    """
    if not total:
        return 0.0, 1.0
    z = normal_quantile()
    centre, half = count + z**2 / 2, z * (count * (total - count) / total + z**2 / 4) ** 0.5
    low, high = (float(end / (total + z**2)) for end in (centre - half, centre + half))
    return low if count else 0.0, high if count < total else 1.0


def grouped_share_interval(groups: Sequence[Sequence[bool]]) -> tuple[float, float] | None:
    """Returns a 95% interval for a share whose cases go together in groups. It needs two groups.

    It is the middle of the posterior in a beta-binomial model, with Jeffreys' prior on the share.
    A resampling of groups would be far too narrow with few of them, or with few misses.
    """
    from scipy.stats import beta, betabinom

    if len(groups) < 2:
        return None
    shares = beta.ppf((np.arange(2000) + 0.5) / 2000, 0.5, 0.5)[:, None]
    # The correlation between two cases of one group. Its prior has a median of 0.12.
    correlations = beta.ppf((np.arange(30) + 0.5) / 30, 0.5, 2)
    weights = 1 / correlations - 1
    counts = collections.Counter((sum(group), len(group)) for group in groups)
    logs = sum(
        count * betabinom.logpmf(hits, size, shares * weights, (1 - shares) * weights)
        for (hits, size), count in counts.items()
    )
    below = np.exp(logs - np.max(logs)).sum(axis=1).cumsum()
    low, high = shares[np.searchsorted(below / below[-1], [0.025, 0.975]), 0].tolist()
    seen = sum(map(sum, groups)) / sum(map(len, groups))
    return min(low, seen), max(high, seen)


def mean_interval(values: Float[np.ndarray, " N"]) -> tuple[float, float]:
    """Returns Student's 95% interval for a mean. A single value is its own interval."""
    from scipy.special import stdtrit

    count = len(values)
    half = stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5 if count > 1 else 0.0
    return float(values.mean() - half), float(values.mean() + half)
