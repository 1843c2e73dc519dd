"""Models that are only called: functions, scikit-learn pipelines and SetFit."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import hiconcept_jax as hc
from hiconcept_jax.explain.phrases.faithfulness import score_phrases
from hiconcept_jax.explain.phrases.methods import NotApplicable
from hiconcept_jax.explain.settings import PhraseSettings
from tests.support.models import write_tiny_classifier
from tests.support.runs import random_texts

TEXTS = random_texts(200)
LABELS = ["pos" if "good" in text or "great" in text else "neg" for text in TEXTS]
PIPELINE = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, LABELS)


@pytest.mark.parametrize("model", [PIPELINE, PIPELINE.predict_proba], ids=["object", "method"])
def test_hiding_a_word_deletes_it(model):
    found = hc.load_explainer(model).explain("a good film", "leave_one_out")
    whole, *without = PIPELINE.predict_proba(["a good film", "good film", "a film", "a good"])[:, 1]
    assert (found.predicted, found.probabilities["pos"]) == ("pos", pytest.approx(whole, abs=1e-5))
    assert found.scores == pytest.approx(whole - np.array(without), abs=1e-5)


@pytest.mark.parametrize(
    ("output", "function", "predicted", "scores"),
    [
        (None, lambda texts: [0.9 if "good" in t else 0.3 for t in texts], "1", [0, 0.6]),
        ("multi_label", lambda texts: [[0.7, 0.9 * ("good" in t)] for t in texts], "0|1", [0, 0.9]),
        ("regression", lambda texts: [-5 - 3 * ("good" in t) for t in texts], "-8", [0, -3]),
    ],
)
def test_one_probability_several_labels_or_a_value(output, function, predicted, scores):
    found = hc.load_explainer(function, output=output).explain("so good", "leave_one_out")
    assert (found.predicted, found.scores) == (predicted, pytest.approx(scores, abs=1e-5))


def explained(model, **options):
    return hc.load_explainer(model, **options).explain("a good film")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: explained(PIPELINE.predict), "predict_proba and not predict"),
        (lambda: explained(lambda texts: [1] * len(texts)), "class numbers"),
        (lambda: explained(lambda texts: [[2.0, -1.0]] * len(texts)), "Apply a softmax"),
        (lambda: explained(lambda texts: [[0.5, 0.5]] * 7), "wrong shape"),
        (lambda: explained(lambda texts: [{"label": "a"}] * len(texts)), "finite numbers"),
        (lambda: explained(PIPELINE, class_names=["one"]), "2 different names"),
        (lambda: hc.load_explainer(object()), "Pass a Hub id"),
        (lambda: hc.load_explainer(LinearSVC()), "has no predict_proba"),
        (lambda: hc.load_explainer(PIPELINE).explain("good", "gradient"), "runs in Flax"),
        (lambda: hc.run_concepts(PIPELINE, TEXTS), "ends in a linear layer"),
        (lambda: hc.run_concepts("x", TEXTS, overrides={"model.name": PIPELINE}), "not a Pipeline"),
        (lambda: hc.phrases.hedge(lambda masks: ["pos"] * len(masks), 3), "finite numbers"),
    ],
)
def test_a_mistake_says_what_to_pass(call, message):
    with pytest.raises(hc.UserError, match=message):
        call()


def test_a_model_object_may_stand_for_its_name():
    assert hc.load_explainer("custom", {"model.name": PIPELINE}).explain("good").predicted == "pos"


@pytest.mark.parametrize("classes", [2, 3])
def test_setfit_as_an_object_and_as_a_folder(tmp_path, classes):
    setfit = pytest.importorskip("setfit")
    from sentence_transformers import SentenceTransformer

    body = SentenceTransformer(str(write_tiny_classifier(tmp_path / "body")))
    labels = [LABELS[i] if classes == 2 or "film" not in t else "film" for i, t in enumerate(TEXTS)]
    model = setfit.SetFitModel(body, LogisticRegression().fit(body.encode(TEXTS), labels))
    body.train()
    run = hc.run_concepts(model, TEXTS, overrides={"concepts.count": 4, "concepts.steps": 200})
    found = run.explain(TEXTS[0])
    assert body.training and run.live[0].keywords
    assert list(found.probabilities) == sorted(set(labels))
    np.testing.assert_allclose(
        list(found.probabilities.values()), model.predict_proba(TEXTS[:1])[0], atol=1e-4
    )
    model.save_pretrained(tmp_path / "saved")
    with pytest.raises(hc.UserError, match="is a SetFit model"):
        hc.load_explainer(model=tmp_path / "saved")


@pytest.mark.parametrize("strategy", [None, "multi-output", "classifier-chain"])
def test_setfit_heads_keep_their_columns_and_names(tmp_path, strategy):
    setfit = pytest.importorskip("setfit")
    from sentence_transformers import SentenceTransformer

    body = SentenceTransformer(str(write_tiny_classifier(tmp_path)))
    vectors, head, gold = body.encode(TEXTS), LogisticRegression(), LABELS
    if strategy:
        head = (MultiOutputClassifier if strategy == "multi-output" else ClassifierChain)(head)
        gold = np.array([["good" in text, "bad" in text] for text in TEXTS], int)
    head.fit(vectors, gold)
    model = setfit.SetFitModel(body, head, strategy, labels=["pos", "neg"])
    found = hc.load_explainer(model).explain(TEXTS[0], "leave_one_out").probabilities
    expected = np.array(head.predict_proba(vectors[:1]))
    expected = expected[:, 0, 1] if strategy == "multi-output" else expected[0]
    names = model.labels if strategy else head.classes_
    assert found == pytest.approx(dict(zip(names, expected, strict=True)), abs=1e-4)


def test_phrase_scores_do_not_apply_to_a_regression():
    explainer = hc.load_explainer(lambda texts: [2.5 * len(t) for t in texts], output="regression")
    with pytest.raises(NotApplicable, match="is a regression"):
        score_phrases(
            explainer.classifier.tried_on(TEXTS), TEXTS, PhraseSettings(method="leave_one_out"), 0
        )
