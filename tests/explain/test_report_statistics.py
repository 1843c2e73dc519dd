import numpy as np
import pytest

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.experiments.simulation import cohen_kappa
from hiconcept_jax.explain.fitted import mistakes, redundancy
from hiconcept_jax.trials.statistics import grouped_share_interval, share_interval


@pytest.mark.parametrize(
    ("count", "total", "expected"),
    [(0, 9, (0, 0.2991)), (50, 100, (0.4038, 0.5962)), (0, 0, (0, 1))],
)
def test_wilson_intervals_match_the_formula_worked_out(count, total, expected):
    assert share_interval(count, total) == pytest.approx(expected, abs=1e-4)


def test_kappa_by_hand_and_where_it_is_undefined():
    assert cohen_kappa([0, 0, 1, 1], [0, 1, 1, 1]) == pytest.approx((0.75 - 0.5) / (1 - 0.5))
    assert cohen_kappa([1, 1], [1, 1]) is None
    assert cohen_kappa([], []) is None


def test_a_cause_of_errors_is_flagged_and_the_concept_of_an_error_prone_class_is_not():
    rng = np.random.default_rng(0)
    predicted, cause = rng.integers(0, 2, 2000), rng.random(2000) < 0.2
    wrong = rng.random(2000) < 0.02 + 0.3 * predicted + 0.3 * cause
    presence = np.stack([predicted * (1 + rng.random(2000)), cause, rng.normal(size=2000)], 1)
    found = mistakes.excess_in_errors(presence, predicted[:, None], wrong)
    assert [excess.low > 0 for excess in found] == [False, True, False]
    assert mistakes.excess_in_errors(presence, predicted[:, None], predicted == 1) == []


@pytest.mark.parametrize("errors", [1, 2, 5, 50])
def test_errors_placed_at_random_seldom_flag_a_concept(errors):
    rng, flagged = np.random.default_rng(0), 0
    for _ in range(200):
        presence = rng.random((400, 10)) * (rng.random((400, 10)) < np.geomspace(0.01, 0.5, 10))
        wrong = rng.permutation(400) < errors
        found = mistakes.excess_in_errors(presence, rng.integers(0, 2, (400, 1)), wrong)
        flagged += any(excess.low > 0 for excess in found)
    assert flagged <= 10


@pytest.mark.parametrize(("strong", "flagged"), [(2, True), (3, False)])
def test_one_error_flags_a_concept_only_if_it_is_that_rare(strong, flagged):
    rows = np.arange(100)
    [found] = mistakes.excess_in_errors(1.0 * (rows < strong)[:, None], 0 * rows[:, None], rows < 1)
    assert (found.low > 0) == flagged


@pytest.mark.parametrize("classes", [3, 77])
def test_the_confusion_holds_every_error_of_the_labelled_rows(classes):
    labels, predicted = np.random.default_rng(0).integers(0, classes, (2, 500, 1))
    labels[:20] = -1
    found = mistakes.confusion(Output.SOFTMAX, labels, predicted, list(map(str, range(classes))))
    assert found.errors == (labels != predicted)[20:].sum()
    counts = [own.errors for own in found.by_class]
    assert counts == sorted(counts, reverse=True) and bool(counts) == (classes == 77)
    for own in found.by_class:
        taken = predicted[labels == int(own.name)]
        assert dict(own.taken_for) == {str(c): sum(taken == c) for c in taken if c != int(own.name)}


def test_the_confusion_holds_each_of_many_labels():
    labels, predicted = np.random.default_rng(0).integers(0, 2, (2, 50, 30))
    found = mistakes.confusion(Output.MULTI_LABEL, labels, predicted, list(map(str, range(30))))
    assert (len(found.rows), found.errors) == (30, (labels != predicted).sum())


def test_the_best_fix_gives_the_gold_label_most_surely():
    removed = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.0, 1.0]])
    assert mistakes.best_fix(Output.SOFTMAX, None, removed, np.array([1]), [0, 1, 2]) == 2
    assert mistakes.best_fix(Output.SOFTMAX, None, removed, np.array([1]), [0]) is None
    assert mistakes.best_fix(Output.MULTI_LABEL, None, removed, np.array([1, 0]), [0, 1]) == 0


def test_duplicates_and_restated_classes():
    first, second = np.random.default_rng(0).normal(size=(2, 500))
    presence = np.stack([first, second > 0, first + 0.1 * second, 0 * first], axis=1)
    assert redundancy.duplicates(presence, [2, 1, 0, 3]) == {0: 2}
    assert redundancy.restated_classes(presence, np.stack([second < 0, second > 0], 1)) == {1: 1}


@pytest.mark.parametrize(("share", "spread"), [(0.7, 0.0), (0.7, 0.3), (0.95, 0.05)])
def test_the_interval_over_people_covers_the_true_share(share, spread):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(60):
        right = rng.random((8, 40)) < share + rng.uniform(-spread, spread, (8, 1))
        low, high = grouped_share_interval(right.tolist())
        covered, widths = covered + (low <= share <= high), [*widths, high - low]
    assert covered >= 0.9 * 60 and np.mean(widths) < 0.15 + spread / 2


def test_the_interval_over_people_moves_little_with_one_answer_and_needs_two_people():
    sheets = ([[True] * 40] * 4 + [[False] * n + [True] * (40 - n)] for n in range(4))
    lows = [grouped_share_interval(sheet)[0] for sheet in sheets]
    assert all(abs(step) < 0.05 for step in np.diff(lows)) and lows[1] > lows[3]
    assert grouped_share_interval([[True, False] * 20]) is None
