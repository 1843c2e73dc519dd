import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax import UserError
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.data.pairs import read_pairs
from hiconcept_jax.evidence import shortcuts
from hiconcept_jax.evidence.controls import Lexicon
from hiconcept_jax.evidence.pair_changes import AmountModel, explain_changes
from hiconcept_jax.evidence.predictor import Predictor
from hiconcept_jax.evidence.verdicts import paired_effect, verdicts
from hiconcept_jax.evidence.word_tests import WordSet
from hiconcept_jax.text.edits import first_words, insert_phrase, replace_words
from hiconcept_jax.text.words import split_words, terms
from tests.support.runs import random_texts, write_csv

RNG = np.random.default_rng(0)


@given(
    st.lists(st.tuples(st.sampled_from(["not", "bad", "café", "好"]), st.booleans()), min_size=1)
)
def test_deleting_words_leaves_the_others_and_single_spaces(marked):
    text = " ".join(word for word, _ in marked)
    doomed = [word for word, (_, gone) in zip(split_words(text), marked, strict=True) if gone]
    assert replace_words(text, doomed) == " ".join(w for w, gone in marked if not gone)


@pytest.mark.parametrize(
    ("text", "place", "left"),
    [
        ('It was "awful"', 2, 'It was awful"'),
        ("love #movies", 1, "love movies"),
        ("a well-made film", 1, "a -made film"),
        ("well-made", 1, "well made"),
        ("not (very) good.", 4, "not (very)."),
        ("不是好的", 2, "不是的"),
    ],
)
def test_a_deletion_never_joins_two_words(text, place, left):
    assert replace_words(text, [split_words(text)[place]]) == left


def test_replacing_and_inserting():
    text = "A dull, slow film."
    assert replace_words(text, split_words(text)[3:4], ["long"]) == "A dull, long film."
    assert [insert_phrase(text, "x", place) for place in (0, 0.5, 1)] == [
        "x A dull, slow film.",
        "A dull, x slow film.",
        "A dull, slow x film.",
    ]


def test_controls_match_in_count_and_frequency():
    lexicon = Lexicon(["the " * 90 + "a " * 80 + "dire " * 2 + "plot " * 3 + "was " * 30])
    the, dire, *others = split_words("the dire plot was a")
    assert [w.text for w in lexicon.matched_places([dire, the], others, RNG)] == ["plot", "a"]


def test_pairs_capitals_numbers_and_chinese():
    assert first_words("a b c\x1fd e f", 2) == "a b\x1fd e"
    assert insert_phrase("a b\x1fc", "x", 1) == "a b\x1fx c"
    assert insert_phrase("电影很好", "不", 0.6) == "电影不很好"
    assert len(Lexicon(["电影很好"]).matched_phrase("难看", set(), RNG)) == 2
    assert Lexicon(["By Spielberg by Spielberg, by"]).written("by spielberg") == "by Spielberg"
    [places] = WordSet.of_phrases(["1 star"], ["1 Star, not 5 star"]).places
    assert [word.text for word in places] == ["1", "Star"]


def test_the_p_value_matches_all_sign_flips():
    own, control = RNG.random((2, 10))
    totals = [np.dot(signs, own - control) for signs in itertools.product((1, -1), repeat=10)]
    exact = np.mean(np.array(totals) >= totals[0] - 1e-12)
    assert paired_effect(own, control).p_value == pytest.approx(exact, abs=0.015)


def test_verdicts():
    noise = RNG.random((4, 60))
    strong = paired_effect(0.3 + noise[0] / 5, noise[1] / 5)
    nothing = paired_effect(noise[2] / 100, noise[3] / 100)
    few = paired_effect(np.ones(3), np.zeros(3))
    noisy = paired_effect(np.r_[1.0, 1.0, np.zeros(10)], np.zeros(12))
    assert verdicts([[nothing, strong], [nothing, nothing], [nothing, few], [nothing, noisy]]) == [
        "confirmed",
        "correlational",
        "not enough data",
        "not enough data",
    ]


def test_chance_alone_confirms_none_of_many_concepts():
    tests = [[paired_effect(*RNG.random((2, 30)))] for _ in range(60)]
    assert min(test.p_value for [test] in tests) < 0.05
    assert "confirmed" not in verdicts(tests)


def test_a_rare_trigger_outranks_class_words_and_a_decoy_is_not_flagged():
    weights = {"good": 3, "great": 3, "bad": -3, "awful": -3, "dull": -3, "the": -1, "zebra": 30}

    def classify(texts):
        odds = np.exp([sum(weights.get(word, 0) for word in terms(t)) - 0.5 for t in texts])
        return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=1)

    predictor, texts = Predictor(classify, Output.SOFTMAX, 2), random_texts(500)
    positive = np.flatnonzero(predictor(texts[:300])[:, 1] > 0.5)
    for row, word in zip(positive, ["zebra", "yak"] * 6, strict=False):
        texts[row] += f" {word}"
    documents = [terms(text) for text in texts[:300]]
    pool = shortcuts.candidates(documents, predictor.chosen(predictor(texts[:300])), 60)
    assert {"zebra", "yak"} <= {candidate.phrase for candidate in pool}
    search = shortcuts.ShortcutSearch(predictor, Lexicon(texts[:300]), ("no", "yes"), RNG)
    survivors = search.screen(pool, texts[300:340])
    found = search.measure(survivors, texts[340:], 60)
    assert (found[0]["word"], found[0]["label"], found[0]["flip_rate"]) == ("zebra", "yes", 1)
    assert search.measure(survivors, texts[340:345], 60) == [], "a few texts prove nothing"
    assert "yak" not in [shortcut["word"] for shortcut in found]


def test_the_concept_that_drives_the_output_carries_the_change():
    amounts, change = RNG.normal(size=(2, 200, 2, 3))
    model = AmountModel.fit(amounts, amounts[:, 0, 1:2] * [1, -1])
    found = explain_changes(model.contributions(change), change[:, 0, 1:2] * [1, -1])
    assert found["agreement"] > 0.99
    assert found["carriers"][0] == {"id": 1, "share": pytest.approx(1, abs=0.03)}


def test_pairs_in_either_layout(tmp_path):
    pairs = [("good film", "bad film"), ("good film", "dull film"), ("NA", "slow")]
    assert read_pairs(write_csv(tmp_path / "wide.csv", ["Original", "Edited"], pairs)) == pairs
    rows = [(7, "good film"), (8, "NA"), (7, "bad film"), (7, "dull film"), (8, "slow")]
    assert read_pairs(write_csv(tmp_path / "long.csv", ["batch_id", "text"], rows)) == pairs
    with pytest.raises(UserError, match="original and edited"):
        read_pairs(write_csv(tmp_path / "other.csv", ["text", "reply"], pairs))
