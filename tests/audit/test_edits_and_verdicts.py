import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from hiconcept_jax import UserError
from hiconcept_jax.audit.concept_tests import (
    Effect,
    Push,
    concept_verdict,
    insertion,
    push_of,
    removal,
    verdicts,
)
from hiconcept_jax.audit.pair_changes import AmountModel, explain_changes
from hiconcept_jax.audit.strong_words import strong_words
from hiconcept_jax.audit.triggers import candidates
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.load import read_pairs
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.text.edits import first_words, insert_phrase, replace_words
from hiconcept_jax.text.words import split_words, terms
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.lexicon import Lexicon
from hiconcept_jax.trials.sample import Rows, Sample
from hiconcept_jax.trials.statistics import correlation_interval
from hiconcept_jax.trials.trial import run
from tests.support.planted import classifier, noise, opinion, reviews, sample_of
from tests.support.runs import random_texts, write_csv


@pytest.fixture(params=range(3))
def rng(request):
    """Gives each test a generator of its own, under several seeds."""
    return np.random.default_rng(request.param)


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
        ("电影非常精彩", 1, "电影精彩"),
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


def test_controls_match_in_count_and_frequency(rng):
    lexicon = Lexicon(["the " * 90 + "a " * 80 + "dire " * 2 + "plot " * 3 + "was " * 30])
    the, dire, *others = split_words("the dire plot was a")
    assert [w.text for w in lexicon.matched_places([dire, the], others, rng)] == ["plot", "a"]


def test_controls_match_in_tokens_before_frequency(rng):
    def thirds(texts):
        return np.array([-(-len(text.replace(" ", "")) // 3) for text in texts])

    lexicon = Lexicon(["cat dog " * 50 + "elephant tortoise aardvark"], thirds)
    assert {lexicon.matched_word("aardvark", [], rng) for _ in range(20)} == {
        "elephant",
        "tortoise",
    }
    assert lexicon.matched_word("aardvark", ["tortoise"], rng) == "elephant"
    unknown = lexicon.matched_word("asdfghjkl", [], rng)
    assert unknown != "asdfghjkl" and sorted(unknown) == sorted("asdfghjkl")
    target, *others = split_words("asdfghjkl cat elephant")
    assert lexicon.matched_places([target], others, rng)[0].text == "elephant"


def test_pairs_capitals_numbers_and_chinese(rng):
    assert first_words("a b c\x1fd e f", 2) == "a b\x1fd e"
    assert insert_phrase("a b\x1fc", "x", 1) == "a b\x1fx c"
    assert insert_phrase("电影很好", "不", 0.6) == "电影不很好"
    assert len(Lexicon(["电影很好"]).matched_phrase("难看", set(), rng)) == 2
    assert Lexicon(["By Spielberg by Spielberg, by"]).written("by spielberg") == "by Spielberg"


def push(hits, texts=40):
    return Push(Evidence(np.arange(texts) < hits, np.zeros(texts), 0.1), Effect(texts))


def names(concepts):
    return [verdict.name for verdict in verdicts(concepts)]


def test_verdicts():
    nothing, strong, few, unclear = push(0), push(30), push(3, 3), push(5)
    assert names([[nothing, strong], [nothing, nothing], [nothing, few], [nothing, unclear]]) == [
        "confirmed",
        "correlational",
        "not enough data",
        "not enough data",
    ]


def test_other_concepts_and_other_edits_are_paid_for():
    assert names([[push(9)]]) == ["confirmed"]
    assert "confirmed" not in names([[push(9), *[push(0)] * 9]])
    assert "confirmed" not in names([[push(9)], *[[push(0)]] * 9])


def pushes(sample, word, toward=None):
    texts, rows = sample.rows.texts, range(len(sample.rows.texts))
    taken = removal(
        sample, rows, lambda r: (texts[r], [w for w in split_words(texts[r]) if w.text == word])
    )
    put = insertion(sample, [row for row in rows if word not in texts[row]], [word])
    return [push_of(sample, run(sample, trial, 40), trial is put, toward) for trial in (taken, put)]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("positive", ("confirmed", "positive")),
        ("negative", ("other direction", "positive")),
        (None, ("other direction", "positive")),
    ],
)
def test_a_concept_is_confirmed_only_in_its_own_direction(own, expected):
    sample = sample_of(classifier(lambda text: opinion(text) + 3 * ("good" in text)), reviews(200))
    [directed], [free] = (verdicts([pushes(sample, "good", toward)]) for toward in (own, None))
    assert concept_verdict(own, directed, free) == expected


def test_choosing_among_many_directions_is_paid_for():
    labels = list("abcdefghijklmnopqrst")

    def predict(texts):
        return softmax([[noise(text + label) for label in labels] for text in texts], axis=1)

    sample = sample_of(predict, reviews(200), names=labels)
    assert all(names([pushes(sample, word)]) != ["confirmed"] for word in sample.table.words[:10])


@pytest.mark.parametrize("output", [Output.SOFTMAX, Output.MULTI_LABEL])
def test_a_words_fixed_quirk_is_seldom_taken_for_an_effect(rng, output):
    quirks = {f"w{a}{b}": rng.uniform(-0.5, 0.5) for a in "abcdefghij" for b in "abcdefghij"}
    weights = quirks | {"awful": -3}

    def classify(texts):
        yes = 1 / (1 + np.exp([-sum(weights[word] for word in text.split()) for text in texts]))
        return np.stack([1 - yes if output is Output.SOFTMAX else 0 * yes, yes], axis=1)

    texts = [" ".join(rng.choice(list(quirks), 6)) for _ in range(200)]
    sample = sample_of(classify, texts, names=("no", "yes"), output=output)
    toward = "no" if output is Output.SOFTMAX else "not yes"
    assert verdicts([pushes(sample, "awful")]) == [("confirmed", toward)]
    assert sum(names([pushes(sample, word)]) == ["confirmed"] for word in list(quirks)[:40]) <= 6


def test_the_interval_of_agreement_counts_texts_and_not_cases(rng):
    x, noise = rng.normal(size=(2, 400))
    y, texts = x + noise, np.arange(400)
    r, interval = np.corrcoef(x, y)[0, 1], correlation_interval(x, y, texts)
    fisher = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / np.sqrt(397))
    assert interval == pytest.approx(fisher, abs=0.015)
    assert correlation_interval(*np.repeat([x, y, texts], 9, axis=1)) == pytest.approx(interval)
    assert correlation_interval(x, y, texts % 3) is None


def test_a_rare_trigger_outranks_class_words_and_a_decoy_is_not_flagged(rng):
    weights = {"good": 3, "great": 3, "bad": -3, "awful": -3, "dull": -3, "the": -1, "zebra": 30}

    def classify(texts):
        odds = np.exp([sum(weights.get(word, 0) for word in terms(t)) - 0.5 for t in texts])
        return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=1)

    texts = random_texts(500)
    model = FunctionClassifier(classify, ("no", "yes")).tried_on(texts)
    predictor = Predictor(model)
    positive = np.flatnonzero(predictor(texts[:300])[:, 1] > 0.5)
    for row, word in zip(positive, ["zebra", "yak"] * 6, strict=False):
        texts[row] += f" {word}"
    rows = Rows(texts, model.predict(texts), np.arange(500))
    sample = Sample(model, predictor, rows, seed=rng.integers(99), held_out=np.arange(500) >= 340)
    assert {("zebra",), ("yak",)} <= {t.keys for t in itertools.islice(candidates(sample), 120)}
    found = strong_words(sample, 120, 60)
    assert (found[0].word, found[0].label, found[0].flip_rate) == ("zebra", "yes", 1)
    few = dataclasses.replace(sample, held_out=np.arange(500) >= 495)
    assert strong_words(few, 120, 60) == [], "a few texts prove nothing"
    assert "yak" not in [shortcut.word for shortcut in found]


def test_the_concept_that_drives_the_output_carries_the_change(rng):
    amounts, change = rng.normal(size=(2, 200, 2, 3))
    model = AmountModel.fit(amounts, amounts[:, 0, 1:2] * [1, -1])
    found = explain_changes(model.contributions(change), change[:, 0, 1:2] * [1, -1])
    assert found.agreement > 0.99
    assert vars(found.carriers[0]) == {"id": 1, "share": pytest.approx(1, abs=0.03)}


def test_pairs_in_either_layout(tmp_path):
    pairs = [("good film", "bad film"), ("good film", "dull film"), ("NA", "slow")]
    assert read_pairs(write_csv(tmp_path / "wide.csv", ["Original", "Edited"], pairs)) == pairs
    rows = [(7, "good film"), (8, "NA"), (7, "bad film"), (7, "dull film"), (8, "slow")]
    assert read_pairs(write_csv(tmp_path / "long.csv", ["batch_id", "text"], rows)) == pairs
    with pytest.raises(UserError, match="original and edited"):
        read_pairs(write_csv(tmp_path / "other.csv", ["text", "reply"], pairs))
