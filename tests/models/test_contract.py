"""Every kind of model gives its own library's answers, also for long and for empty texts."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.pipeline import make_pipeline

import hiconcept_jax as hc
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.called import CalledClassifier
from tests.support.live import save_tiny, state_of, tokenizer_of, torch, transformers
from tests.support.prompted import LABEL_WORDS, PROMPT, auto_model, write_prompted_model
from tests.support.runs import random_texts

SHORT = random_texts(12)
# 300 tokens are more than the 256 that once were the default, and 600 more than any model's.
TEXTS = [*SHORT, "", "good " * 256 + "bad " * 44, "dull plot " * 100 + "great film " * 200]
TRAINING = random_texts(300, seed=1)
GOOD = np.array([("good" in text) ^ (row % 4 == 0) for row, text in enumerate(TRAINING)])
FLAGS = np.array([[word in text for word in ("good", "bad", "film")] for text in TRAINING], int)


class Case(NamedTuple):
    given: dict[str, Any]  # The arguments of load_explainer.
    probabilities: Any  # As the library gives them, for `texts`.
    predicted: list[str] | None = None  # None: the likeliest class, or the labels above a half.
    texts: list[str] = TEXTS
    runs_as: str = "network"  # With tokens; "observed" through the object; or only "called".


def tiny(folder, family="bert", labels=3, limit=512, **fields):
    model = save_tiny(folder, family, labels, max_position_embeddings=512, **fields)
    tokenizer = tokenizer_of(folder)
    tokenizer.model_max_length = limit
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def plain_logits(model, tokenizer, texts=TEXTS):
    with torch.no_grad():
        inputs = [tokenizer(text, truncation=True, return_tensors="pt") for text in texts]
        return np.concatenate([model(**one).logits.float().numpy() for one in inputs])


def scores_of(pipeline, **options):
    """A pipeline that does not truncate has no answer for the longest text, until it is told to."""
    last = options or {"truncation": True}
    answers = [*pipeline(TEXTS[:-1], top_k=None), *pipeline(TEXTS[-1:], top_k=None, **last)]
    return np.array([[x["score"] for x in sorted(a, key=lambda x: x["label"])] for a in answers])


def a_folder(folder, family, limit=512):
    return Case({"model": folder}, softmax(plain_logits(*tiny(folder, family, limit=limit)), 1))


def a_folder_with_a_threshold(folder):
    found = softmax(plain_logits(*tiny(folder, labels=2)), 1)
    threshold = float(np.sort(found[:, 1])[3:5].mean())
    predicted = [f"LABEL_{int(p >= threshold)}" for p in found[:, 1]]
    return Case({"model": folder, "overrides": {"model.threshold": threshold}}, found, predicted)


def a_model(folder, change=lambda model: model, family="bert", runs_as="network"):
    model, tokenizer = tiny(folder, family)
    model = change(model)
    found = softmax(plain_logits(model, tokenizer), 1)
    return Case({"model": model, "tokenizer": tokenizer}, found, runs_as=runs_as)


def quantised(model):
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})


def with_a_hook_for_long_texts(model):
    def turn(_, given, named, result):  # By each text's own length, which padding can't change.
        result.pooler_output[named["attention_mask"].sum(dim=1) > 99] *= -1

    model.bert.register_forward_hook(turn, with_kwargs=True)
    return model


def a_cleaning_tokenizer(folder):
    class Cleaning(transformers.BertTokenizer):
        def __call__(self, text, *more, **options):
            return super().__call__(text.replace("not", ""), *more, **options)

    model, tokenizer = tiny(folder)[0], Cleaning.from_pretrained(folder)
    found = softmax(plain_logits(model, tokenizer), 1)
    return Case({"model": model, "tokenizer": tokenizer}, found, runs_as="observed")


def a_pipeline(folder, labels=3, limit=512, fields=(), after=lambda scores: scores, **options):
    tiny(folder, labels=labels, limit=limit, **dict(fields))
    pipeline = transformers.pipeline("text-classification", str(folder), **options)
    cut = {"truncation": True, "max_length": options.get("max_length", 512)}
    cut["max_length"] = limit if options.get("truncation") else cut["max_length"]
    return Case({"model": pipeline}, after(scores_of(pipeline, **cut)))


def a_pipeline_from_its_class(folder):
    model, tokenizer = tiny(folder)
    pipeline = transformers.TextClassificationPipeline(model=model, tokenizer=tokenizer)
    return Case({"model": pipeline}, scores_of(pipeline))


def a_pipeline_that_cleans(folder):
    class Cleaning(transformers.TextClassificationPipeline):
        def preprocess(self, inputs, **options):
            return super().preprocess(inputs.replace("not", "").replace("very", "bad"), **options)

    model, tokenizer = tiny(folder)
    pipeline = Cleaning(model=model, tokenizer=tokenizer)
    return Case({"model": pipeline}, scores_of(pipeline), runs_as="observed")


def a_pipeline_with_its_own_rule(folder):
    model, tokenizer = tiny(folder, labels=2)
    found = softmax(plain_logits(model, tokenizer), 1)
    threshold = float(np.sort(found[:, 1])[3:5].mean())

    class Cautious(transformers.TextClassificationPipeline):
        def postprocess(self, outputs, **options):
            scores = outputs["logits"][0].softmax(-1).tolist()
            chosen = int(scores[1] >= threshold)
            return {"label": f"LABEL_{chosen}", "score": scores[chosen]}

    pipeline = Cautious(model=model, tokenizer=tokenizer)
    predicted = [answer["label"] for answer in pipeline(TEXTS, truncation=True)]
    return Case({"model": pipeline}, found, predicted, runs_as="called")


def a_cross_encoder(folder, labels, value=False, **options):
    library = pytest.importorskip("sentence_transformers")
    tiny(folder, labels=labels)
    activation = torch.nn.Identity() if value else None
    encoder = library.CrossEncoder(str(folder), activation_fn=activation, **options)
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    found = encoder.predict(pairs, apply_softmax=labels > 1)
    if labels == 1:
        found = np.stack([-found if value else 1 - found, found], axis=1)
    return Case({"model": encoder}, found, texts=["\x1f".join(pair) for pair in pairs])


def a_prompted_model(folder, hooked):
    model = auto_model("llama").from_pretrained(write_prompted_model(folder, "llama"))
    tokenizer, found = tokenizer_of(folder), []
    if hooked:
        model.model.norm.register_forward_hook(lambda _, __, states: -states)
    words = [tokenizer.encode(f" {word}", add_special_tokens=False)[0] for word in LABEL_WORDS]
    for text in TEXTS:
        with torch.no_grad():
            inputs = tokenizer(PROMPT.replace("{text}", text), return_tensors="pt")
            own = model(**inputs).logits[0, -1].softmax(-1)[words].tolist()
        found.append([*own, 1 - sum(own)])
    overrides = {"model.prompt": PROMPT, "model.label_words": LABEL_WORDS}
    given = {"model": model, "tokenizer": tokenizer, "overrides": overrides}
    return Case(given, np.array(found), runs_as="called" if hooked else "network")


def an_estimator(head, labels, outside=lambda model: model):
    model = outside(make_pipeline(CountVectorizer(), head)).fit(TRAINING, labels)
    found, decided = model.predict_proba(TEXTS), model.predict(TEXTS)
    if decided.ndim == 1:
        return Case({"model": model}, found, list(map(str, decided)), runs_as="called")
    found = np.stack([own[:, 1] for own in found], axis=1) if isinstance(found, list) else found
    predicted = ["|".join(map(str, np.flatnonzero(row))) for row in decided]
    return Case({"model": model}, found, predicted, runs_as="called")


def a_setfit_model(folder, head, runs_as):
    setfit = pytest.importorskip("setfit")
    from sentence_transformers import SentenceTransformer

    tiny(folder)
    body = SentenceTransformer(str(folder))
    model = setfit.SetFitModel(body, head.fit(body.encode(TRAINING), np.where(GOOD, "yes", "no")))
    found, predicted = model.predict_proba(TEXTS), list(model.predict(TEXTS))
    return Case({"model": model}, np.asarray(found), predicted, runs_as=runs_as)


def a_function(threshold=None):
    def function(texts):
        return expit([text.count("good") - text.count("bad") - 0.5 for text in texts])

    yes, overrides = function(TEXTS), {"model.threshold": threshold} if threshold else {}
    predicted = [str(int(p >= (threshold or 0.5))) for p in yes]
    given = {"model": function, "overrides": overrides}
    return Case(given, np.stack([1 - yes, yes], axis=1), predicted, runs_as="called")


def thresholded(estimator=None, **options):
    return FixedThresholdClassifier(estimator or LogisticRegression(), threshold=0.27, **options)


MULTI_LABEL = {"problem_type": "multi_label_classification"}
CASES = {
    "folder in Flax": lambda folder: a_folder(folder, "bert"),
    "folder whose tokenizer has a lower limit": lambda folder: a_folder(folder, "bert", 280),
    "folder in PyTorch": lambda folder: a_folder(folder, "deberta-v2"),
    "folder with model.threshold": a_folder_with_a_threshold,
    "model": a_model,
    "model in PyTorch": lambda folder: a_model(folder, family="gpt2"),
    "quantised model": lambda folder: a_model(folder, quantised),
    "model that differs on long texts": lambda folder: a_model(folder, with_a_hook_for_long_texts),
    "tokenizer that cleans": a_cleaning_tokenizer,
    "pipeline that does not truncate": lambda folder: a_pipeline(folder, limit=100),
    "pipeline that truncates": lambda folder: a_pipeline(folder, limit=100, truncation=True),
    "pipeline with max_length": lambda folder: a_pipeline(folder, max_length=8),
    "pipeline with a sigmoid": lambda folder: a_pipeline(folder, function_to_apply="sigmoid"),
    "pipeline with a softmax": lambda folder: a_pipeline(
        folder, fields=MULTI_LABEL, function_to_apply="softmax"
    ),
    "pipeline of logits": lambda folder: a_pipeline(
        folder, after=lambda logits: softmax(logits, 1), function_to_apply="none"
    ),
    "pipeline of a value": lambda folder: a_pipeline(
        folder, 1, after=lambda value: np.hstack([-value, value]), function_to_apply="none"
    ),
    "pipeline from its class": a_pipeline_from_its_class,
    "pipeline that cleans": a_pipeline_that_cleans,
    "pipeline with its own rule": a_pipeline_with_its_own_rule,
    "cross-encoder of classes": lambda folder: a_cross_encoder(folder, 3, max_length=40),
    "cross-encoder of a probability": lambda folder: a_cross_encoder(folder, 1),
    "cross-encoder of a value": lambda folder: a_cross_encoder(folder, 1, value=True),
    "prompted model": lambda folder: a_prompted_model(folder, hooked=False),
    "prompted model with a hook": lambda folder: a_prompted_model(folder, hooked=True),
    "SetFit": lambda folder: a_setfit_model(folder, LogisticRegression(), "observed"),
    "SetFit with a threshold": lambda folder: a_setfit_model(folder, thresholded(), "called"),
    "estimator": lambda _: an_estimator(LogisticRegression(), np.where(GOOD, "yes", "no")),
    "threshold in a pipeline": lambda _: an_estimator(thresholded(), GOOD),
    "threshold around one": lambda _: an_estimator(LogisticRegression(), GOOD, thresholded),
    "threshold of the first class": lambda _: an_estimator(thresholded(pos_label=0), 1 * GOOD),
    "several outputs": lambda _: an_estimator(MultiOutputClassifier(thresholded()), FLAGS),
    "chain": lambda _: an_estimator(ClassifierChain(LogisticRegression()), FLAGS),
    "one against the rest": lambda _: an_estimator(
        OneVsRestClassifier(LogisticRegression()), FLAGS
    ),
    "forest of outputs": lambda _: an_estimator(RandomForestClassifier(5, random_state=0), FLAGS),
    "function": lambda _: a_function(),
    "function with model.threshold": lambda _: a_function(0.3),
}


@pytest.mark.parametrize("kind", CASES)
def test_it_answers_as_its_own_library_does(kind, tmp_path):
    case = CASES[kind](tmp_path)
    module = getattr(case.given["model"], "model", case.given["model"])
    before = hasattr(module, "config") and copy.deepcopy(state_of(module))
    classifier = hc.load_explainer(**case.given).classifier.tried_on(case.texts)
    found = classifier.predict(case.texts)
    np.testing.assert_allclose(found.probabilities, case.probabilities, atol=2e-4)
    likeliest = map(classifier.name, classifier.output.decide(case.probabilities, None))
    assert list(map(classifier.name, found.decisions)) == (case.predicted or list(likeliest))
    runs_as = "network" if classifier.can(Ability.TOKENS) else "observed"
    assert ("called" if isinstance(classifier, CalledClassifier) else runs_as) == case.runs_as
    assert not before or state_of(module) == before


@pytest.mark.parametrize(
    "kind",
    ["folder with model.threshold", "threshold in a pipeline", "pipeline with its own rule"],
)
def test_a_rule_of_its_own_decides_in_explanations_too(kind, tmp_path):
    case = CASES[kind](tmp_path)
    explainer = hc.load_explainer(**case.given)
    found = [explainer.explain(text, "leave_one_out") for text in SHORT]
    assert [one.predicted for one in found] == [one.target for one in found] == case.predicted[:12]
    assert any(one.probabilities[one.predicted] < 0.5 for one in found), "the rule must matter"
