"""Confidence intervals for counts."""

import math
from statistics import NormalDist


def normal_quantile(comparisons: int = 1) -> float:
    """Half the width of a 95% interval, in deviations, with Bonferroni's correction."""
    return NormalDist().inv_cdf(1 - 0.025 / max(comparisons, 1))


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays sensible at none and at all."""
    z = normal_quantile()
    centre = (count + z**2 / 2) / (total + z**2)
    spread = z * math.sqrt(count * (total - count) / max(total, 1) + z**2 / 4) / (total + z**2)
    return max(centre - spread, 0.0), min(centre + spread, 1.0)
