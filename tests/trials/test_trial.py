"""Trials, their controls and their families, on functions whose every weight is known."""

import numpy as np
import pytest
from scipy.special import softmax

import hiconcept_jax as hc
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.edit_tests import EditTest
from hiconcept_jax.trials.evidence import statuses
from hiconcept_jax.trials.trial import Event, Trial, Versions, prove, run
from tests.support.models import write_tiny_classifier
from tests.support.planted import WEIGHTS, classifier, noise, opinion, reviews, sample_of


def insertion(sample, word, event):
    rows = np.arange(len(sample.rows.texts))
    return Change((), Edit("insert", (word,))).trial(sample, rows, event)


def test_a_flip_and_a_push_are_counted_in_the_texts_of_other_classes():
    texts = reviews(200)
    sample, odds = sample_of(classifier(opinion), texts), np.array(list(map(opinion, texts)))
    outcome = run(sample, insertion(sample, "good good", Event(1)))
    assert outcome.rows.tolist() == np.flatnonzero(odds < 0).tolist()
    assert outcome.evidence.own.tolist() == (odds[odds < 0] > -3).tolist()
    assert [outcome.counting(Event(1, push)).evidence.rate for push in (2.9, 3.1)] == [1, 0]


@pytest.mark.parametrize("hard", [False, True])
def test_neutral_words_hold_no_opinion(hard):
    predict = classifier(opinion)
    sample = sample_of((lambda texts: predict(texts).round()) if hard else predict, reviews(400))
    outcome = run(sample, insertion(sample, "good", Event()))
    added = {
        w for own in outcome.versions for w in set(own.control.split()) - set(own.before.split())
    }
    assert len(added) > 5 and added.isdisjoint(WEIGHTS) and outcome.evidence.control_rate == 0


def test_near_copies_are_one_family_in_one_half_and_count_once():
    originals = [text for text in reviews(200) if len(text.split()) > 8][:40]
    texts = [f"Dear team, please note: {text} #{n}" for text in originals for n in range(30)]
    sample = sample_of(classifier(opinion), texts)
    assert sample.families.tolist() == np.repeat(np.arange(0, 1200, 30), 30).tolist()
    assert set(sample.in_proof.reshape(40, 30).sum(axis=1)) == {0, 30}
    assert run(sample, insertion(sample, "good", Event())).evidence.texts == 40


def test_copies_are_one_family_also_where_they_are_most_of_the_rows():
    sample = sample_of(classifier(opinion), reviews(40) + ["nothing to report here"] * 200)
    assert len(set(sample.families[40:])) == 1


def test_different_texts_are_different_families():
    assert len(set(sample_of(classifier(opinion), reviews(500)).families)) > 495


def test_an_edit_that_the_model_does_not_read_is_not_counted(tmp_path):
    model, test = write_tiny_classifier(tmp_path), EditTest(edit=Edit("append", ("bad",)))
    texts = ["good film", "good " * 13 + "film", "good " * 40]  # The second just fills the model.
    [found] = hc.run_checks(model, texts, [test], overrides={"model.max_length": 16}).tests
    assert found.texts == 1


def coins(sample, chance, seed):
    """Returns a trial whose edit flips a text by that chance."""
    flips = np.random.default_rng(seed).random(len(sample.rows.texts)) < chance
    return Trial(
        np.arange(len(flips)),
        lambda row: Versions("poor", "good" if flips[row] else "stale", "poor"),
        controlled=False,
    )


@pytest.mark.parametrize(("chance", "fewest", "most"), [(0.05, 0, 7), (0.1, 95, 100)])
def test_stopping_early_keeps_the_level_and_twice_the_least_effect_recurs(chance, fewest, most):
    sample = sample_of(classifier(opinion), reviews(700))
    proofs = (prove(sample, [[coins(sample, chance, seed)]]) for seed in range(100))
    found = [statuses([[outcome.evidence]]) == ["found"] for [[outcome]] in proofs]
    assert fewest <= sum(found) <= most


def test_a_short_budget_goes_to_the_promising_trial_first():
    sample = sample_of(classifier(lambda text: opinion(text) + noise(text) / 9), reviews(600))
    trials = [insertion(sample, word, Event()) for word in ("yak", "gnu", "good good")]
    assert sample.neutral.counts
    sample.predictor.budget = sample.predictor.spent + 450 * sample.cost()
    seen = [[outcome.evidence] for [outcome] in prove(sample, [[one] for one in trials])]
    assert statuses(seen)[2] == "found"
    assert seen[2][0].texts == max(one.texts for [one] in seen) < 160


@pytest.mark.parametrize(("label", "rate"), [(1, 1), (2, 0)])
def test_a_push_counts_only_for_a_class_that_is_in_the_running(label, rate):
    def predict(texts):
        return softmax([[9, 5, 0] + 2 * ("she" in t) * np.eye(3)[label] for t in texts], axis=1)

    sample = sample_of(predict, reviews(40), names=("a", "b", "c"))
    assert run(sample, insertion(sample, "she", Event(label, 1))).evidence.rate == rate
