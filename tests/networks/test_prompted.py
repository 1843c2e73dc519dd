"""T5 and Llama against transformers."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.loading.weights import named_weights
from tests.support.prompted import LABEL_WORDS, PROMPT, auto_model, write_prompted_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = ["the story was not good", "", "slow é plot " + "and very dull " * 22]
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}
MODELS = {
    "t5": ("t5", {}),
    "flan-t5": ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "llama-3": ("llama", {"rope_parameters": LLAMA_3, "dtype": "bfloat16", "shard_size": "20KB"}),
    "mistral": ("mistral", {"rope_parameters": LINEAR}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
}
apply = jax.jit(lambda head, values, mask: head(values, mask))


def settings_for(name, **changes):
    return ModelSettings(**{"name": name, "prompt": PROMPT, "label_words": LABEL_WORDS} | changes)


def reference(settings, family, texts, labels, hole=None):
    """Each text alone, as one string, through transformers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.name)
    model = auto_model(family).from_pretrained(settings.name, dtype=torch.float32)
    start = {"decoder_input_ids": torch.tensor([[0]])} if family == "t5" else {}
    rows = []
    for text in texts:
        ids = tokenizer(settings.prompt.replace("{text}", text), return_tensors="pt").input_ids
        mask = torch.ones_like(ids)
        if hole is not None:
            mask[0, hole] = 0
        with torch.no_grad():
            logits = model(input_ids=ids, attention_mask=mask, **start).logits[0, -1]
        rest = np.delete(logits.double().numpy(), labels)
        rows.append([*logits[list(labels)].tolist(), np.logaddexp.reduce(rest)])
    return np.array(rows)


def padded(classifier, texts):
    inputs = classifier.prepare(texts)
    return inputs.batch(np.arange(len(texts)), inputs.lengths.max() + 3)


def split_logits(classifier, layer, batch):
    values, mask = classifier.phi(layer)(batch)
    return apply(classifier.psi(layer), np.where(mask[..., None], values, np.nan), mask)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize("model", MODELS)
def test_every_split_of_a_padded_batch_matches_each_text_alone(model, tmp_path):
    family, fields = MODELS[model]
    settings = settings_for(write_prompted_model(tmp_path / "model", family, **fields))
    classifier = load_classifier(settings, tmp_path)
    assert classifier.class_names == ("bad", "great", "Other")
    expected = reference(settings, family, TEXTS, classifier.label_tokens)
    batch = padded(classifier, TEXTS)
    np.testing.assert_allclose(classifier.logits(batch), expected, atol=1e-4)
    for layer in range(-1, classifier.depth):
        np.testing.assert_allclose(split_logits(classifier, layer, batch), expected, atol=1e-4)

    batch.mask[0, 1] = False
    hole = len(classifier.tokenizer.prefix) + 1
    expected = reference(settings, family, TEXTS[:1], classifier.label_tokens, hole)
    np.testing.assert_allclose(split_logits(classifier, 1, batch)[:1], expected, atol=1e-4)


def test_a_prompt_with_no_prefix_and_bfloat16_weights(tmp_path):
    name = write_prompted_model(tmp_path / "model", "llama", attention_bias=True, mlp_bias=True)
    described = json.loads((tmp_path / "model/tokenizer.json").read_text())
    (tmp_path / "model/tokenizer.json").write_text(json.dumps(described | {"post_processor": None}))
    settings = settings_for(name, prompt="{text} was")
    for dtype, tolerance in [("float32", 1e-4), ("bfloat16", 0.15)]:
        classifier = load_classifier(dataclasses.replace(settings, dtype=dtype), tmp_path)
        assert classifier.body.prefix is None
        expected = reference(settings, "llama", TEXTS, classifier.label_tokens)
        found = split_logits(classifier, 1, padded(classifier, TEXTS))
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_t5_is_differentiable_and_saved_whole(tmp_path):
    classifier = load_classifier(settings_for(write_prompted_model(tmp_path, "t5")), tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    named = named_weights(*classifier.trainable())
    np.testing.assert_equal(named, saved)
    batch = padded(classifier, TEXTS[:2])
    gradient = jax.jit(jax.grad(lambda network: network(batch, None).sum()))(
        classifier.trainable()[1]
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert np.abs(gradient.blocks.positions.table).max() > 0


def test_what_decides_the_fingerprint_and_what_is_refused(tmp_path):
    name = write_prompted_model(tmp_path, "mistral", max_position_embeddings=100)
    config = json.loads((tmp_path / "config.json").read_text())

    def opened(fields=None, **changes):
        (tmp_path / "config.json").write_text(json.dumps(config | (fields or {})))
        return load_classifier(settings_for(name, **changes), tmp_path)

    variants = [{}, {"prompt": "a " + PROMPT}, {"label_words": ("great", "bad")}]
    assert len({opened(**changes).fingerprint for changes in variants}) == 3
    classifier = opened(class_names=("no", "yes"))
    assert (classifier.class_names, classifier.max_length) == (("no", "yes", "Other"), 100)
    classifier.psi(-1)
    assert "body" not in vars(classifier)
    with pytest.raises(UserError, match=r"Set model\.prompt"):
        opened(prompt="")
    with pytest.raises(UserError, match="yarn"):
        opened({"rope_scaling": {"type": "yarn", "factor": 4}})
    with pytest.raises(UserError, match="takes no prompt"):
        opened({"architectures": ["MistralForSequenceClassification"]})


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "family", "layer"),
    [("google/flan-t5-small", "t5", 7), ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", 28)],
)
def test_real_checkpoints(name, family, layer, tmp_path):
    prompt = "Is this review negative or positive?\nReview: {text}\nAnswer:"
    settings = settings_for(name, prompt=prompt, label_words=("negative", "positive"))
    texts = ["A joy.", "Two dull hours, and the café scene drags."]
    classifier = load_classifier(settings, tmp_path)
    expected = reference(settings, family, texts, classifier.label_tokens)
    for split in (-1, layer):
        found = split_logits(classifier, split, padded(classifier, texts))
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_label_bias_moves_only_its_words_and_makes_another_model(tmp_path):
    name = write_prompted_model(tmp_path / "model", "llama")
    plain, biased = (
        load_classifier(settings_for(name, label_bias=bias), tmp_path)
        for bias in ((), ("2", "-.5"))
    )
    values, mask = np.random.default_rng(0).normal(size=(3, 1, 16)), np.ones((3, 1), bool)
    moved = biased.psi(-1)(values, mask) - plain.psi(-1)(values, mask)
    np.testing.assert_allclose(moved, [[2, -0.5, 0]] * 3, atol=1e-5)
    assert plain.fingerprint != biased.fingerprint


@pytest.mark.parametrize("bias", [("1",), ("1", "nan"), ("1", "much")])
def test_a_label_bias_needs_a_number_for_each_word(bias):
    with pytest.raises(UserError, match="label_bias"):
        settings_for("model", label_bias=bias)
