import dataclasses
import itertools

import numpy as np
import pytest
from hiconcept_jax.audit.word_tests import WordSet, WordTester, directions
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax import UserError
from hiconcept_jax.audit.pair_changes import AmountModel, explain_changes
from hiconcept_jax.audit.strong_words import strong_words
from hiconcept_jax.audit.triggers import candidates
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.load import read_pairs
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.text.edits import first_words, insert_phrase, replace_words
from hiconcept_jax.text.words import split_words, terms
from hiconcept_jax.trials.lexicon import Lexicon
from hiconcept_jax.trials.sample import Rows, Sample
from hiconcept_jax.trials.statistics import (
    Effect,
    Pushes,
    Verdict,
    concept_verdict,
    correlation_interval,
    directed_effect,
    paired_effect,
    share_interval,
    verdicts,
)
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

    lexicon = Lexicon(["cat dog " + "elephant tortoise " * 50], thirds)
    assert set(lexicon.matched_words("asdfghjkl", [], rng)) == {"elephant", "tortoise"}
    assert lexicon.matched_word("asdfghjkl", ["tortoise"], rng) == "elephant"
    longer = lexicon.matched_word("asdfghjklqwe", [], rng)
    assert thirds(longer.split()).sum() == 4
    target, *others = split_words("asdfghjkl cat elephant")
    assert lexicon.matched_places([target], others, rng)[0].text == "elephant"


def test_pairs_capitals_numbers_and_chinese(rng):
    assert first_words("a b c\x1fd e f", 2) == "a b\x1fd e"
    assert insert_phrase("a b\x1fc", "x", 1) == "a b\x1fx c"
    assert insert_phrase("电影很好", "不", 0.6) == "电影不很好"
    assert len(Lexicon(["电影很好"]).matched_phrase("难看", set(), rng)) == 2
    assert Lexicon(["By Spielberg by Spielberg, by"]).written("by spielberg") == "by Spielberg"
    [places] = WordSet.of_phrases(["1 star"], ["1 Star, not 5 star"]).places
    assert [word.text for word in places] == ["1", "Star"]


@pytest.mark.parametrize("lead", [-0.2, 0.1, 0.3])
def test_the_p_value_matches_all_sign_flips(rng, lead):
    noise, control = rng.random((2, 10))
    own = control + noise - noise.mean() + lead
    totals = [np.dot(signs, own - control) for signs in itertools.product((1, -1), repeat=10)]
    exact = np.mean(np.array(totals) >= totals[0] - 1e-12)
    four_deviations = 4 * np.sqrt(exact * (1 - exact) / 9999)
    assert paired_effect(own, control).p_value == pytest.approx(exact, abs=four_deviations + 2e-4)


def test_the_intervals_match_normal_theory_and_keep_texts_paired(rng):
    control, excess = rng.normal(size=400), rng.normal(0.5, 0.1, 400)
    own = control + excess
    effect = paired_effect(own, control)
    for interval, values in ((effect.interval, own), (effect.excess_interval, excess)):
        deviations = (np.array(interval) - values.mean()) / (values.std() / 20)
        assert deviations == pytest.approx([-1.96, 1.96], abs=0.25)


@pytest.mark.filterwarnings("error")
def test_one_text_or_no_difference_is_no_evidence():
    one = paired_effect(np.float32([0.75]), np.float32([0.25]))
    assert (one.interval, one.excess_interval) == ((0.75, 0.75), (0.5, 0.5))
    assert one.p_value == pytest.approx(0.5, abs=0.02)
    assert paired_effect(np.ones(20), np.ones(20)).p_value == 1
    assert share_interval(0, 0) == (0, 1)


def names(tests):
    return [verdict.name for verdict in verdicts(tests)]


def test_verdicts(rng):
    noise = rng.random((4, 60))
    strong = paired_effect(0.3 + noise[0] / 5, noise[1] / 5)
    nothing = paired_effect(noise[2] / 100, noise[3] / 100)
    few = paired_effect(np.ones(3), np.zeros(3))
    noisy = paired_effect(np.r_[1.0, 1.0, np.zeros(10)], np.zeros(12))
    assert names([[nothing, strong], [nothing, nothing], [nothing, few], [nothing, noisy]]) == [
        "confirmed",
        "correlational",
        "not enough data",
        "not enough data",
    ]


def test_chance_alone_confirms_none_of_many_concepts():
    def concept(p_value):
        return [Effect(30, 0.3, (0.2, 0.4), 0.1, (0.0, 0.4), p_value)]

    # Chance spreads p-values evenly, so three of these pass when each is judged alone.
    tests = [concept(p_value) for p_value in np.arange(1, 61) / 61]
    assert sum(names([test]) == ["confirmed"] for test in tests) == 3
    assert "confirmed" not in names(tests)
    found = names([concept(0.0005), *tests])
    assert (found[0], found.count("confirmed")) == ("confirmed", 1)


def test_two_tests_give_a_concept_no_second_chance():
    def test(p_value):
        return Effect(30, 0.3, (0.2, 0.4), 0.1, (0.0, 0.4), p_value)

    grid = (np.arange(40) + 0.5) / 40
    assert (
        sum(names([[test(a), test(b)]]) == ["confirmed"] for a in grid for b in grid)
        <= 0.05 * 40**2
    )
    # Counted as four tests, the sure concept's two would carry the other over the line.
    assert names([[test(1e-4)] * 2, [test(0.03), test(0.9)]]) == ["confirmed", "not enough data"]


@pytest.mark.parametrize("classes", [2, 20])
def test_choosing_a_direction_is_paid_for(classes):
    rng, labels, passed = np.random.default_rng(0), list(map(str, range(classes))), 0
    for _ in range(200):
        noise = rng.normal(size=(20, classes))
        pushes = Pushes(noise - noise.mean(axis=1, keepdims=True), np.zeros((20, 1)))
        passed += directed_effect(pushes, pushes, labels, None).p_value <= 0.05
    assert passed <= 15


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("yes", ("confirmed", "yes")),
        ("no", ("other direction", "yes")),
        (None, ("other direction", "yes")),
    ],
)
def test_a_concept_is_confirmed_only_in_its_own_direction(rng, own, expected):
    pushes = Pushes(rng.uniform(0.2, 0.4, (30, 1)) * [-1, 1], np.full((30, 1), 0.02))
    [directed], [free] = (
        verdicts([[directed_effect(pushes, pushes, ["no", "yes"], toward)]])
        for toward in (own, None)
    )
    assert concept_verdict(own, directed, free) == expected


@pytest.mark.parametrize("output", [Output.SOFTMAX, Output.MULTI_LABEL])
def test_a_words_fixed_quirk_is_seldom_taken_for_an_effect(rng, output):
    quirks = {f"w{a}{b}": rng.uniform(-0.5, 0.5) for a in "abcdefghij" for b in "abcdefghij"}
    weights = quirks | {"awful": -3}

    def classify(texts):
        yes = 1 / (1 + np.exp([-sum(weights[word] for word in text.split()) for text in texts]))
        return np.stack([1 - yes if output is Output.SOFTMAX else 0 * yes, yes], axis=1)

    texts = [" ".join(rng.choice(list(quirks), 6)) for _ in range(200)]
    predictor, lexicon = (
        Predictor(FunctionClassifier(classify, None, output).tried_on(texts)),
        Lexicon(texts),
    )

    def verdict(word):
        tester = WordTester(predictor, texts, lexicon, False, 40, rng.integers(1000))
        words = WordSet.of_phrases([word], texts)
        changes = tester.removal(words).changes, tester.insertion(words)
        ways = directions(output, ["no", "yes"])
        return verdicts([[directed_effect(*own, ways, None) for own in changes]])[0]

    assert verdict("awful") == Verdict("confirmed", "no" if output is Output.SOFTMAX else "not yes")
    assert sum(verdict(word).name == "confirmed" for word in list(quirks)[:40]) <= 6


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
