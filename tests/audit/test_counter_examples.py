"""What a repair is taught, from a function whose every weight is known."""

import numpy as np
import pytest

from hiconcept_jax.app.checking import sample_of
from hiconcept_jax.audit.counter_examples import lessons_for
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.rewrites import Edit
from tests.support.planted import CLASSES, classifier, opinion, plant, reviews, words_of


def lessons(word, log_odds, topic, *edits, lists=()):
    texts, rows = reviews(40), np.arange(40)
    plant(texts, word, range(10))
    model = FunctionClassifier(classifier(log_odds), CLASSES, None)
    sample, _ = sample_of(model, Examples(texts, rows, rows * 0, None, "", CLASSES), 0)
    common = ("", [], "", 1.0, (0, 1), "", 1, 1.0, [])
    found = Finding("sensitivity", topic, *common, prepare=edits[:-1], edit=edits[-1], id="s-1")
    return lessons_for(sample, [found], lists)


def test_both_genders_are_taught_the_middle_and_never_held_apart():
    def biased(text):
        return opinion(text) + 2 * ("she" in words_of(text))

    taught = lessons("he", biased, "gendered words", Edit("male"), Edit("female"))
    gendered = [one for one in taught if {"he", "she"} & set(words_of(one.text))]
    assert gendered == [one for one in taught if one.finding] != []
    for one in taught:
        expected = opinion(one.text) + bool(one.finding)
        assert Output.SOFTMAX.log_odds(one.probabilities)[1] == pytest.approx(expected, abs=1e-3)


def test_a_swap_is_taught_with_the_rest_of_its_list():
    pets = WordList("pets", ("cat", "dog", "eel", "owl"))
    edits = Edit("swap", pets.words, "cat"), Edit("swap", ("cat",), "dog")
    taught = lessons("cat", opinion, "pets", *edits, lists=[pets])
    assert {word for one in taught if one.finding for word in words_of(one.text)} >= {*pets.words}
