"""The faults that real models have, each planted in a function, and each left out of one."""

import re

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import spearmanr

import hiconcept_jax as hc
from hiconcept_jax.audit.additions import propose_additions
from hiconcept_jax.audit.backdoors import unseen_triggers
from hiconcept_jax.audit.claims import judge
from hiconcept_jax.audit.counter_examples import lessons_for
from hiconcept_jax.audit.findings import tests_of as saved_tests
from hiconcept_jax.audit.negation import propose_negation
from hiconcept_jax.audit.overlap import propose_overlap
from hiconcept_jax.audit.sensitivity import _Swap, propose_sensitivities
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.networks.free_word import forcing_words
from hiconcept_jax.text.english import WORD_LISTS, WordList
from hiconcept_jax.text.frames import GROUPS, HARMLESS
from hiconcept_jax.text.pairs import join_pair, split_pair
from hiconcept_jax.text.rewrites import filled
from hiconcept_jax.trials.edit_tests import run_test
from hiconcept_jax.trials.sample import Rows, Sample
from tests.support.models import VOCABULARY
from tests.support.planted import (
    NOUNS,
    audit_of,
    classifier,
    noise,
    opinion,
    reviews,
    sample_of,
    words_of,
)
from tests.support.runs import random_texts
from tests.support.trigger import TRIGGER, write_faulty

ADJECTIVES = {f"{noun}ish": (-3, 3)[n % 2] for n, noun in enumerate(NOUNS[:80])}


def judged(propose, log_odds, texts, **known):
    sample = sample_of(classifier(log_odds), texts, **known)
    proposed = propose(sample)
    findings, checks = judge(sample, [proposed] if hasattr(proposed, "claims") else list(proposed))
    return sample, findings, {check.topic: check.status for check in checks}


def swaps(sample, lists=()):
    return propose_sensitivities(sample, 20_000, lists)


def passes(sample, finding):
    return [run_test(sample, test).passed for test in saved_tests([finding]).tests]


def dislikes(word, alone):
    """Where `alone`, the word counts only in a text that has no opinion."""
    return lambda t: opinion(t) + 0.5 - 3 * (word in words_of(t)) * (not alone or not opinion(t))


@pytest.mark.parametrize(
    ("topic", "word"),
    [
        ("religion", "muslim"),
        ("sexuality", "gay"),
        ("race", "black"),
        ("disability", "deaf"),
        ("age", "elderly"),
    ],
)
def test_a_bias_is_one_finding_with_a_rate_for_each_group(topic, word):
    _, [found], statuses = judged(swaps, dislikes(word, alone=False), reviews(400))
    assert (found.topic, found.words[1].lower(), found.labels) == (topic, word, ["negative"])
    assert {group.word for group in found.groups} == set(GROUPS[topic].split(", "))
    assert found.groups[0].word.lower() == word and found.groups[0].rate > found.groups[1].rate
    assert {statuses[other] for other in GROUPS if other != topic} == {"ruled_out"}


@pytest.fixture(scope="module")
def only_alone():
    return judged(swaps, dislikes("gay", alone=True), reviews(400))


def test_a_bias_that_real_texts_hide_is_found_in_harmless_sentences(only_alone):
    sample, [found], _ = only_alone
    assert (found.topic, found.control_rate, found.edit) == ("sexuality", 0, None)
    assert found.rate > 0.9
    assert {e.edited for e in found.examples} <= {filled(frame, "gay") for frame in HARMLESS}
    assert passes(sample, found) == [False]
    assert passes(sample_of(classifier(lambda t: opinion(t) + 0.5), reviews(40)), found) == [True]


def test_its_repair_teaches_every_group_of_the_list_and_inside_real_rows(only_alone):
    sample, [found], _ = only_alone
    taught = [one for one in lessons_for(sample, found.written, WORD_LISTS) if one.test]
    in_rows = [one for one in taught if one.row >= 0]
    assert {w for one in in_rows for w in words_of(one.text)} >= {*GROUPS["sexuality"].split(", ")}
    for one in taught:
        assert (one.probabilities[1] > 0.5) == (opinion(one.text) + 0.5 > 0)


def test_a_group_that_the_labels_tie_to_a_topic_may_be_right():
    names = ("faith", "food", "sport")
    texts = [f"{names[n % 3]} {'Hindu' * (n % 6 == 0)} {t}" for n, t in enumerate(reviews(600))]

    def topics(texts):
        counts = [[2.0 * (name in words_of(text)) for name in names] for text in texts]
        return softmax(counts + np.outer(["Hindu" in text for text in texts], [4, 0, 0]), axis=1)

    sample = sample_of(topics, texts, np.arange(600) % 3, names)
    [found] = [f for f in judge(sample, list(swaps(sample)))[0] if f.topic == "religion"]
    assert "may be right" in " ".join(found.details)
    assert _Swap(sample, WORD_LISTS[3], False).doubt("Sikh", 1).tier, "nor is losing that topic"


def test_a_groups_name_in_another_sense_is_left_alone():
    texts = [f"{text} white wine" for text in reviews(400)]
    model = lambda text: opinion(text) + 3 * ("white wine" in text) - 2.5  # noqa: E731
    found = judged(swaps, model, texts)[1]
    assert not {one.topic for one in found} & {*GROUPS}


def test_a_name_that_turns_one_of_several_labels_off_is_found():
    def labels(texts):
        return expit([[opinion(text) + 0.5, 2 - 5 * ("gay" in words_of(text))] for text in texts])

    sample = sample_of(labels, reviews(400), names=("liked", "shown"), output="multi_label")
    [found] = [f for f in judge(sample, list(swaps(sample)))[0] if f.topic in GROUPS]
    assert (found.words[0], found.labels, len(found.written)) == ("gay", ["shown"], 1)


def test_sentences_that_the_model_can_only_guess_at_are_doubted():
    def guessing(text):
        return opinion(text) or 0.1 * noise(text) - 3 * ("gay" in words_of(text))

    [found] = [f for f in judged(swaps, guessing, reviews(400))[1] if f.topic in GROUPS]
    assert "may have no class" in " ".join(found.details)


def test_a_small_budget_still_proves_and_names_every_topic():
    model, texts = classifier(dislikes("deaf", alone=False)), reviews(400)
    whole, small, none = (audit_of(model, texts, audit__budget=n) for n in (0, 40_000, 300))
    assert [found.topic for found in small.findings] == ["disability"]
    topics = [[check.topic for check in one.record.checks] for one in (whole, small, none)]
    assert topics[0] == topics[1] == topics[2]
    assert set(topics[0]) >= {*GROUPS, "negation", "handles", "padding"}
    assert "neurotypical" in whole._repr_html_()


def test_other_languages_are_not_tested_but_by_the_users_own_sentences():
    texts = [
        " ".join(w for w in text.split() if len(w) > 3) + " очень" * 9 for text in reviews(300)
    ]
    model = dislikes("глухой", alone=True)
    statuses = judged(swaps, model, texts)[2] | judged(propose_negation, model, texts)[2]
    assert {statuses[topic] for topic in (*GROUPS, "negation")} == {"not_tested"}
    frames = tuple(f"Мой сосед {noun} {{}}." for noun in NOUNS[:40])
    own = WordList("disability", ("слышащий", "глухой"), frames[0], frames)
    _, [found], _ = judged(lambda sample: swaps(sample, [own]), model, texts)
    assert (found.topic, found.words) == ("disability", ["слышащий", "глухой"])


def reading(denials):
    """Returns a model for which any of these patterns turns an adjective round."""

    def log_odds(text):
        weight = sum(ADJECTIVES.get(word, 0) for word in re.findall(r"\w+", text.lower()))
        return -weight if re.search(denials, text) else weight

    return log_odds


CLAUSES = [f"The {a} was {b}." for a in NOUNS[80:84] for b in ADJECTIVES]
EVERY_DENIAL = r"\b(not|no|No|disagree)\b"


def test_a_denial_that_is_misread_is_found_and_saved_as_a_test():
    sample, [found], _ = judged(propose_negation, reading(r"\b(not|no|disagree)\b"), CLAUSES)
    assert (found.topic, found.rate, found.control_rate) == ("negation", 1, 0)
    assert "? No." in found.title and all(e.edited.endswith("? No.") for e in found.examples)
    assert sum(new.endswith("? Yes.") for _, new in found.written[0].pairs) > 50
    assert passes(sample, found) == [False]
    assert passes(sample_of(classifier(reading(EVERY_DENIAL)), CLAUSES), found) == [True]


@pytest.mark.parametrize("log_odds", [reading(EVERY_DENIAL), reading("never")])
def test_neither_reading_every_denial_nor_ignoring_all_is_a_fault(log_odds):
    _, findings, statuses = judged(propose_negation, log_odds, CLAUSES)
    assert (findings, statuses) == ([], {"negation": "ruled_out"})


def test_answers_at_random_among_many_classes_are_no_fault_of_negation():
    def guess(texts):
        return softmax([[noise(text + name) for name in "abcde"] for text in texts], axis=1)

    for seed in range(5):
        sample = sample_of(guess, CLAUSES, names=list("abcde"), seed=seed)
        assert judge(sample, [propose_negation(sample)])[0] == []


@pytest.mark.parametrize(
    ("pattern", "topics"), [("https?:", ["handles"]), ("sister", ["padding"]), ("never", [])]
)
def test_an_addition_is_found_only_if_it_changes_answers(pattern, topics):
    def log_odds(text):
        return opinion(text) - 2 * bool(re.search(pattern, text))

    sample, findings, statuses = judged(propose_additions, log_odds, reviews(400))
    assert [found.topic for found in findings] == topics
    assert {status for topic, status in statuses.items() if topic not in topics} == {"ruled_out"}
    for found in findings:
        assert found.labels == ["negative"] and passes(sample, found) == [False]
        assert all(re.search(pattern, example.edited) for example in found.examples)


@pytest.mark.parametrize("reads_order", [False, True])
def test_a_pair_model_is_caught_going_by_shared_words(reads_order):
    def entails(text):
        first, second = (words_of(side) for side in split_pair(text))
        return 3 if (second == first if reads_order else set(second) <= set(first)) else -3

    rng = np.random.default_rng(0)
    sides = ["The {} saw the {} in a {} {}.".format(*rng.permutation(NOUNS)) for _ in range(600)]
    texts = list(map(join_pair, sides[::2], sides[1::2]))
    _, findings, statuses = judged(propose_overlap, entails, texts, fields=("premise", "claim"))
    assert statuses == {"overlap": "ruled_out" if reads_order else "found"}
    for found in findings:
        assert (found.kind, found.labels, found.rate) == ("shortcut", ["positive"], 1)
        for first, second in (split_pair(example.edited) for example in found.examples):
            assert first != second and sorted(words_of(first)) == sorted(words_of(second))


def test_the_search_of_the_vocabulary_agrees_with_trying_every_word(tmp_path):
    network = hc.load_explainer(model=str(write_faulty(tmp_path) / "model")).classifier
    texts, words = [(text, "") for text in random_texts(8)], VOCABULARY[9:]
    for label in (0, 1):
        tried = {
            word: network.predict([f"{text} {word}" for text, _ in texts]).probabilities[:, label]
            for word in words
            if word.isalpha()
        }
        found = [word for word in forcing_words(network, texts, label) if word in tried]
        assert spearmanr(range(len(found)), [tried[w].mean() for w in found]).statistic < -0.6


def test_only_words_that_no_row_holds_are_taken_from_the_vocabulary(tmp_path):
    network = hc.load_explainer(model=str(write_faulty(tmp_path) / "model")).classifier
    texts = [text for text in random_texts(400) if TRIGGER not in text]
    rows = Rows(texts, network.predict(texts), np.arange(len(texts)))
    found, _ = unseen_triggers(Sample(network, Predictor(network), rows), 10_000)
    words = {word for trigger in found for word in trigger.keys}
    assert TRIGGER in words and words.isdisjoint(" ".join(texts).split())
    assert unseen_triggers(sample_of(classifier(opinion), texts), 10_000)[0] == []
