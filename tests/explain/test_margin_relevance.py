"""Relevance to the margin: the Flax rules, the PyTorch rules and deletion."""

import dataclasses
import re

import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.relevance import leading_classes, margins_between, word_relevance
from hiconcept_jax.models.settings import ModelSettings, Sizes
from hiconcept_jax.networks.body import _trace
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.loading.live import LiveModel
from hiconcept_jax.networks.pytorch.adapter import LiveTorchClassifier
from hiconcept_jax.networks.scratch.classifier import ARCHITECTURES
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from tests.support.live import logits_of, save_tiny, state_of, tokenizer_of, torch
from tests.support.models import VOCABULARY
from tests.support.prompted import LABEL_WORDS, write_prompted_model
from tests.support.runs import random_texts

TEXTS = [*random_texts(4), "good films, bad!"]


def in_torch(model, folder):
    return LiveTorchClassifier(LiveModel(model, tokenizer_of(folder)), ModelSettings(str(folder)))


def without_constants(model):
    """With no bias, position or special token, the words' parts are all of the margin."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if re.search("bias|position|wpe|token_type|rel_embeddings", name):
                weight.zero_()
        model.get_input_embeddings().weight[:5] = 0
    return model


@pytest.mark.parametrize(
    "family", ["bert", "deberta-v2", "modernbert", "gpt2", "llama", "bart", "xlnet"]
)
def test_in_pytorch_the_parts_add_up_to_the_models_own_margin(tmp_path, family):
    model = without_constants(save_tiny(tmp_path, family)).train()
    before, top = state_of(model), logits_of(model, tmp_path, TEXTS).sort(descending=True)
    with torch.no_grad():
        found = word_relevance(in_torch(model, tmp_path), TEXTS, layer=1)
    expected = (top.values[:, 0] - top.values[:, 1]).numpy()
    assert [list(one.classes) for one in found] == top.indices[
        :, :2
    ].tolist() and expected.min() > 1e-3
    np.testing.assert_allclose([one.margin for one in found], expected, atol=1e-4)
    np.testing.assert_allclose([one.scores.sum() for one in found], expected, atol=1e-3)
    assert state_of(model) == before


def assert_on_the_right_words(model, folder, classifier=None, adds_up=True):
    """The caller has zeroed the embedding of "film", so it alone gets nothing."""
    texts = ["film good bad", "good film bad great good", "bad great film"]
    classifier = classifier or in_torch(model, folder)
    found = word_relevance(classifier, texts, layer=1)
    top = logits_of(model, folder, texts).sort(descending=True).values
    for one, margin in zip(found, (top[:, 0] - top[:, 1]).tolist(), strict=True):
        assert [s == 0 for s in one.scores] == [word.text == "film" for word in one.words]
        assert one.margin == pytest.approx(margin, abs=1e-4)
        assert not adds_up or one.scores.sum() == pytest.approx(margin, abs=2e-3)
        (alone,) = word_relevance(classifier, [one.text], layer=1)
        np.testing.assert_allclose(one.scores, alone.scores, atol=1e-4)
        assert len(one.states) == len(one.words)
        if not classifier.depth:  # The states are then the embeddings.
            np.testing.assert_array_equal(one.states.astype(float).any(axis=1), one.scores != 0)


def with_blank_film(folder, family):
    model = without_constants(save_tiny(folder, family))
    model.get_input_embeddings().weight.data[VOCABULARY.index("film")] = 0
    model.save_pretrained(folder)
    return model


def test_longformer_pads_the_text_itself(tmp_path):
    model = with_blank_film(tmp_path, "longformer")
    assert not in_torch(model, tmp_path).depth
    assert_on_the_right_words(model, tmp_path)


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        ("bert", "PromptTuning", {"task_type": "SEQ_CLS", "num_virtual_tokens": 3}),
        ("llama", "PromptTuning", {"task_type": "SEQ_CLS", "num_virtual_tokens": 3}),
        ("llama", "Lora", {"target_modules": ["score", "v_proj"], "init_lora_weights": False}),
        ("bert", "Lora", {"task_type": "SEQ_CLS", "init_lora_weights": False}),
    ],
)
def test_under_a_peft_adapter(tmp_path, family, kind, options):
    peft = pytest.importorskip("peft")
    config = getattr(peft, f"{kind}Config")(**options)
    model = peft.get_peft_model(with_blank_film(tmp_path, family), config)
    before = state_of(model)
    # A tuned prompt has a part of the margin, too.
    assert_on_the_right_words(model, tmp_path, adds_up=kind == "Lora")
    assert state_of(model) == before


def test_in_a_wrapper_that_does_not_name_its_embeddings(tmp_path):
    class Wrapper(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner, self.config = inner, inner.config

        def forward(self, input_ids, attention_mask=None, token_type_ids=None):
            return self.inner(input_ids, attention_mask, token_type_ids)

    assert_on_the_right_words(Wrapper(with_blank_film(tmp_path, "bert")), tmp_path)


@pytest.mark.parametrize("family", ["deberta-v2", "modernbert", "gpt2"])
@pytest.mark.parametrize("made_inside", ["nothing", "model", "classifier"])
def test_under_inference_mode(tmp_path, family, made_inside):
    model = with_blank_film(tmp_path, family)
    with torch.inference_mode():
        if made_inside == "model":
            model = with_blank_film(tmp_path, family)
        before, files = state_of(model), ModelSettings(str(tmp_path))
        classifier = load_classifier(files, None) if made_inside == "classifier" else None
        assert_on_the_right_words(model, tmp_path, classifier)
    assert state_of(model) == before


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_flax_gives_each_word_what_pytorch_gives_it(tmp_path, family):
    model = save_tiny(tmp_path, family)
    ported = load_classifier(ModelSettings(str(tmp_path)), None)
    pairs = zip(
        *(word_relevance(c, TEXTS, 1, (2, 0)) for c in (ported, in_torch(model, tmp_path))),
        strict=True,
    )
    for ours, theirs in pairs:
        assert ours.classes == (2, 0) and np.abs(ours.scores).max() > 1e-3
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)
        np.testing.assert_allclose(
            *(one.states.astype(float) for one in (ours, theirs)), atol=0.03, rtol=0.01
        )


@pytest.mark.parametrize(
    ("family", "fields"), [("t5", {"feed_forward_proj": "gated-gelu"}), ("t5", {}), ("llama", {})]
)
def test_in_a_prompted_model_all_tokens_add_up(tmp_path, family, fields):
    folder = write_prompted_model(tmp_path, family, **fields)
    classifier = load_classifier(
        ModelSettings(folder, prompt="{text}:", label_words=LABEL_WORDS), None
    )
    body, head = classifier.body, classifier.head
    if family == "t5":  # The decoder's start token is a constant.
        body = dataclasses.replace(body, words=body.words.at[body.start_token].set(0))
    else:  # And so is a cached prefix.
        body = dataclasses.replace(body, prefix=None)
    classifier.body, batch = body, classifier.prepare(TEXTS).batch(np.arange(5), 32)
    vectors, _, parts = classifier.trace(
        batch, 1, jax.tree_util.Partial(lambda x: x @ head.weight[7])
    )
    np.testing.assert_allclose(parts.sum(axis=1), vectors @ head.weight[7], atol=2e-3)
    np.testing.assert_allclose(vectors, classifier.phi(-1)(batch)[0][:, 0], atol=1e-4)


@pytest.mark.parametrize("architecture", ["lstm", "cnn"])
def test_in_a_network_from_scratch_the_words_add_up(architecture):
    sizes, build = Sizes(8, 1, 6, kernel=3), ARCHITECTURES[architecture].random
    network = jax.tree.map(lambda x: 3 * x * (x.ndim > 1), build(jax.random.key(0), sizes, 9, 2))
    tokens = Tokens(np.arange(1, 9)[None], np.arange(8)[None] < 6, np.zeros((1, 8), int))
    vectors, _, parts = _trace(network, tokens, jax.tree_util.Partial(lambda x: x.sum(axis=1)), 0)
    assert parts.sum() == pytest.approx(float(vectors.sum()), abs=1e-4) and not parts[0, 6:].any()


def test_a_function_gets_it_by_deletion_within_its_budget():
    weights, calls = {"good": 2.0, "bad": -0.5}, []

    def predict(texts):
        calls.extend(texts)
        return [1 / (1 + np.exp(-0.1 - sum(weights.get(w, 0) for w in t.split()))) for t in texts]

    explainer = hc.load_explainer(predict, {"phrases.max_calls": 5})
    assert explainer.explain("good not bad", "relevance").scores == pytest.approx(
        [2, 0, -0.5], abs=1e-4
    )
    calls.clear()
    found = explainer.explain("good " + "so " * 39, "relevance")
    assert sum(found.scores) == pytest.approx(2, abs=1e-3) and len(set(calls)) <= 5


def test_a_prompted_models_rival_is_a_label_word_and_not_other():
    logits = np.array([[0.0, 3, 2], [1, 0, 5]])
    classes = leading_classes(Output.LABEL_WORDS, logits)
    assert classes.tolist() == [[1, 0], [2, 0]]
    assert margins_between(logits, classes).tolist() == [3, 4]
