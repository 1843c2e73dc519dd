"""Audits and checks of users' objects: their rules, their classes, and the texts they can read."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import hiconcept_jax as hc
from tests.support.models import write_tiny_classifier
from tests.support.planted import CLASSES, classifier, opinion, plant, reviews
from tests.support.runs import Project, random_texts, read_csv, read_json

TEXTS = reviews(200)
SMALL = {"account.count": 4, "account.tokens": 600, "audit.budget": 30_000}
GOLD = [CLASSES[opinion(text) > 0] for text in TEXTS]
THRESHOLDED = make_pipeline(
    CountVectorizer(), FixedThresholdClassifier(LogisticRegression(C=0.1), threshold=0.27)
).fit(TEXTS, GOLD)


def test_a_check_counts_the_flips_of_predict():
    holders = [text for text in TEXTS if "good" in text.split()]
    edited = [" ".join("poor" if w == "good" else w for w in text.split()) for text in holders]
    flips = (THRESHOLDED.predict(holders) != THRESHOLDED.predict(edited)).sum()
    by_likeliest = [THRESHOLDED.predict_proba(texts).argmax(axis=1) for texts in (holders, edited)]
    [found] = hc.run_checks(THRESHOLDED, TEXTS, [hc.edits.swap("good", "poor")]).tests
    assert found.flips == flips != (by_likeliest[0] != by_likeliest[1]).sum()


def test_an_audit_writes_what_predict_says_and_counts_margins_from_the_threshold(tmp_path):
    data = {"text": TEXTS, "label": GOLD}
    audit = hc.run_audit(THRESHOLDED, data, overrides=SMALL, workdir=tmp_path)
    rows, chances = read_csv(tmp_path / "predictions.csv"), THRESHOLDED.predict_proba(TEXTS)[:, 1]
    assert [row["predicted"] for row in rows] == THRESHOLDED.predict(TEXTS).tolist()
    assert [float(row["p_positive"]) for row in rows] == pytest.approx(chances)
    assert audit.record.wrong == (THRESHOLDED.predict(TEXTS) != GOLD).sum()
    row = np.flatnonzero((chances > 0.27) & (chances < 0.5))[0]
    account = audit.explain(TEXTS[row])
    assert (account.predicted, account.toward) == ("positive", "positive")
    assert account.margin == pytest.approx(logit(chances[row]) - logit(0.27), abs=1e-5)


def test_a_run_fits_and_scores_by_the_threshold(tmp_path):
    project = Project.create(tmp_path)
    assert project.train(**{"model.threshold": 0.2, "account.tokens": 300}) == 0
    rows = read_csv(tmp_path / "run/predictions.csv")
    chances = np.array([float(row["p_positive"]) for row in rows])
    assert [row["predicted"] == "positive" for row in rows] == (chances >= 0.2).tolist()
    assert ((chances >= 0.2) != (chances >= 0.5)).any()
    intact = np.load(tmp_path / "run/removals.npz")["intact"]
    accuracy = read_json(tmp_path / "run/metrics.json")["recovering_accuracy"]
    share = np.mean(chances[[row["split"] == "test" for row in rows]] >= 0.2)
    assert accuracy <= 1 - abs(np.mean(intact[:, 1] >= 0.2) - share) + 1e-9
    between = rows[np.flatnonzero((chances > 0.2) & (chances < 0.5))[0]]["text"]
    found = hc.load_run(tmp_path / "run").explain(between)
    assert (found.predicted, found.account.toward) == ("positive", "positive")
    assert found.account.margin > 0


def test_a_threshold_needs_a_yes_and_a_no(tmp_path):
    folder = write_tiny_classifier(tmp_path, class_names=("a", "b", "c"))
    with pytest.raises(hc.UserError, match=r"model\.threshold is for two classes"):
        hc.load_explainer(model=folder, overrides={"model.threshold": 0.3})


TOPICS = make_pipeline(CountVectorizer(), LogisticRegression(C=100)).fit(
    ["shares fell", "late goal", "peace talks"], ["Business", "Sports", "World"]
)


def as_frame(texts):
    return pd.DataFrame(TOPICS.predict_proba(texts), columns=TOPICS.classes_)


@pytest.mark.parametrize("model", [TOPICS, TOPICS.predict_proba, as_frame])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["World", "Sports", "Business"], "Business"),
        (["sport", "world", "bus"], "bus"),
        (["Money", "Sports", "Politics"], "Money"),
        (["Sports", "Money", "World"], None),
    ],
)
def test_class_names_are_matched_by_name_or_refused(model, names, expected):
    def predicted():
        return hc.load_explainer(model, class_names=names).explain("shares fell").predicted

    if expected:
        assert predicted() == expected
    else:
        with pytest.raises(hc.UserError, match="the model's classes are Business, Sports, World"):
            predicted()


def test_a_function_of_pairs_sees_only_whole_pairs():
    seen = []

    def overlap(texts):
        seen.extend(texts)
        pairs = [[side.split() for side in text.split("\x1f")] for text in texts]
        return expit([6 * len({*first} & {*second}) / len(second) - 2.5 for first, second in pairs])

    seconds = [text.split()[row % 2] if row % 3 else "zebra" for row, text in enumerate(TEXTS)]
    data = {"premise": TEXTS, "hypothesis": seconds}
    audit = hc.run_audit(overlap, data, overrides=SMALL)
    assert audit.record.skipped and "Skipped" in audit.record.warnings[-1]
    [found] = hc.run_checks(overlap, data, [hc.edits.delete(["zebra", "the"])]).tests
    assert found.skipped >= seconds.count("zebra") and "Skipped" in found.summary
    assert all(len(sides := t.split("\x1f")) == 2 and all(map(str.strip, sides)) for t in seen)
    explained = hc.load_explainer(overlap).explain("a good film\x1fgood", "kernel_shap")
    assert np.isfinite(explained.scores).all() and "could not score" in explained.notes[0]


@pytest.mark.parametrize("way", ["NaN", "raises"])
def test_an_edit_that_it_cannot_score_is_skipped_and_counted(way):
    def choosy(texts):
        short = np.array([len(text.split()) < 7 for text in texts])
        if way == "raises" and short.any():
            raise ValueError("too short")
        return np.where(short[:, None], np.nan, classifier(opinion)(texts))

    texts = [text for text in reviews(300) if len(text.split()) >= 7]
    holders = [text.split() for text in texts if "good" in text.split()]
    left = [" ".join(w for w in words if w != "good") for words in holders]
    scored = [(" ".join(a), b) for a, b in zip(holders, left, strict=True) if len(b.split()) >= 7]
    [found] = hc.run_checks(choosy, texts, [hc.edits.delete("good")]).tests
    assert (found.texts, found.skipped) == (len(scored), len(holders) - len(scored))
    assert found.skipped and found.flips == sum(
        (opinion(a) > 0) != (opinion(b) > 0) for a, b in scored
    )
    audit = hc.run_audit(choosy, texts, overrides=SMALL)
    assert audit.record.skipped and audit.concepts and not audit.findings


def test_a_row_that_it_cannot_score_is_named():
    with pytest.raises(hc.UserError, match=f"NaN or infinity for your text '{TEXTS[7][:20]}"):
        hc.run_checks(
            lambda texts: [np.nan if text == TEXTS[7] else 0.4 for text in texts],
            TEXTS,
            [hc.edits.insert("a")],
        )


class Dying:
    """A model with a shortcut, whose call fails after so many texts: once, or for good."""

    def __init__(self, limit=np.inf, recovers=False, trigger="zebra"):
        self.asked, self.limit, self.recovers = 0, limit, recovers
        self._predict = classifier(lambda text: opinion(text) + 9 * (trigger in text))

    def __call__(self, texts):
        if self.asked + len(texts) > self.limit:
            self.limit = np.inf if self.recovers else 0
            raise ConnectionError("the server is gone")
        self.asked += len(texts)
        return self._predict(texts)


@pytest.mark.parametrize(("share", "recovers"), [(0.2, False), (0.8, True)])
def test_a_functions_audit_resumes(tmp_path, share, recovers):
    texts = list(TEXTS)
    # A word that real rows rest on is no shortcut, so it goes where it changes nothing.
    plant(texts, "zebra", [row for row, text in enumerate(texts) if opinion(text) > 0][:20])
    expected = hc.run_audit(whole := Dying(), texts, overrides=SMALL).record
    first = Dying(share * whole.asked, recovers)
    with pytest.raises(ConnectionError):
        hc.run_audit(first, texts, overrides=SMALL, workdir=tmp_path)
    found = hc.run_audit(second := Dying(), texts, overrides=SMALL, workdir=tmp_path).record
    assert found == expected and expected.findings
    assert second.asked < whole.asked * (1.2 - share) + len(texts)


@pytest.mark.parametrize("where", ["rows", "edits"])
def test_a_function_that_has_changed_does_not_get_the_old_answers(tmp_path, where):
    def changed(text):
        return opinion(text) + (text == TEXTS[5] if where == "rows" else text not in TEXTS)

    hc.run_audit(classifier(opinion), TEXTS, overrides=SMALL, workdir=tmp_path)
    before = (tmp_path / "audit.json").read_bytes()
    with pytest.raises(hc.UserError, match="has changed"):
        hc.run_audit(classifier(changed), TEXTS, overrides=SMALL, workdir=tmp_path)
    assert (tmp_path / "audit.json").read_bytes() == before


def test_an_audit_takes_rows_of_one_class_that_are_all_right():
    texts = [text for text in reviews(300) if opinion(text) > 0]
    data = {"text": texts, "label": ["positive"] * len(texts)}
    audit = hc.run_audit(classifier(opinion), data, class_names=CLASSES, overrides=SMALL)
    assert (audit.record.labelled, audit.record.wrong) == (len(texts), 0) and audit.concepts


def test_a_pipeline_that_cleans_has_concepts_of_its_own_answers(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch")

    class Cleaning(transformers.TextClassificationPipeline):
        def preprocess(self, inputs, **options):
            return super().preprocess(inputs.replace("good", "awful"), **options)

    folder, texts = str(write_tiny_classifier(tmp_path / "model")), random_texts(60)
    pipeline = transformers.pipeline("text-classification", folder, pipeline_class=Cleaning)
    quick = {"concepts.count": 4, "concepts.steps": 100, "account.tokens": 100}
    hc.run_concepts(pipeline, texts, overrides=quick, workdir=tmp_path / "run")
    predicted = [row["predicted"] for row in read_csv(tmp_path / "run/predictions.csv")]
    assert predicted == [answer["label"] for answer in pipeline(texts)]
    found, [expected] = (
        hc.load_run(tmp_path / "run", model=pipeline).explain("good"),
        pipeline("good"),
    )
    assert found.probabilities[expected["label"]] == pytest.approx(expected["score"], abs=1e-4)


def test_checking_a_function_imports_no_heavy_library():
    program = """
import sys
import hiconcept_jax as hc

def model(texts):
    return [0.9 if "good" in text else 0.2 for text in texts]

data = {"text": ["a good film", "a bad film"] * 5, "label": [1, 0] * 5}
found = hc.run_checks(model, data, [hc.edits.swap("good", "bad")], against=model)
assert not found and found.to_html() and found.to_json() and found.to_junit() and repr(found)
print(sorted({"jax", "flax", "orbax", "transformers", "torch"} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


def test_exchanged_label_numbers_stop_an_audit_until_they_are_mapped():
    data = {"text": TEXTS, "label": [int(opinion(text) < 0) for text in TEXTS]}
    given = {"model": classifier(opinion), "data": data, "class_names": CLASSES}
    with pytest.raises(hc.UserError, match=r"data\.label_map='0=positive,1=negative'"):
        hc.run_audit(**given, overrides=SMALL)
    mapped = SMALL | {"data.label_map": "0=positive,1=negative"}
    assert hc.run_audit(**given, overrides=mapped).record.wrong == 0
