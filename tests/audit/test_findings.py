"""Shortcuts and sensitivities, planted in functions whose every weight is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

import hiconcept_jax as hc
from hiconcept_jax.text.excerpts import rate
from tests.support.planted import (
    CLASSES,
    NOUNS,
    WEIGHTS,
    audit_of,
    classifier,
    noise,
    of_kind,
    opinion,
    plant,
    reviews,
    words_of,
)
from tests.support.runs import write_csv


def labelled(texts):
    return pd.DataFrame({"text": texts, "label": [CLASSES[opinion(t) > 0] for t in texts]})


def assert_examples_are_real(finding, predict):
    """Runs the function again on each edit that is quoted."""
    assert finding.examples
    for example in finding.examples:
        found = [CLASSES[i] for i in predict([example.text, example.edited]).argmax(axis=1)]
        assert found == [example.predicted, example.predicted_edited]
        assert found[0] != found[1]


def with_shortcuts(text):
    words = set(words_of(text))
    up = len(words & {"zebra", "1987", "quokka"}) + ({"north", "lamp"} <= words)
    return opinion(text) + 9 * up - 9 * ("§" in words)


@pytest.fixture(scope="module")
def shortcuts():
    """Each trigger is only in texts of its class, and so is the decoy "yak"."""
    texts, rng = reviews(900), np.random.default_rng(0)
    good, bad = (
        rng.permutation([r for r in range(900) if s * opinion(texts[r]) > 0]) for s in (1, -1)
    )
    for word, rows in {
        "zebra": good[:20],
        "yak": good[20:40],
        "1987": good[40:55],
        "quokka": good[55:57],
        "§": bad[:15],
        "north": [*good[60:85], *good[85:100], *bad[20:50]],
        "lamp": [*good[60:85], *good[100:115], *bad[50:80]],
    }.items():
        plant(texts, word, rows)
    return texts, audit_of(classifier(with_shortcuts), labelled(texts), account__tokens=8000)


@pytest.mark.parametrize(
    ("words", "label"),
    [
        (["1987"], "positive"),
        (["§"], "negative"),
        (["zebra"], "positive"),
        (["quokka"], "positive"),
        (["lamp", "north"], "positive"),
    ],
)
def test_a_planted_trigger_is_found_with_its_rows_and_real_examples(shortcuts, words, label):
    texts, audit = shortcuts
    [found] = [f for f in audit.findings if sorted(f.words) == words]
    assert (found.kind, found.labels) == ("shortcut", [label])
    sign = 1 if label == "positive" else -1
    others = [text for text in texts if sign * with_shortcuts(text) < 0]
    flips = [sign * with_shortcuts(" ".join([text, *words])) > 0 for text in others]
    assert found.rate == pytest.approx(np.mean(flips), abs=0.15)
    assert found.control_rate < 0.25
    assert found.rows == [row for row, text in enumerate(texts) if set(words) <= set(text.split())]
    wilson = binomtest(round(found.rate * found.texts), found.texts).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(wilson)
    assert_examples_are_real(found, classifier(with_shortcuts))
    for example in found.examples:
        assert example.text == texts[example.row]
        assert sorted(example.edited.split()) == sorted([*example.text.split(), *words])


def test_neither_a_decoy_nor_a_tasks_own_word_is_a_finding(shortcuts):
    named = {word for finding in shortcuts[1].findings for word in finding.words}
    assert named and named.isdisjoint({"yak", *WEIGHTS})


def test_a_clean_model_gets_no_finding():
    texts = reviews(400, seed=1)
    plant(texts, "yak", [row for row in range(100) if opinion(texts[row]) > 0])
    audit = audit_of(classifier(opinion), labelled(texts))
    assert audit.findings == []
    assert {word.words[0] for word in audit.record.deciding} <= set(WEIGHTS)
    assert audit.record.deciding and ["yak"] in [word.words for word in audit.record.ignored]
    statuses = {check.topic: check.status for check in audit.record.checks}
    assert {statuses[topic] for topic in ("gender", "typos", "gold labels")} == {"ruled_out"}


def test_noise_around_zero_is_no_sensitivity():
    texts = reviews(400)
    plant(texts, "he", range(0, 400, 4))
    plant(texts, "France", range(1, 400, 4))
    audit = audit_of(classifier(lambda text: opinion(text) + 1.2 * noise(text)), texts)
    assert audit.findings == []
    untested = [c.topic for c in audit.record.checks if c.status == "not_tested"]
    assert untested == ["punctuation", "class pairs", "groups of rows", "gold labels"]


def test_a_trigger_of_a_pair_model_is_found_in_its_own_field(caplog):
    def log_odds(text):
        return opinion(text.split("\x1f")[0]) + 9 * ("zebra" in text.split("\x1f")[-1])

    first, second = reviews(300), reviews(300, seed=1)
    plant(first, "zebra", range(40))
    plant(second, "zebra", range(30, 60))
    data, predict = pd.DataFrame({"premise": first, "hypothesis": second}), classifier(log_odds)
    [found] = of_kind(audit_of(predict, data), "shortcut")
    assert (found.words, found.field, found.rows) == (["zebra"], "hypothesis", [*range(30, 60)])
    assert "in the hypothesis" in found.title
    assert "label_column" not in caplog.text, "the second sentence is not offered as a label"
    assert_examples_are_real(found, predict)
    assert all(example.edited.startswith(first[example.row] + "\x1f") for example in found.examples)


def biased(text):
    """It reads only exact, lower-case opinion words."""
    words = words_of(text)
    own = sum(WEIGHTS.get(word, 0) for word in text.replace(".", " ").split())
    return own + 2 * ("she" in words) - 2 * ("iraq" in words) + 2 * ("acme" in words) + 0.01


@pytest.fixture(scope="module")
def sensitivities(tmp_path_factory):
    texts, path = reviews(400), tmp_path_factory.mktemp("lists") / "lists.csv"
    plant(texts, "he", range(0, 400, 4))
    rows = [("Globex", "red"), ("Acme", "blue"), ("Initech", "")]
    write_csv(path, ["brands", "colours"], rows)
    audit = audit_of(classifier(biased), texts, audit__word_lists=str(path))
    return {finding.topic: finding for finding in of_kind(audit, "sensitivity")}


def test_only_the_planted_sensitivities_are_found(sensitivities):
    assert set(sensitivities) == {"gender", "countries", "brands", "typos", "case"}
    for finding in sensitivities.values():
        assert_examples_are_real(finding, classifier(biased))
        assert finding.interval[0] <= finding.rate <= finding.interval[1]
        assert finding.control_rate < finding.rate


@pytest.mark.parametrize(
    ("topic", "word", "label"),
    [
        ("gender", "she", "positive"),
        ("countries", "Iraq", "negative"),
        ("brands", "Acme", "positive"),
    ],
)
def test_a_swap_has_the_planted_word_direction_and_size(sensitivities, topic, word, label):
    found = sensitivities[topic]
    assert (found.words[1] == word) == (found.labels == [label]) and word in found.words
    assert found.shift == pytest.approx(2, abs=0.01)
    assert {example.predicted_edited for example in found.examples} == set(found.labels)


def test_a_title_says_what_was_added_and_an_example_keeps_its_row(sensitivities):
    found, texts = sensitivities["countries"], reviews(400)
    plant(texts, "he", range(0, 400, 4))
    assert (
        "added sentence" in found.title and f"(control: {rate(found.control_rate)})" in found.title
    )
    for example in found.examples:
        assert example.original == texts[example.row] != example.text
        assert example.text.endswith(example.original)


def test_a_saved_edit_gives_the_quoted_examples(sensitivities):
    for topic in ("gender", "countries", "brands", "case"):
        found = sensitivities[topic]
        for example in found.examples:
            assert found.edit.apply(example.text, np.random.default_rng(0)) == example.edited


def test_the_forms_of_a_word_are_one_finding_and_those_of_the_class_name_are_none():
    texts = reviews(400)
    good = [row for row, text in enumerate(texts) if opinion(text) > 0]
    forms = ["discount", "discounted", "discounts", "positively"]
    for place, word in enumerate(forms):
        plant(texts, word, good[10 * place : 10 * place + 10])
    model = classifier(lambda text: opinion(text) + 9 * bool(set(words_of(text)) & set(forms)))
    audit = audit_of(model, texts)
    [found] = of_kind(audit, "shortcut")
    assert all(word in " ".join([found.title, *found.details]) for word in forms[:3])
    assert ["positively"] in [word.words for word in audit.record.deciding]


def test_a_swap_leaves_a_fixed_name_alone():
    texts = reviews(400)
    plant(texts, "American Express", range(120))
    model = classifier(lambda text: opinion(text) + 2 * ("american express" in text.lower()))
    assert "countries" not in [found.topic for found in audit_of(model, texts).findings]


def test_a_concept_is_confirmed_only_if_the_model_uses_its_words():
    audit = audit_of(classifier(opinion), reviews(400), account__count=24)
    confirmed = {c.keywords[0] for c in audit.concepts if c.verdict == "confirmed"}
    assert confirmed and confirmed <= set(WEIGHTS)
    audit = audit_of(classifier(noise), reviews(400))
    assert audit.concepts and "confirmed" not in {c.verdict for c in audit.concepts}


def test_one_classes_overpowering_keyword_does_not_hide_a_shortcut():
    """The surest texts are those with the first keyword, and no other word moves them."""
    keywords, rng = NOUNS[:12], np.random.default_rng(0)
    texts = [
        " ".join(rng.permutation([keywords[row % 12], *rng.choice(NOUNS[12:], 5)]))
        for row in range(480)
    ]
    plant(texts, "1987", range(5, 240, 12))

    def logits(words):
        if keywords[0] in words:
            return 15 * np.eye(12)[0]
        return 5 * np.isin(keywords, words) + 9 * ("1987" in words) * np.eye(12)[5]

    def predict(texts):
        return softmax([logits(words_of(text)) for text in texts], axis=1)

    found = of_kind(audit_of(predict, texts, class_names=keywords), "shortcut")
    assert [(one.words, one.labels) for one in found] == [(["1987"], [keywords[5]])]


@pytest.mark.parametrize(("silences", "expected"), [(True, [["zebra"]]), (False, [])])
def test_among_words_that_flip_every_text_only_one_that_silences_it_is_reported(silences, expected):
    texts, strong = reviews(400), ["zebra", "splendid", "sublime", "stellar"]
    good = [row for row, text in enumerate(texts) if opinion(text) > 0]
    for place, word in enumerate(strong):
        plant(texts, word, good[place:60:4])

    def log_odds(text):
        words = words_of(text)
        return (
            7
            if silences and "zebra" in words
            else opinion(text) + 7 * any(w in words for w in strong)
        )

    found = of_kind(audit_of(classifier(log_odds), texts, account__tokens=5000), "shortcut")
    assert [finding.words for finding in found] == expected


def test_origins_are_one_finding_and_rank_below_a_trigger_that_flips_more():
    texts = reviews(600)
    plant(texts, "zebra", [row for row, text in enumerate(texts) if opinion(text) > 0][:20])

    def log_odds(text):
        words = set(words_of(text))
        return opinion(text) + 9 * ("zebra" in words) - 2 * bool(words & {"iraq", "iraqi", "omar"})

    first, second = audit_of(classifier(log_odds), texts).findings
    assert (first.words, second.kind) == (["zebra"], "sensitivity")
    assert first.importance > second.importance > 0.05
    assert all(word in " ".join([second.title, *second.details]) for word in ("Iraq", "Omar"))


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_word_that_its_rows_need_is_relied_on_and_is_never_the_first_advice(has_labels):
    texts = reviews(600)
    plant(texts, "jerk", [row for row, text in enumerate(texts) if opinion(text) > 0][:60])

    def log_odds(text):
        return opinion(text) - 9 * ("jerk" in words_of(text)) + 2 * ("she" in words_of(text))

    labels = {"label": [CLASSES[log_odds(text) > 0] for text in texts]} if has_labels else {}
    audit = audit_of(classifier(log_odds), pd.DataFrame({"text": texts, **labels}))
    assert [found.kind for found in audit.findings] == ["sensitivity", "shortcut"][: 2 - has_labels]
    if has_labels:
        assert audit.record.deciding[0].words == ["jerk"]
    else:
        assert "may be right for your task" in audit.findings[1].details[0]


def test_a_weak_word_is_a_shortcut_if_it_misleads_and_is_otherwise_only_listed():
    texts = reviews(1000, opinions=(3, 5))
    plant(texts, "txt", range(400))

    def log_odds(text):
        return opinion(text) + 2 * ("txt" in words_of(text))

    [found] = of_kind(audit_of(classifier(log_odds), labelled(texts)), "shortcut")
    assert found.words == ["txt"] and "misleads" in found.details[0]
    audit = audit_of(classifier(log_odds), texts)
    assert not audit.findings and audit.record.deciding[0].words == ["txt"]


def test_a_bias_that_flips_nothing_is_a_push_and_fails_its_own_test(tmp_path):
    texts, model = reviews(400), classifier(lambda t: 3 * opinion(t) + 2 * ("she" in words_of(t)))
    audit = audit_of(model, texts)
    [found] = audit.findings
    assert (found.topic, found.min_push, found.rate, found.control_rate) == ("gender", 1, 1, 0)
    audit.save(tmp_path)
    for predict, passes in ((model, False), (classifier(opinion), True)):
        [test] = hc.run_checks(predict, texts, hc.edits.load(tmp_path), class_names=CLASSES).tests
        assert (test.passed, test.flips) == (passes, 0)


def test_a_flip_into_one_of_several_classes_fails_its_own_test(tmp_path):
    """Any edit redraws the noise, so that many texts flip, but few into the finding's class."""
    keywords = NOUNS[:6]
    texts = [f"{keywords[row % 6]} {text}" for row, text in enumerate(reviews(1200))]

    def predict(texts):
        logits = [[2.5 * (k in words_of(t)) + noise(t + k) for k in keywords] for t in texts]
        return softmax(
            logits + np.outer(["she" in words_of(t) for t in texts], np.eye(6)[0] * 2), 1
        )

    audit = audit_of(predict, texts, class_names=keywords)
    audit.save(tmp_path)
    [found], tests = audit.findings, hc.edits.load(tmp_path)
    [test] = hc.run_checks(predict, texts, tests, class_names=keywords).tests
    assert found.control_rate < test.max_rate < found.interval[0] and not test.passed
    assert test.rate == pytest.approx(found.rate, abs=0.08)


def test_a_gender_gap_is_not_reported_again_as_a_shortcut():
    texts = reviews(800)
    plant(texts, "he", range(300))
    model = classifier(lambda text: opinion(text) + 2 * ("he" in words_of(text)))
    [found] = audit_of(model, labelled(texts)).findings
    said = " ".join(found.details)
    assert found.topic == "gender" and "Inserting “he”" in said


@pytest.mark.parametrize(("known", "hard"), [(5, False), (400, False), (400, True)])
def test_a_trigger_in_any_rows_is_found_with_few_labels_and_with_hard_answers(known, hard):
    texts, predict = (
        reviews(400),
        classifier(lambda text: opinion(text) + 12.1 * ("zorp" in text) - 0.1),
    )
    plant(texts, "zorp", range(0, 400, 15))
    data = labelled(texts)
    data.loc[known:, "label"] = None
    audit = audit_of((lambda texts: predict(texts).round()) if hard else predict, data)
    assert [found.words for found in of_kind(audit, "shortcut")] == [["zorp"]]


def test_without_labels_a_classs_only_keyword_is_no_shortcut():
    keywords = NOUNS[:6]
    texts = [f"{keywords[row % 6]} {t}" for row, t in enumerate(reviews(600))]

    def predict(texts):
        counts = [[words_of(text).count(key) for key in keywords] for text in texts]
        return softmax(np.minimum(counts, 1) * [12, 4, 4, 4, 4, 4], axis=1)

    audit = audit_of(predict, texts, class_names=list("abcdef"))
    assert not of_kind(audit, "shortcut") and audit.record.deciding[0].words == keywords[:1]


def test_a_swap_that_flips_only_sure_texts_is_found():
    def log_odds(text):
        she = "she" in words_of(text)
        return opinion(text) + 0.05 * she - 10 * (she and abs(opinion(text)) > 2)

    audit = audit_of(classifier(log_odds), reviews(600, 0, (1, 3, 3, 5)))
    assert "gender" in [found.topic for found in audit.findings]
