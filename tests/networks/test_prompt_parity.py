"""Sliding windows and start tokens, against transformers."""

import numpy as np
import pytest

from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.ported import DecoderClassifier
from tests.support.live import logits_of, save_tiny, tokenizer_of, torch, transformers
from tests.support.prompted import LABEL_WORDS, PROMPT, write_prompted_model

TEXTS = ["the story was not good", "slow plot " + "and very dull " * 8]
QWEN2 = {"use_sliding_window": True, "sliding_window": 6}


def assert_continues_as_transformers(folder, prompt, layers=(-1,), **options):
    settings = ModelSettings(folder, prompt=prompt, label_words=LABEL_WORDS)
    classifier, tokenizer = load_classifier(settings, None), tokenizer_of(folder)
    model, expected = transformers.AutoModelForCausalLM.from_pretrained(folder), []
    for text in TEXTS:
        ids = tokenizer(prompt.replace("{text}", text), return_tensors="pt", **options).input_ids
        with torch.no_grad():
            expected.append(model(ids).logits[0, -1].softmax(-1)[list(classifier.label_tokens)])
    for layer in layers:
        found = activations_of(classifier, layer, TEXTS).probabilities[:, :2]
        np.testing.assert_allclose(found, torch.stack(expected), rtol=1e-3)
    return classifier


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("mistral", {"sliding_window": 6}),
        ("qwen2", QWEN2 | {"max_window_layers": 1}),
        ("qwen2", QWEN2 | {"layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
def test_a_prefix_and_texts_that_are_longer_than_the_window(tmp_path, family, fields):
    folder = write_prompted_model(tmp_path, family, max_position_embeddings=200, **fields)
    classifier = assert_continues_as_transformers(folder, PROMPT, layers=(-1, 1))
    assert classifier.layout.max_length == 200 and len(classifier.tokenizer.prefix) > 6


def test_a_classifier_with_a_window_runs_in_flax(tmp_path):
    model = save_tiny(tmp_path, "mistral", sliding_window=4, num_key_value_heads=1)
    classifier = load_classifier(ModelSettings(str(tmp_path)), None)
    assert isinstance(classifier, DecoderClassifier)
    expected = logits_of(model, tmp_path, TEXTS).softmax(-1)
    found = activations_of(classifier, -1, TEXTS).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("prompt", ["<s>" + PROMPT, "<s>{text}\n"])
def test_a_start_token_in_the_prompt_is_not_added_again(tmp_path, prompt):
    folder = write_prompted_model(tmp_path, "llama")
    classifier = assert_continues_as_transformers(folder, prompt, add_special_tokens=False)
    ids = [*classifier.tokenizer.prefix, *classifier.prepare(TEXTS).ids[0]]
    assert ids.count(tokenizer_of(folder).bos_token_id) == 1
