"""Places a line chart's points. The template draws them as SVG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_POINTS = 100


class Line(NamedTuple):
    points: list[tuple[float, float]]  # In a square of side 100, from the top left.
    low: float
    high: float


def line(values: Sequence[float], limits: tuple[float, float] | None = None) -> Line:
    low, high = limits or (min(values), max(values))
    kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).round().astype(int)
    across = kept / max(len(values) - 1, 1)
    down = (high - np.asarray(values)[kept]) / (high - low) if high > low else kept * 0 + 0.5
    points = zip((100 * across).round(1).tolist(), (100 * down).round(1).tolist(), strict=True)
    return Line(list(points), low, high)
