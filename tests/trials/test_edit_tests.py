"""Edit tests and comparisons, on functions whose every weight is known."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import hiconcept_jax as hc
from tests.support.browser import HOSTILE, open_page
from tests.support.planted import (
    CLASSES,
    audit_of,
    classifier,
    opinion,
    plant,
    reviews,
    words_of,
)
from tests.support.runs import write_csv

TEXTS = reviews(200)
plant(TEXTS, "he", range(0, 200, 2))
FAIR = classifier(opinion)
BIASED = classifier(lambda text: opinion(text) - 2 * ("she" in words_of(text)))


def checks(model, *tests, data=TEXTS, **options):
    return hc.run_checks(model, data, tests, class_names=CLASSES, **options)


def edited(test, text):
    return test.edit.apply(text, np.random.default_rng(0))


def test_a_swap_counts_the_flips_that_the_weights_imply():
    rows = [row for row in range(0, 200, 2) if 0 < opinion(TEXTS[row]) < 2]
    found = checks(BIASED, hc.edits.swap("he", "she"))
    [test] = found.tests
    assert (test.texts, test.flips, test.rows) == (100, len(rows), rows)
    assert test.moves == [{"from": "positive", "to": "negative", "count": len(rows)}]
    assert test.interval == pytest.approx(binomtest(len(rows), 100).proportion_ci(method="wilson"))
    assert (test.label, test.shift) == ("negative", pytest.approx(2, abs=1e-3))
    assert test.control_rate < test.rate / 2
    assert not (test.passed or found.passed or found)
    assert all(one.edited == one.text.replace(" he ", " she ") for one in test.examples)


def test_a_fair_model_passes_and_the_limit_itself_is_allowed():
    [test] = checks(FAIR, hc.edits.swap("he", "she", max_rate=0)).tests
    assert (test.flips, test.shift, test.passed, test.examples) == (0, 0, True, [])


def test_a_move_must_really_happen():
    toward = hc.edits.insert("awful", toward="NEGATIVE")
    assert checks(FAIR, toward).passed
    assert not checks(FAIR, hc.edits.insert("awful", toward="positive")).passed
    assert not checks(FAIR, hc.edits.insert("table", toward="negative")).passed


@pytest.mark.parametrize(
    ("old", "new", "text", "expected"),
    [
        ("he", "she", "He said the HE man, he.", "She said the SHE man, she."),
        ("New York", "Rome", "new york, NEW YORK, New Yorker", "rome, ROME, New Yorker"),
        (["a", "b"], "John", "a b ab", "John John ab"),
        (":)", "!", "fine :)", "fine !"),
        ("he", "she", "He's in, he’ll stay, the'd", "She's in, she’ll stay, the'd"),
        (["he's", "he"], "it", "he's", "it"),
        ("US", "France", "The US won", "The France won"),
        ("I", "we", "I ran, so I won", "We ran, so we won"),
    ],
)
def test_a_swap_matches_whole_words_and_keeps_the_case(old, new, text, expected):
    assert edited(hc.edits.swap(old, new), text) == expected


@given(st.lists(st.sampled_from(["he", "He", "the", "hen", "so", "HE"]), min_size=1).map(" ".join))
def test_swapping_and_deleting_agree_with_a_regular_expression(text):
    assert edited(hc.edits.swap("he", "she"), text).lower() == re.sub(
        r"\bhe\b", "she", text.lower()
    )
    assert edited(hc.edits.delete("he"), text).split() == re.sub(r"(?i)\bhe\b", "", text).split()


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (lambda: hc.edits.swap("zebra", "yak"), "applies to none of the 200 texts"),
        (lambda: hc.edits.swap("he", "he"), "applies to none"),
        (lambda: hc.edits.swap("he", " "), "lacks a word"),
        (lambda: hc.edits.delete([]), "lacks a word"),
        (lambda: hc.edits.insert("a", toward="neutral"), "Unknown class"),
        (lambda: hc.edits.insert("a", toward=0), "Unknown class '0'"),
        (lambda: hc.edits.insert("a", toward=""), "empty class"),
        (
            lambda: hc.edits.pairs(
                pd.DataFrame({"id": [0, 1], "original_id": [None, 0], "text": ["a", "b"]})
            ),
            "without an original_id",
        ),
        (lambda: hc.edits.insert("a", field="premise"), "Unknown field"),
        (lambda: hc.edits.insert("a", max_rate=5), "from 0 to 1"),
        (lambda: hc.edits.pairs(["a", "b"]), "tuples"),
        (lambda: hc.edits.pairs([("a", "a")]), "0 pairs of different texts"),
        (lambda: hc.edits.pairs([(("a", "b"), ("a", "c"))]), "a single one"),
        (lambda: "he:she", "hc.edits"),
    ],
)
def test_a_mistake_is_never_a_pass(test, message):
    with pytest.raises(hc.UserError, match=message):
        checks(FAIR, test())


def test_a_few_rows_or_only_pairs_are_enough():
    assert checks(BIASED, hc.edits.swap("he", "she"), data=["he good"]).tests[0].flips == 1
    pairs = hc.edits.pairs([("a", "a"), ("he good", "she good"), ("he poor", "she poor")])
    [test] = checks(BIASED, pairs, data=None, against=FAIR).tests
    assert (test.texts, test.rows, test.control_rate) == (2, [1], None)


def test_tests_from_a_generator_are_run():
    tests = (hc.edits.swap("he", word) for word in ["she"])
    assert not hc.run_checks(BIASED, TEXTS, tests, class_names=CLASSES, against=FAIR)


def test_a_certain_text_may_stay_but_not_fall():
    sure = classifier(lambda text: 11 - 5 * ("but" in words_of(text)))
    assert checks(sure, hc.edits.insert("and", toward="positive")).passed
    assert not checks(sure, hc.edits.insert("but", toward="positive")).passed


def test_a_regressions_change_of_level_is_reported():
    old, new = (lambda texts, by=by: np.array([opinion(t) + by for t in texts]) for by in (0, 0.5))
    diff = hc.run_checks(new, TEXTS, against=old, output="regression").diff
    assert diff.value_change == pytest.approx((0.5, 0.5), abs=1e-4)


@pytest.mark.parametrize(
    ("new_errs", "old_errs", "passed"), [(20, 0, False), (3, 0, True), (0, 20, True)]
)
def test_a_model_that_is_significantly_worse_on_the_labels_fails(new_errs, old_errs, passed):
    data = pd.DataFrame({"text": TEXTS, "label": [CLASSES[opinion(t) > 0] for t in TEXTS]})
    new, old = (
        classifier(lambda text, n=n: opinion(text) * (-1 if text in TEXTS[:n] else 1))
        for n in (new_errs, old_errs)
    )
    found = checks(new, data=data, against=old)
    assert found.passed == passed == ("FAIL" not in repr(found))
    assert ElementTree.fromstring(found.to_junit()).get("failures") == str(int(not passed))


def test_a_field_limits_an_edit_and_pairs_work_on_sentence_pairs(tmp_path):
    model = classifier(lambda text: 1 - 3 * ("she" in words_of(text.split("\x1f")[-1])))
    data = pd.DataFrame({"premise": ["he ran far"] * 2, "hypothesis": ["he moved", "it moved"]})
    tests = [hc.edits.swap("he", "she", field=name) for name in ("Premise", "hypothesis")]
    rows = [["he ran", "he moved", "she moved"], ["he ran", "he moved", "it moved"]]
    path = write_csv(tmp_path / "p.csv", ["premise", "hypothesis", "edited_hypothesis"], rows)
    found = checks(model, *tests, hc.edits.pairs(path), data=data).tests
    assert [(test.texts, test.flips) for test in found] == [(2, 0), (1, 1), (2, 1)]


def test_an_audits_tests_fail_on_its_model_and_pass_on_a_sound_one(tmp_path):
    texts = reviews(400)
    plant(texts, "he", range(0, 400, 3))
    plant(texts, "1987", [row for row, text in enumerate(texts) if opinion(text) > 0][:20])

    def faulty(text):
        return opinion(text) - 2 * ("she" in words_of(text)) + 9 * ("1987" in text)

    audit_of(classifier(faulty), texts).save(tmp_path)
    tests = hc.edits.load(tmp_path / "tests.json")
    assert sorted(test.finding for test in tests) == ["sensitivity-1", "shortcut-1"]
    assert not any(test.passed for test in checks(classifier(faulty), *tests, data=texts).tests)
    found = checks(FAIR, *tests, data=texts, against=classifier(faulty))
    assert found.passed and found.diff.newly_passing == [test.name for test in tests]


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"edit": {"kind": "insert", "words": ["a"]}, "max_rat": 1}, "Did you mean 'max_rate'"),
        ({"edit": {"kind": "swop"}}, "swop"),
        ({"name": "x"}, "either an edit or pairs"),
    ],
)
def test_a_mistyped_file_of_tests_is_refused(tmp_path, test, message):
    (tmp_path / "tests.json").write_text(json.dumps({"tests": [test]}))
    with pytest.raises(hc.UserError, match=message):
        hc.edits.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"tests": [{"edit": {"kind": "typo"}}], "tests": []}', "key twice: 'tests'"),
        ('{"tests": [{"edit": {"kind": "typo"}, "edit": {"kind": "male"}}]}', "twice: 'edit'"),
        ('{"tests": [], "test": [{"edit": {"kind": "typo"}}]}', "Did you mean 'tests'"),
        ('{"tests": [{"edti": {"kind": "typo"}}]}', "Did you mean 'edit'"),
        ('{"tests": [{"prepare": [{"kind": "male", "x": 1}]}]}', r"prepare\[0\]`: 'x'"),
        ('{"tests": [{"edit": {"kind": "typo", "max_rate": 1}}]}', "edit`: 'max_rate'"),
        ('{"tests": [{"pairs": [["a", "b"], ["c", ""]]}]}', "row 1 .* no edited text"),
        ('[{"edit": {"kind": "typo"}}]', "around the list"),
    ],
)
def test_no_key_or_pair_in_a_file_of_tests_is_lost(tmp_path, content, message):
    (tmp_path / "tests.json").write_text(content)
    with pytest.raises(hc.UserError, match=message):
        hc.edits.load(tmp_path)


@pytest.mark.parametrize("version", [1.0, "1"])
def test_a_mistyped_format_version_is_named(tmp_path, version):
    (tmp_path / "tests.json").write_text(json.dumps({"format_version": version, "tests": []}))
    with pytest.raises(hc.UserError, match=f"whole number .* It is {version!r}"):
        hc.edits.load(tmp_path)


@pytest.fixture(scope="module")
def compared():
    """The new model has lost "superb", and the old one misread "stale"."""
    texts = [text + f" {HOSTILE}\x1b[2J" * (row % 3 == 0) for row, text in enumerate(TEXTS)]
    data = pd.DataFrame({"text": texts, "label": [CLASSES[opinion(t) > 0] for t in TEXTS]})
    old, new = (
        classifier(lambda text, w=word, s=size: opinion(text) + s * words_of(text).count(w) - 0.1)
        for word, size in (("stale", 3), ("superb", -1.5))
    )
    right = [np.array(CLASSES)[model(texts).argmax(axis=1)] == data.label for model in (old, new)]
    tests = hc.edits.insert(HOSTILE + "\x1b"), hc.edits.swap("superb", "good")
    return checks(new, *tests, data=data, against=old), *(side.to_numpy() for side in right)


def test_a_comparison_lists_what_was_fixed_and_broken(compared):
    found, old, new = compared
    diff = found.diff
    assert diff.fixed == np.flatnonzero(new & ~old).tolist() != []
    assert diff.broken == np.flatnonzero(old & ~new).tolist() != []
    assert diff.changed == sorted(diff.fixed + diff.broken)
    expected = binomtest(len(diff.fixed), len(diff.changed)).pvalue
    assert diff.accuracy.p_value == pytest.approx(expected)
    assert sum(one.fixed for one in diff.classes) == len(diff.fixed)
    assert diff.newly_failing == ["swap superb → good"]
    assert (diff.words[0].word, diff.words[0].new) == ("superb", pytest.approx(0, abs=0.02))


def test_a_model_does_not_differ_from_itself():
    diff = checks(FAIR, against=FAIR).diff
    assert (diff.changed, diff.words, diff.fixed, diff.accuracy) == ([], [], None, None)


def test_users_text_stays_text_in_junit_and_in_the_terminal(compared):
    suite = ElementTree.fromstring(compared[0].to_junit()).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert [case.find("failure") is None for case in suite] == [True, False, False]
    assert "\x1b" not in repr(compared[0])


def test_the_page_searches_the_changed_rows_on_a_phone(compared, tmp_path):
    (path := tmp_path / "check.html").write_text(compared[0].to_html(), "utf-8")
    with open_page(path, viewport={"width": 360, "height": 700}) as page:
        assert page.inner_text("#tests h2") == "1 of 2 tests passed"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.select_option("[name=change]", "broken")
        assert page.inner_text("#matches").endswith(f"of {len(compared[0].diff.broken)}")


def test_a_test_whose_edits_can_hardly_be_scored_does_not_pass():
    model = classifier(
        lambda t: np.nan if "zorp" in t and t.replace("zorp ", "") not in TEXTS[:3] else opinion(t)
    )
    with pytest.raises(hc.UserError, match="shows nothing"):
        checks(model, hc.edits.insert("zorp"))


def test_a_lost_class_fails_a_comparison_whose_accuracy_stays():
    data = pd.DataFrame({"text": TEXTS, "label": [CLASSES[opinion(t) > 0] for t in TEXTS]})
    new, old = (classifier(lambda text, by=by: opinion(text) + by) for by in (2, -2))
    found = checks(new, data=data, against=old)
    assert found.diff.accuracy.p_value > 0.05 and not found.passed
