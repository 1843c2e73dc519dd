"""Models in memory, in the states and wrappings that a notebook leaves them in."""

import huggingface_hub
import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.networks.forward import activations_of
from tests.support.live import logits_of, save_tiny, state_of, tokenizer_of, torch, transformers
from tests.support.runs import random_texts

TEXTS = random_texts(4)


def opened(model, folder):
    return hc.load_explainer(model, tokenizer=tokenizer_of(folder)).classifier.tried_on(TEXTS)


def assert_predicts(classifier, logits, texts=TEXTS):
    found = activations_of(classifier, -1, texts).probabilities
    np.testing.assert_allclose(found, logits.softmax(-1), atol=1e-4)


def test_gradients_flow_under_inference_mode(tmp_path):
    classifier = opened(save_tiny(tmp_path, "gpt2"), tmp_path)
    states, mask = classifier.phi(1)(classifier.prepare(TEXTS).batch(np.arange(4), 16))
    gradient = jax.grad(lambda values: classifier.psi(1)(values, mask)[:, 0].sum())
    with torch.inference_mode():
        found = np.asarray(gradient(states))
    np.testing.assert_allclose(found, gradient(states), atol=1e-6)


def test_a_split_is_checked_at_the_layer_that_is_asked_for(tmp_path):
    model = save_tiny(tmp_path, "deberta-v2", conv_kernel_size=3)
    classifier = opened(model, tmp_path)
    with pytest.raises(hc.UserError, match="at layer 0 do not decide"):
        classifier.psi(0)
    states = classifier.phi(1)(classifier.prepare(TEXTS).batch(np.arange(4), 16))
    expected = logits_of(model, tmp_path, TEXTS)
    np.testing.assert_allclose(classifier.psi(1)(*states), expected, atol=1e-4)


def test_a_wrapper_that_returns_a_dict_and_takes_no_segments(tmp_path):
    class Wrapper(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner, self.config = inner, inner.config

        def forward(self, input_ids, attention_mask):
            return {"logits": self.inner(input_ids, attention_mask).logits}

    model = save_tiny(tmp_path, "bert")
    expected = logits_of(model, tmp_path, ["good [SEP] bad film"])
    assert_predicts(opened(Wrapper(model), tmp_path), expected, ["good\x1fbad film"])
    Wrapper.forward = lambda self, ids: None
    with pytest.raises(hc.UserError, match="takes no input_ids"):
        opened(Wrapper(model), tmp_path)


@pytest.mark.parametrize(("change", "linear"), [(lambda y: y / 3, True), (lambda y: y**3, False)])
def test_a_hook_on_the_last_layer_counts(tmp_path, change, linear):
    model = save_tiny(tmp_path, "bert")
    model.classifier.register_forward_hook(lambda _, __, logits: change(logits))
    classifier = opened(model, tmp_path)
    assert_predicts(classifier, logits_of(model, tmp_path, TEXTS))
    assert classifier.can(Ability.SPLIT) == linear


def test_lora_on_the_head_is_part_of_the_last_layer(tmp_path):
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(target_modules=["score"], init_lora_weights=False, lora_dropout=0.5)
    model = peft.get_peft_model(save_tiny(tmp_path, "llama"), lora).train()
    before, classifier = state_of(model), opened(model, tmp_path)
    assert classifier.can(Ability.SPLIT)
    assert_predicts(classifier, logits_of(model, tmp_path, TEXTS))
    assert state_of(model) == before


def test_another_active_adapter_is_another_model(tmp_path):
    peft = pytest.importorskip("peft")
    lora = {"target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}
    model = peft.get_peft_model(save_tiny(tmp_path, "llama"), peft.LoraConfig(**lora))
    model.add_adapter("other", peft.LoraConfig(**lora))
    first = opened(model, tmp_path).fingerprint
    model.set_adapter("other")
    assert opened(model, tmp_path).fingerprint != first


def test_a_saved_prompt_tuning_adapter_opens(tmp_path):
    peft = pytest.importorskip("peft")
    tuning = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3)
    model = peft.get_peft_model(save_tiny(tmp_path / "base", "bert"), tuning)
    model.peft_config["default"].base_model_name_or_path = str(tmp_path / "base")
    model.save_pretrained(tmp_path / "adapter")
    classifier = hc.load_explainer(model=tmp_path / "adapter").classifier
    assert_predicts(classifier, logits_of(model, tmp_path / "base", TEXTS))


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_using_the_tokenizer_leaves_the_fingerprint_as_it_is(tmp_path, family):
    given = {"model": save_tiny(tmp_path, family), "tokenizer": tokenizer_of(tmp_path)}
    first = hc.load_explainer(**given).classifier.tried_on(TEXTS).fingerprint
    given["tokenizer"](TEXTS, padding=True, truncation=True, max_length=5)
    assert hc.load_explainer(**given).classifier.tried_on(TEXTS).fingerprint == first


def test_an_added_token_without_an_embedding_is_refused(tmp_path):
    model, tokenizer = save_tiny(tmp_path, "gpt2"), tokenizer_of(tmp_path)
    tokenizer.add_tokens(["<url>"])
    with pytest.raises(hc.UserError, match="no embedding"):
        hc.load_explainer(model, tokenizer=tokenizer).explain("a <url>")


def test_a_generative_model_asks_for_a_prompt_and_opens_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    folder = tmp_path / "models--someone--tiny/snapshots" / ("a" * 40)
    model = transformers.AutoModelForCausalLM.from_config(save_tiny(folder, "llama").config)
    model.save_pretrained(folder)
    backend = tokenizer_of(folder).backend_tokenizer
    backend.post_processor = None  # A prompt can't end in [SEP].
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    with pytest.raises(hc.UserError, match=r"Set model\.prompt"):
        opened(model, folder)

    settings = {"model.name": "someone/tiny", "model.revision": "a" * 40}
    with pytest.raises(hc.UserError, match=r"Set model\.prompt"):
        hc.load_explainer("custom", settings)
    cached = huggingface_hub.snapshot_download

    def download(*arguments, local_files_only, **options):
        if not local_files_only:
            pytest.fail("A cached model asked the Hub.")
        return cached(*arguments, local_files_only=True, **options)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    settings |= {"model.prompt": "the {text} is", "model.label_words": "good,bad"}
    assert hc.load_explainer("custom", settings).classifier.class_names[:2] == ("good", "bad")
