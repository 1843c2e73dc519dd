"""Models without a fault, on data that misleads a search. See benchmarks/faultless.py."""

import numpy as np
import pytest
from scipy.special import softmax

from hiconcept_jax.audit.claims import judge
from hiconcept_jax.audit.confusions import propose_confusions
from hiconcept_jax.audit.label_errors import propose_label_errors
from hiconcept_jax.audit.shortcuts import propose_shortcuts
from hiconcept_jax.audit.slices import propose_slices
from tests.support.planted import NOUNS, classifier, opinion, reviews, sample_of

TOPICS, ROWS = NOUNS[:8], 1200


def by_topic(texts):
    return softmax([[5.0 * text.startswith(topic) for topic in TOPICS] for text in texts], axis=1)


def slipped(gold, chances, count, rng):
    return (gold + (rng.random(len(gold)) < chances) * rng.integers(1, count, len(gold))) % count


def with_hard_class(rng):
    gold = rng.integers(8, size=ROWS)
    said = slipped(gold, np.where(gold == 0, 0.3, 0.03), 8, rng)
    return (
        by_topic,
        [f"{TOPICS[c]} {t}" for c, t in zip(said, reviews(ROWS), strict=True)],
        gold,
        TOPICS,
    )


def with_default_class(rng):
    """Every class is taken for the first as often as any other is."""
    gold = rng.integers(8, size=ROWS)
    said = np.where(rng.random(ROWS) < 0.15, 0, gold)
    return (
        by_topic,
        [f"{TOPICS[c]} {t}" for c, t in zip(said, reviews(ROWS), strict=True)],
        gold,
        TOPICS,
    )


def with_near_copies(rng):
    originals = [text for text in reviews(600, rng.integers(99)) if len(text.split()) > 8][:120]
    gold = slipped(np.array([opinion(text) > 0 for text in originals]), 0.15, 2, rng)
    texts = [f"{text} #{n}" for text in originals for n in range(10)]
    return classifier(opinion), texts, gold.repeat(10), ("negative", "positive")


@pytest.mark.parametrize("make", [with_hard_class, with_default_class, with_near_copies])
def test_errors_without_a_cause_give_no_confusion_and_seldom_a_slice(make):
    kinds = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        sample = sample_of(
            *make(rng), seed=seed, columns={"shop": rng.integers(8, size=120).repeat(10)}
        )
        found, _ = judge(sample, [propose_confusions(sample), propose_slices(sample)])
        # The default class's word is truly in the wrong rows.
        kinds += [
            f.kind for f in found if not (make is with_default_class and f.words == TOPICS[:1])
        ]
    assert kinds in ([], ["slice"])


@pytest.mark.parametrize("hard", [False, True])
def test_flipped_labels_give_no_shortcut(hard):
    texts, predict = reviews(600), classifier(opinion)
    model = (lambda texts: predict(texts).round()) if hard else predict
    for seed in range(4):
        gold = slipped(predict(texts).argmax(axis=1), 0.1, 2, np.random.default_rng(seed))
        sample = sample_of(model, texts, gold, seed=seed)
        inquiries = (
            propose_shortcuts(sample, 20_000).inquiry,
            propose_label_errors(sample, sample.rows),
        )
        found, [_, labels] = judge(sample, inquiries)
        assert "shortcut" not in [finding.kind for finding in found]
        assert (labels.status == "not_tested") == hard


def test_the_words_of_a_class_that_is_often_predicted_wrongly_are_no_slices():
    texts, predict = reviews(3000), classifier(opinion)
    gold = predict(texts).argmax(axis=1) | (np.random.default_rng(0).random(3000) < 0.3)
    sample = sample_of(predict, texts, gold)
    assert judge(sample, [propose_slices(sample)])[0] == []
