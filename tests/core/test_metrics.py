import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

import hiconcept_jax as hc
from tests.support.arrays import clustered, decode_by_hand, probabilities_by_hand, random_bottleneck


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_macro_scores_match_scikit_learn(pairs):
    truth, guess = np.array(pairs).T
    expected = oracle.precision_recall_fscore_support(
        truth, guess, average="macro", zero_division=0
    )
    assert hc.metrics.precision_recall_f1(truth, guess) == pytest.approx(expected[:3])


def test_multi_label_macro_scores_match_scikit_learn():
    truth, guess = np.random.default_rng(0).integers(2, size=(2, 30, 4))
    expected = oracle.precision_recall_fscore_support(truth, guess, average="macro")
    assert hc.metrics.precision_recall_f1(truth, guess, True) == pytest.approx(expected[:3])


def test_completeness():
    assert hc.metrics.completeness(0.8, 0.9, chance=0.5) == pytest.approx(0.75)
    assert hc.metrics.completeness(0.8, 0.5, chance=0.5) is None


def test_every_score_matches_a_plain_loop():
    values, head = clustered(rows=70)
    model = random_bottleneck()
    reference = (values @ np.asarray(head.weight) + np.asarray(head.bias)).argmax(axis=1)
    gold = np.where(np.arange(70) % 6 == 0, (reference + 1) % 3, reference)
    gold[:10] = -1
    intact = probabilities_by_hand(model, head, values)
    removed = [probabilities_by_hand(model, head, values, {i}) for i in range(5)]

    def recovered(probabilities):
        return oracle.accuracy_score(reference, probabilities.argmax(axis=1))

    cace = [np.abs(after - intact).mean() for after in removed]
    delta = [abs(recovered(after) - recovered(intact)) for after in removed]
    order = list(np.argsort(cace)[::-1])
    inserted = [probabilities_by_hand(model, head, values, order[m + 1 :]) for m in range(5)]
    correct = oracle.accuracy_score(gold[10:], reference[10:])
    kept = oracle.accuracy_score(gold[10:], intact.argmax(axis=1)[10:])
    decoded = np.stack([decode_by_hand(model, vector) for vector in values])
    macro = oracle.precision_recall_fscore_support(
        reference, intact.argmax(axis=1), average="macro", zero_division=0
    )

    scores = hc.score(model, head, values, gold)

    assert min(cace) > 0 and max(delta) > 0
    assert scores.recovering_accuracy == pytest.approx(recovered(intact))
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx(macro[:3])
    assert scores.classifier_accuracy == pytest.approx(correct)
    assert scores.completeness == pytest.approx((kept - 1 / 3) / (correct - 1 / 3))
    assert scores.concept_cace == pytest.approx(cace, abs=1e-5)
    assert scores.cace == pytest.approx(np.mean(cace), abs=1e-5)
    assert scores.concept_delta_accuracy == pytest.approx(delta)
    assert scores.delta_accuracy == pytest.approx(np.mean(delta))
    assert scores.insertion == pytest.approx([recovered(step) for step in inserted])
    assert scores.explained_variance == pytest.approx(
        oracle.r2_score(values, decoded, multioutput="variance_weighted"), rel=1e-4
    )
