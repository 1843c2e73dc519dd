"""Intervals, paired tests against controls, and the verdicts that follow from them."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

CONFIRMED, CORRELATIONAL, UNDECIDED = "confirmed", "correlational", "not enough data"
OTHER_DIRECTION = "other direction"

FEWEST_TEXTS = 10
LEVEL = 0.05
_RESAMPLES = 9999
# A lead over the controls below this much probability is no effect, however significant.
_NEGLIGIBLE = 0.01
# Every word has a quirk of its own, which enough texts would show. So beating the typical control
# is not enough: words must push this many times as hard.
_TIMES_CONTROL = 2


@dataclasses.dataclass(frozen=True)
class Effect:
    """Changes in probability from editing a concept's words, and from editing control words."""

    texts: int
    effect: float | None = None
    interval: tuple[float, float] | None = None
    control: float | None = None
    excess_interval: tuple[float, float] | None = None  # Of effect - control.
    p_value: float = 1.0  # One-sided, before any correction for other tests.
    toward: str | None = None  # The class whose probability it is, if the changes have a sign.


class Pushes(NamedTuple):
    """How far words push each text in each direction, and how far controls push it in theirs."""

    own: Float[np.ndarray, "N D"]
    control: Float[np.ndarray, "N #D"]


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

    p_value = _sign_flip_test(excess[:, None], 0)
    means = float(own.mean()), float(control.mean())
    return Effect(len(own), means[0], interval(own), means[1], interval(excess), p_value)


def directed_effect(
    probability: Pushes, log_odds: Pushes, directions: Sequence[str], toward: str | None
) -> Effect:
    """Returns the push toward one class, and a test that it is over twice the controls'.

    The test is in log-odds, where a confident model's few flips do not drown the other texts.
    Without `toward` it takes the strongest direction, and the p-value pays for that choice.
    """
    if not len(log_odds.own):
        return Effect(0)
    excess = log_odds.own - _TIMES_CONTROL * log_odds.control
    if toward is None:
        chosen = int(log_odds.own.mean(axis=0).argmax())
        p_value = _sign_flip_test(excess, chosen)
    else:
        chosen = directions.index(toward)
        p_value = _sign_flip_test(excess[:, [chosen]], 0)
    own, control = (side[:, chosen] for side in np.broadcast_arrays(*probability))
    effect = paired_effect(own, control)
    return dataclasses.replace(effect, p_value=p_value, toward=directions[chosen])


def _sign_flip_test(excess: Float[np.ndarray, "N D"], column: int) -> float:
    """Returns how often random signs give any column this one's lead (Westfall and Young)."""
    scaled = excess / np.maximum(np.linalg.norm(excess, axis=0), 1e-12)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_RESAMPLES, len(excess)))
    as_large = (signs @ scaled).max(axis=1) >= scaled[:, column].sum() - 1e-9
    return float((1 + as_large.sum()) / (1 + _RESAMPLES))


class Verdict(NamedTuple):
    name: str
    toward: str | None = None  # Where the words were shown to push.


def verdicts(tests: Sequence[Sequence[Effect]]) -> list[Verdict]:
    """Returns one for each concept, at a false discovery rate of 5% over the concepts.

    Any one of a concept's tests can confirm it, so its p-value is the least times their number.
    A test that merely fails to find an effect proves nothing. "Correlational" needs every test
    to be usable and to rule one out: the words do under 1.5 times what controls do.
    """
    from scipy.stats import false_discovery_control

    def p_value(test: Effect) -> float:
        return test.p_value if _lead(test) > _NEGLIGIBLE else 1.0

    usable = [[test for test in own if test.texts >= FEWEST_TEXTS] for own in tests]
    best = {i: min(own, key=p_value) for i, own in enumerate(usable) if own}
    p_values = [min(1.0, p_value(test) * len(usable[i])) for i, test in best.items()]
    corrected = dict(zip(best, false_discovery_control(p_values) if best else (), strict=True))
    found = []
    for i, own in enumerate(usable):
        if corrected.get(i, 1) <= LEVEL:
            found.append(Verdict(CONFIRMED, best[i].toward))
        else:
            ruled_out = len(own) == len(tests[i]) and all(map(_rules_out, own))
            found.append(Verdict(CORRELATIONAL if ruled_out else UNDECIDED))
    return found


def concept_verdict(toward: str | None, directed: Verdict, free: Verdict) -> Verdict:
    """Joins a concept's verdicts in its own direction, if it has one, and in its words' best."""
    if toward is not None and directed.name == CONFIRMED:
        return directed
    if free.name == CONFIRMED and free.toward != toward:
        return Verdict(OTHER_DIRECTION, free.toward)
    return Verdict(CORRELATIONAL if directed.name == free.name == CORRELATIONAL else UNDECIDED)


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


def correlation_interval(
    x: Float[np.ndarray, " N"], y: Float[np.ndarray, " N"], texts: Int[np.ndarray, " N"]
) -> tuple[float, float] | None:
    """Returns a 95% interval for Pearson's r. It resamples texts, as a text's cases go together."""
    distinct, text_of = np.unique(texts, return_inverse=True)
    if len(distinct) < FEWEST_TEXTS or correlation(x, y) is None:
        return None
    x, y, count = x - x.mean(), y - y.mean(), len(distinct)
    sums = [np.bincount(text_of, term) for term in (np.ones(len(x)), x, y, x * x, y * y, x * y)]
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES // 5)
    n, sx, sy, xx, yy, xy = np.array(sums) @ draws.T
    spread = np.maximum((n * xx - sx**2) * (n * yy - sy**2), 1e-30)
    low, high = np.quantile((n * xy - sx * sy) / np.sqrt(spread), [0.025, 0.975]).clip(-1, 1)
    return float(low), float(high)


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
    from scipy.stats import sem, t

    half = t.ppf(0.975, len(values) - 1) * sem(values) if len(values) > 1 else 0.0
    return float(values.mean() - half), float(values.mean() + half)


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
