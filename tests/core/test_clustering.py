"""The concept finder, against brute force and on planted clusters."""

import itertools

import numpy as np
import pytest

from hiconcept_jax.core.clustering import directions, find_centres


def by_brute_force(points, weights, count, leading, rounds):
    def centre(group):
        return directions(weights[group] @ points[group])

    def fit(groups):
        return sum(weights[group] @ (points[group] @ centre(group)) for group in groups)

    groups = [[i] for i in sorted(range(len(points)), key=lambda i: -weights[i])[:leading]]
    while len(groups) > count:
        merged = (
            [a + b, *(group for group in groups if group not in (a, b))]
            for a, b in itertools.combinations(groups, 2)
        )
        groups = max(merged, key=fit)
    centres = np.array([centre(group) for group in groups])
    for _ in range(rounds):
        nearest = (points @ centres.T).argmax(axis=1)
        centres = np.array([centre(nearest == k) for k in range(count)])
    return centres


def in_order(centres):
    return centres[np.argsort(centres[:, 0])]


@pytest.mark.parametrize(("leading", "rounds"), [(30, 0), (12, 0), (12, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_it_matches_brute_force(seed, leading, rounds):
    rng = np.random.default_rng(seed)
    given = directions(rng.normal(size=(20, 5))), rng.exponential(size=20), 4, leading, rounds
    np.testing.assert_allclose(
        in_order(find_centres(*given)), in_order(by_brute_force(*given)), atol=1e-5
    )


def test_it_finds_planted_clusters_of_unequal_size_in_any_order():
    rng = np.random.default_rng(0)
    planted = directions(rng.normal(size=(5, 32)))
    members = np.repeat(np.arange(5), [300, 100, 50, 30, 20])
    points = directions(planted[members] + 0.05 * rng.normal(size=(500, 32)))
    weights, order = rng.uniform(0.5, 1, 500), rng.permutation(500)
    found = find_centres(points, weights, 5, 200, 5)
    assert (planted @ found.T).max(axis=1).min() > 0.99
    shuffled = find_centres(points[order], weights[order], 5, 200, 5)
    np.testing.assert_allclose(shuffled, found, atol=1e-5)


def test_fewer_points_than_groups_are_their_own_centres():
    np.testing.assert_allclose(find_centres(np.eye(3), np.ones(3), 5, 10, 2), np.eye(3))
