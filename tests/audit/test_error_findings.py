"""Confusions, weak slices and label errors: the findings that need gold labels."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from hiconcept_jax.audit.claims import judge
from hiconcept_jax.audit.confusions import propose_confusions
from hiconcept_jax.audit.label_errors import propose_label_errors, with_other_causes
from hiconcept_jax.audit.slices import propose_slices
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.trials.sample import Group
from tests.support.planted import classifier, opinion, plant, reviews, sample_of

COUNT = 1000
TOPICS = ("card", "loan", "fee", "app", "cash")


def slices(sample):
    return judge(sample, [propose_slices(sample)])[0]


def label_errors(sample):
    return judge(sample, [propose_label_errors(sample, sample.rows)])[0]


def confusions(sample):
    return judge(sample, [propose_confusions(sample)])[0]


def with_errors(texts, wrong, **known):
    """Returns a sample in which the model differs from the gold label in just those rows."""
    predict = classifier(opinion)
    return sample_of(predict, texts, predict(texts).argmax(axis=1) ^ wrong, **known)


@pytest.mark.parametrize("topic", ["column", "number", "length", "word", "truncation"])
def test_a_weak_slice_is_found_and_measured_on_the_proving_rows(topic):
    texts, rng = reviews(COUNT), np.random.default_rng(0)
    shop, age = rng.choice(["web", "app", "mail", "phone"], COUNT), rng.permutation(COUNT)
    inside = {"column": shop == "mail", "number": age >= 749}.get(topic, rng.random(COUNT) < 0.25)
    for row in np.flatnonzero(inside):
        texts[row] += {"length": " the" * 9, "word": " zebra"}.get(topic, "")
    wrong = rng.random(COUNT) < np.where(inside, 0.5, 0.05)
    columns = {"shop": shop.tolist(), "age": list(map(str, age))}
    sample = with_errors(texts, wrong, columns=columns, truncated=inside & (topic == "truncation"))
    [found] = slices(sample)
    assert found.topic == {"number": "column"}.get(topic, topic)
    assert {"column": "shop is “mail”", "number": "age is at least"}.get(topic, "") in found.title
    assert found.words == ["zebra"] * (topic == "word")
    if topic == "length":
        bound = int(found.title.split("at least ")[1].split()[0])
        inside = np.array([len(text.split()) >= bound for text in texts])
    if topic == "number":
        inside = age >= int(found.title.split("at least ")[1].split(",")[0])
    assert found.rows == np.flatnonzero(inside & wrong).tolist()
    own, others = (
        wrong[sample.one_per_family(sample.half(True, inside))],
        wrong[~inside & sample.in_proof],
    )
    assert found.rate == own.mean() and f"and {others.mean():.0%} of the rest" in found.title
    assert others.mean() <= found.control_rate < wrong.mean() + 0.03
    wilson = binomtest(own.sum(), len(own)).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(wilson)


@pytest.mark.parametrize(
    ("write", "subject"),
    [(lambda n: f"{n / 10:.1f}".replace(".", ","), "at least 124.9"), ("{:,}".format, None)],
)
def test_a_comma_is_taken_for_a_decimal_point_only_where_that_is_clear(write, subject):
    prices = np.arange(500, 500 + COUNT)
    sample = with_errors(reviews(COUNT), prices >= 1249, columns={"price": [*map(write, prices)]})
    titles = [found.title for found in slices(sample) if found.topic == "column"]
    assert [subject in title for title in titles] == [True] if subject else not titles


@pytest.mark.parametrize("rare", [0, 5])
@pytest.mark.parametrize("paired", [False, True])
def test_a_concepts_slice_counts_errors_by_word_and_quotes_the_commonest(rare, paired):
    rng, animals = np.random.default_rng(0), ["yak", "gnu", "zebra"]
    others = ["elk", "emu", "eel", "owl", "ox"][:rare]
    added = rng.choice(["", *animals], COUNT, p=[0.75, 0.07, 0.05, 0.13])
    wrong = rng.random(COUNT) < np.where(added == "", 0.05, 0.5)
    added[:rare], wrong[:rare] = others, True
    joint, place = (PAIR_SEPARATOR, " in the reply") if paired else ("", "")
    texts = [f"{text} {joint}{word}" for text, word in zip(reviews(COUNT), added, strict=True)]
    concepts = [Group("yak, gnu", [joint + word for word in ("absent", *animals, *others)])]
    fields = ("text", "reply") if paired else ("",)
    [found] = slices(with_errors(texts, wrong, concepts=concepts, fields=fields))
    expected = ", ".join(
        f"{wrong[added == word].sum()} of {(added == word).sum()} with “{word}”{place}"
        for word in ["zebra", "yak", "gnu", *others[:2]]
    )
    assert found.details[1].endswith(f": {expected}.")
    assert {example.text.split()[-1] for example in found.examples} == {"zebra"}


def test_errors_at_random_seldom_give_a_slice():
    texts, alarms = reviews(600), 0
    for rng in map(np.random.default_rng, range(20)):
        columns = {"shop": rng.integers(8, size=600).tolist(), "age": rng.random(600).tolist()}
        sample = with_errors(texts, rng.random(600) < 0.15, columns=columns)
        alarms += bool(slices(sample))
    assert alarms <= 2


def test_a_hard_class_is_no_slice():
    texts, predict = reviews(COUNT), classifier(opinion)
    gold = predict(texts).argmax(axis=1) | (np.random.default_rng(0).random(COUNT) < 0.4)
    sample = sample_of(predict, texts, gold, columns={"stars": gold.tolist()})
    assert "column" not in [found.topic for found in slices(sample)]


@pytest.mark.parametrize("known", [1, 12])
def test_a_few_labels_test_no_slice_and_say_so(known):
    gold = np.where(np.arange(200) < known, 1, -1)
    sample = sample_of(classifier(opinion), reviews(200), gold)
    found, [check] = judge(sample, [propose_slices(sample)])
    assert not found and check.status == "not_tested"


def test_flipped_labels_are_listed_ahead_of_the_models_own_errors():
    texts, rng, predict = (
        reviews(COUNT),
        np.random.default_rng(0),
        classifier(lambda t: 3 * opinion(t)),
    )
    flipped = rng.random(COUNT) < 0.1
    gold = (rng.random(COUNT) < predict(texts)[:, 1]) ^ flipped
    sample = sample_of(predict, texts, gold)
    [found] = label_errors(sample)
    hits = flipped[found.rows].sum()
    assert hits >= 0.7 * flipped.sum() and hits >= 0.7 * len(found.rows)
    assert found.rate == len(found.rows) / COUNT
    assert all(example.label != example.predicted for example in found.examples)


def test_a_calibrated_models_errors_are_seldom_called_label_errors():
    texts, predict, alarms = reviews(COUNT), classifier(opinion), 0
    chances = predict(texts)[:, 1]
    for rng in map(np.random.default_rng, range(20)):
        sample = sample_of(predict, texts, rng.random(COUNT) < chances)
        alarms += bool(label_errors(sample))
    assert alarms <= 3


def test_a_model_that_only_guesses_doubts_no_label():
    sample = with_errors(reviews(COUNT), np.arange(COUNT) % 2 == 0)
    found, [check] = judge(sample, [propose_label_errors(sample, sample.rows)])
    assert not found and "chance" in check.outcome


@pytest.mark.parametrize("scattered", [False, True])
def test_doubted_labels_that_gather_in_a_slice_point_to_it(scattered):
    texts, rows = reviews(COUNT, opinions=(3,)), np.arange(COUNT)
    plant(texts, "sarcasm", range(100))
    predict, wrong = classifier(lambda t: 4 * opinion(t)), (rows < 60) | scattered & (rows % 7 == 0)
    sample = sample_of(predict, texts, predict(texts).argmax(axis=1) ^ wrong)
    [listed] = label_errors(sample)
    [weak] = slices(sample)
    assert ("slice-1" in with_other_causes(listed, [listed, weak]).details[-1]) != scattered
    assert with_other_causes(weak, [listed, weak]) == weak


def by_topic(texts):
    """Without a topic's word, it says "card"."""
    counts = np.array([[text.split().count(topic) for topic in TOPICS] for text in texts])
    return softmax(5.0 * counts + [1, 0, 0, 0, 0], axis=1)


def confused(budget=np.inf):
    """Every third text about a loan does not name it."""
    texts, gold = reviews(600), np.arange(600) % 5
    silent = (gold == 1) & (np.arange(600) % 3 == 0)
    for row in np.flatnonzero(~silent):
        plant(texts, TOPICS[gold[row]], [row])
    return sample_of(by_topic, texts, gold, TOPICS, budget=budget), np.flatnonzero(silent).tolist()


def test_a_confusion_names_its_words_and_the_rows_that_hold_none():
    sample, silent = confused()
    [found] = confusions(sample)
    assert (found.labels, found.rows) == (["card", "loan"], silent)
    proving = [row for row in sample.half(True) if row % 5 < 2]
    assert found.rate == pytest.approx(np.isin(proving, silent).mean(), abs=0.01)
    assert (found.words, found.rows_without_words) == (["card", "loan"], silent)
    edits = [example for example in found.examples if example.edited]
    assert {example.predicted_edited for example in edits} == {"card", "loan"}
    for example in edits:
        again = by_topic([example.text, example.edited]).argmax(axis=1)
        assert [TOPICS[i] for i in again] == [example.predicted, example.predicted_edited]


def test_a_confusion_is_reported_even_if_no_edit_can_be_afforded():
    sample, silent = confused(budget=10)
    [found] = confusions(sample)
    assert (found.rows, found.words, sample.predictor.spent) == (silent, [], 0)
    assert "audit.budget" in found.details[-1]


def test_evenly_spread_errors_are_seldom_a_confusion():
    texts, alarms = [f"{text} {TOPICS[i % 5]}" for i, text in enumerate(reviews(600))], 0
    for rng in map(np.random.default_rng, range(20)):
        gold = np.where(rng.random(600) < 0.2, rng.integers(5, size=600), np.arange(600) % 5)
        alarms += bool(confusions(sample_of(by_topic, texts, gold, TOPICS)))
    assert alarms <= 2
