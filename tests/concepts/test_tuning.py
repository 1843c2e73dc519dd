"""Fits side by side, and the choice among them."""

import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.concepts import tuning
from hiconcept_jax.concepts.bottleneck.objective import DIRECTIONS, REMOVALS, Phase
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.concepts.training import Task
from hiconcept_jax.concepts.tuning import Trial, choose
from hiconcept_jax.core.arrays import as_set
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.scoring import faithfulness
from tests.support.arrays import clustered, random_bottleneck
from tests.support.runs import command, read_json

FAITHFUL = Trial(1.0, 1.0, 0.9, 0.5)


def test_each_fit_side_by_side_ends_where_it_would_alone():
    values, head = clustered()
    models, weights = [random_bottleneck(seed=seed) for seed in (0, 1)], [0.5, 6.0]
    phase, key = Phase("impact", 20, DIRECTIONS, REMOVALS["held"]), jax.random.key(0)

    def task(weight):
        settings = ConceptSettings(causal_weight=weight, hidden_width=8)
        return Task(as_set(values, head), head, settings, Monitor())

    together = phase.run(key, jax.tree.map(lambda *x: np.stack(x), *models), task(0.0), weights)
    for found, model, weight in zip(together.directions, models, weights, strict=True):
        alone = phase.run(key, model, task(weight)).directions
        np.testing.assert_allclose(found, alone, atol=1e-4)
        assert not np.allclose(alone, model.directions, atol=1e-2)


@pytest.mark.parametrize(
    ("rival", "wins"),
    [
        (Trial(0.99, 0.98, 0.6, 0.9), True),
        (Trial(0.97, 1.0, 0.9, 0.9), False),  # The few validation rows flatter it.
        (Trial(1.0, 0.96, 0.9, 0.9), False),
        (Trial(1.0, 1.0, 0.4, 0.9), False),
        (Trial(1.0, 1.0, 0.7, 0.51), False),  # Hardly stronger, and less faithful.
    ],
)
def test_the_strongest_faithful_fit_wins(rival, wins):
    assert choose([FAITHFUL, rival], ConceptSettings()) == wins


def test_floors_that_no_fit_reaches_follow_the_best_fit():
    trials = [Trial(0.9, 0.9, 0.3, 0.1), Trial(0.9, 0.895, 0.28, 0.5), Trial(0.9, 0.8, 0.3, 0.9)]
    assert choose(trials, ConceptSettings()) == 1


def test_given_floors_replace_ours():
    trials = [Trial(1.0, 0.95, 0.9, 0.1), Trial(0.5, 0.91, 0.1, 0.9)]
    assert choose(trials, ConceptSettings(min_recovering_accuracy=0.9)) == 1
    assert choose(trials, ConceptSettings(min_recovering_accuracy=0.99)) == 0


@pytest.mark.parametrize(("output", "weight"), [("softmax", 20), ("multi_label", 4)])
def test_the_causal_weight_grows_with_classes_but_not_with_labels(output, weight):
    values, head = clustered(classes=5)
    wide = hc.LinearHead(np.tile(head.weight, 4), output=output)
    task = Task(as_set(values, wide), wide, ConceptSettings(), Monitor())
    assert task.chosen_settings().causal_weight == weight


def test_what_is_not_given_follows_the_classes_and_what_is_given_stays():
    counts = [ConceptSettings().chosen_for(c, 128, 7000).count for c in (2, 7, 20, 77, 500)]
    assert counts == [10, 10, 26, 98, 128]
    given = ConceptSettings(count=3, causal_weight=0.0, head_share=0.0, direction_rate=1.0)
    assert given.chosen_for(77, 128, 7000) == given
    values, head = clustered(width=32, classes=5)
    wide = hc.LinearHead(np.tile(head.weight, 4))
    assert hc.fit(jax.random.key(0), values, wide, "pca").count == 10


def test_a_very_confident_model_keeps_a_concept_for_each_class():
    """Its probabilities have no slope, so only the tempered loss can part concepts that repeat."""
    rng = np.random.default_rng(0)
    sides = rng.choice([-1, 1], (400, 1)) * rng.normal(1, 0.2, (400, 1))
    values = np.hstack([sides, rng.normal(0, 0.1, (400, 15))])
    head = hc.LinearHead(np.eye(16, 1) * 20)

    def impact(tempered):
        fits = (
            hc.fit(jax.random.key(s), values, head, steps=1000, tempered=tempered) for s in range(4)
        )
        return [hc.score(concepts, head, values).cace for concepts in fits]

    assert np.median(impact(True)) > 0.08 > np.median(impact(False))


def test_train_with_many_classes_shows_a_concept_for_each(tmp_path):
    rng = np.random.default_rng(0)
    centres = np.linalg.qr(rng.normal(size=(32, 32)))[0][:20]
    values = centres[rng.integers(20, size=1000)] + rng.normal(0, 0.05, (1000, 32))
    np.savez(tmp_path / "arrays.npz", activations=values, weight=12 * centres.T)
    flags = f"--data={tmp_path / 'arrays.npz'}", f"--workdir={tmp_path / 'run'}"
    assert (
        command("train", *flags, "--config.concepts.steps=600", "--config.scores.shapley_masks=0")
        == 0
    )
    metrics, found = (read_json(tmp_path / f"run/{name}.json") for name in ("metrics", "concepts"))
    assert len(metrics["concept_cace"]) == 26 and metrics["recovering_accuracy"] > 0.97
    assert len({c["pushes_toward"] for c in found["concepts"] if c["flips"] and c["backed"]}) >= 17
    assert not any(
        c["flips"] or c["erasure_flips"] for c in found["hidden"] if c["status"] == "dead"
    )
    [_, impact] = read_json(tmp_path / "run/losses.json")["phases"]
    assert np.shape(impact["terms"]["causal"]) == (50,) and metrics["causal_weight"] > 0


def tuned(**settings):
    """Returns the fit, the explained variance that it reaches, and the names of its attempts."""
    values, head = clustered()
    rows, attempts = as_set(values, head), []
    task = Task(rows, head, ConceptSettings(steps=400, **settings), Monitor())
    fit = tuning.tuned_fit(jax.random.key(0), task, rows, lambda n: attempts.append(n) or Monitor())
    return fit, faithfulness(fit.chosen.concepts, head, rows)[1], attempts


def test_a_floor_lowers_the_weight_until_a_fit_keeps_it():
    _, unbound, attempts = tuned(count=4, causal_weight=128.0)
    assert unbound < 0.8 and attempts == [""]
    fit, reached, attempts = tuned(count=4, causal_weight=128.0, min_explained_variance=0.8)
    assert reached >= 0.8 and fit.warnings == []
    assert 0 < fit.chosen.causal_weight == 128 / 2 ** (len(attempts) - 1) < 128


def test_a_floor_that_no_candidate_keeps_lowers_the_weight_to_zero_and_warns():
    """Two concepts can't describe five clusters."""
    fit, reached, attempts = tuned(count=2, min_explained_variance=0.99)
    assert attempts[:3] == ["", "causal_weight=0.5", "causal_weight=0.25"]
    assert fit.chosen.causal_weight == 0
    assert f"explained variance is {reached:.3f}" in fit.warnings[0]
