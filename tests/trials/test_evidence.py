"""The one test, against values worked out on paper, brute force, and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from hiconcept_jax.trials.evidence import Evidence, statuses


def counts(more, fewer, total, least=0.05, ceiling=1.0):
    """The event happens without its control in `more` texts, and the reverse in `fewer`."""
    places = np.arange(total)
    return Evidence(places < more, places >= total - fewer, least, ceiling)


@pytest.mark.parametrize(("hits", "total"), [(3, 20), (30, 100), (40, 40), (99, 160)])
def test_without_a_control_the_lower_bound_is_wilsons_or_lower(hits, total):
    wilson = binomtest(hits, total).proportion_ci(method="wilson").low
    assert wilson - 0.03 <= counts(hits, 0, total, ceiling=0).lower <= wilson + 1e-4


def test_the_deviations_are_those_of_the_best_bet():
    gaps = np.r_[np.ones(18), np.zeros(79), -np.ones(3)] - 0.05
    stakes = np.linspace(0, 1 / 1.05, 20_000, endpoint=False)
    growth = np.log1p(np.outer(stakes, gaps)).sum(axis=1)
    expected = min(2 * growth.max(), stakes[growth.argmax()] * gaps.sum()) ** 0.5
    assert counts(18, 3, 100).deviations == pytest.approx(expected, abs=1e-3)


def test_no_event_rules_five_points_out_from_73_texts():
    # n * 0.05 / 0.95 must reach 1.96 ** 2.
    assert [counts(0, 0, total).is_ruled_out for total in (72, 74)] == [False, True]


@pytest.mark.parametrize("total", [10, 40, 160])
@pytest.mark.parametrize("least", [0.02, 0.05, 0.75])
def test_at_the_least_effect_the_level_holds_exactly(total, least):
    p_values = np.array([counts(k, 0, total, least, 0).p_value for k in range(total + 1)])
    chances = binom.pmf(np.arange(total + 1), total, least)
    for level in (0.05, 0.002):
        assert chances[p_values <= level].sum() <= 1.75 * level


@pytest.mark.parametrize(("more", "fewer"), [(0.05, 0), (0.2, 0.15), (0.45, 0.35), (0.97, 0)])
def test_the_interval_covers_the_true_lead(more, fewer):
    drawn = np.random.default_rng(0).multinomial(80, [more, fewer, 1 - more - fewer], 200)
    found = [counts(a, b, 80) for a, b, _ in drawn]
    assert np.mean([one.lower <= more - fewer <= one.upper for one in found]) >= 0.92


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 100))
def test_the_bounds_hold_the_lead_and_mirror_each_other(more, fewer, rest):
    one, mirrored = (counts(*ends, more + fewer + rest) for ends in ((more, fewer), (fewer, more)))
    assert -1 <= one.lower <= one.rate - one.control_rate <= one.upper <= 1
    assert one.lower == pytest.approx(-mirrored.upper, abs=1e-4)


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ([counts(61, 1, 100)], "found"),
        ([counts(3, 0, 20)], "undecided"),
        ([counts(25, 15, 100)], "undecided"),
        ([counts(10, 10, 1000)], "ruled_out"),
        ([counts(9, 0, 9)], "not_tested"),
        ([counts(61, 1, 100), counts(3, 0, 20)], "undecided"),
        ([counts(61, 1, 100), counts(0, 0, 100)], "ruled_out"),
    ],
)
def test_statuses(claim, status):
    assert statuses([claim]) == [status]


def test_a_claim_that_holds_alone_is_chance_among_many():
    lucky, idle = [counts(14, 0, 120)], [counts(2, 2, 120)]
    assert statuses([lucky]) == ["found"]
    assert statuses([lucky, *[idle] * 30])[0] == "undecided"
