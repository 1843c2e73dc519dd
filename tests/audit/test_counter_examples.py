"""What a repair is taught, and its verdict, from functions whose every weight is known."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import norm

import hiconcept_jax as hc
from hiconcept_jax.app.checking import Named, check_examples
from hiconcept_jax.app.repairing import _half
from hiconcept_jax.audit.counter_examples import lessons_for
from hiconcept_jax.audit.repair_record import judged
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.edit_tests import EditTest
from tests.support.planted import (
    CLASSES,
    classifier,
    noise,
    opinion,
    plant,
    reviews,
    sample_of,
    words_of,
)


def lessons(word, log_odds, test, lists=()):
    texts = reviews(40)
    plant(texts, word, range(10))
    return lessons_for(sample_of(classifier(log_odds), texts), [test], lists)


def odds(lesson):
    return Output.SOFTMAX.log_odds(lesson.probabilities)[1]


def test_both_genders_are_taught_the_middle_and_never_held_apart():
    def biased(text):
        return opinion(text) + 2 * ("she" in words_of(text))

    taught = lessons("he", biased, EditTest(prepare=(Edit("male"),), edit=Edit("female")))
    gendered = [one for one in taught if {"he", "she"} & set(words_of(one.text))]
    assert gendered == [one for one in taught if one.test] != []
    for one in taught:
        assert odds(one) == pytest.approx(opinion(one.text) + bool(one.test), abs=1e-3)


def test_a_swap_is_taught_with_the_rest_of_its_list():
    pets = WordList("pets", ("cat", "dog", "eel", "owl"))
    taught = lessons("cat", opinion, hc.edits.swap("cat", "dog"), [pets])
    assert {word for one in taught if one.test for word in words_of(one.text)} >= {*pets.words}


def test_an_expected_move_is_taught_as_one():
    taught = lessons("cat", opinion, hc.edits.swap("cat", "dog", toward="negative"))
    moves = {("dog" in one.text, round(odds(one) - opinion(one.text), 2)) for one in taught}
    assert moves == {(True, -2), (False, 0)}


def faulty(text):
    return opinion(text) + 9 * ("salary" in text)


def verdict(new, rows=1000, labelled=1000, holders=(), old=faulty, truth=opinion):
    """Judges the change from `old` to `new`. The rows in `holders` hold the word."""
    texts, places = reviews(rows), np.arange(rows)
    plant(texts, "salary", holders)
    gold = np.where(places < labelled, [truth(text) > 0 for text in texts], -1)[:, None]
    examples = Examples(texts, places, places * 0, gold if labelled else None, "", CLASSES)
    models = (
        Named(FunctionClassifier(classifier(f), CLASSES, None).tried_on(texts), "")
        for f in (new, old)
    )
    tests = [dataclasses.replace(hc.edits.insert("salary"), not_toward="positive")]
    proof, *samples = check_examples(*models, tests, examples, 0)
    repaired, said = judged(proof, tests, *samples)
    assert repaired == said[0].startswith("Repaired")
    return said[0].split(":")[0], " ".join(said[1:])


def damaged(share, only=0):
    """Returns a model without the fault, which turns a share of the texts, or of one class."""

    def log_odds(text):
        own = opinion(text)
        turned = noise(text.replace("salary ", "")) < norm.ppf(share) and own * only >= 0
        return -own if turned else own

    return log_odds


@pytest.mark.parametrize("labelled", [0, 7, 1000])
def test_a_harmless_repair_is_proven_with_or_without_labels(labelled):
    assert verdict(opinion, labelled=labelled)[0] == "Repaired"


@pytest.mark.parametrize("labelled", [0, 7, 1000])
def test_a_loss_of_four_points_is_never_approved(labelled):
    outcome, reason = verdict(damaged(0.04), labelled=labelled)
    assert outcome != "Repaired" and reason.startswith("Accuracy changes by -")


def test_few_rows_prove_nothing():
    assert verdict(opinion, rows=60)[0] == "Not proven"


def test_a_remaining_fault_is_rejected():
    outcome, reason = verdict(lambda text: opinion(text) + 2 * ("salary" in text))
    assert outcome == "Rejected" and "remains" in reason


def test_one_class_may_not_pay_for_another():
    def old(text):
        return 9 if "salary" in text else damaged(0.12, only=-1)(text)

    outcome, reason = verdict(damaged(0.1, only=1), old=old)
    assert outcome == "Rejected" and "The class positive loses" in reason


def test_a_word_that_a_few_real_rows_need_is_not_trained_away():
    needing = [row for row, text in enumerate(reviews(1000)) if opinion(text) < 0][:4]
    outcome, reason = verdict(opinion, holders=needing, truth=faulty)
    assert outcome == "Rejected" and "4 of the 4 that hold them went wrong" in reason


def test_a_fault_that_moves_to_another_class_is_rejected():
    texts, names = reviews(600), ("a", "b", "c")
    models = (
        Named(
            FunctionClassifier(
                lambda ts, c=c: 0.1 + 0.7 * np.eye(3)[[c * ("salary" in t) for t in ts]],
                names,
                None,
            ).tried_on(texts),
            "",
        )
        for c in (2, 1)
    )
    tests, rows = [dataclasses.replace(hc.edits.insert("salary"), not_toward="b")], np.arange(600)
    proof, *samples = check_examples(
        *models, tests, Examples(texts, rows, rows * 0, None, "", names), 0
    )
    repaired, said = judged(proof, tests, *samples)
    assert proof.passed and not repaired and "has moved" in said[1]


@pytest.mark.parametrize(("turned", "outcome"), [(0, "Repaired"), (0.35, "Rejected")])
def test_unlabelled_rows_with_the_word_may_not_lose_what_their_other_words_say(turned, outcome):
    holders = [row for row, text in enumerate(reviews(1000)) if opinion(text) > 0][:120]
    texts = reviews(1000)
    plant(texts, "salary", holders)
    hurt = {texts[row] for row in holders[: int(120 * turned)]}
    found = verdict(lambda t: -9 if t in hurt else opinion(t), labelled=0, holders=holders)
    assert found[0] == outcome


def test_pairs_that_share_a_text_are_not_both_taught_and_proven():
    there = [(f"he {text}", f"she {text}") for text in reviews(20)]
    test = hc.edits.pairs([pair[::way] for pair in there for way in (1, -1)])
    taught, proven = ({*np.ravel([*_half(test, side).own_edits.values()])} for side in (0, 1))
    assert len(taught) == len(proven) == 20 and taught.isdisjoint(proven)
