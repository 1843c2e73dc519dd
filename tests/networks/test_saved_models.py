"""Folders as PEFT, transformers and the Hub's cache leave them."""

import functools
import json
import socket

import huggingface_hub
import numpy as np
import pytest

from hiconcept_jax import UserError
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.dispatch import load_classifier
from tests.support.live import logits_of, save_tiny, tokenizer_of, torch, transformers
from tests.support.runs import random_texts

peft = pytest.importorskip("peft")

TEXTS = random_texts(4)
MULTI_LABEL = "multi_label_classification"


def opened(folder, cache=None, **settings):
    return load_classifier(ModelSettings(str(folder), **settings), cache)


def assert_predicts(classifier, expected, texts=TEXTS):
    found = activations_of(classifier, -1, texts).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-4)


def save_base(folder, family, bare=True, **fields):
    model = save_tiny(folder, family, **fields)
    (model.base_model if bare else model).save_pretrained(folder)
    return functools.partial(
        transformers.AutoModelForSequenceClassification.from_pretrained,
        folder,
        ignore_mismatched_sizes=True,
    )


def save_lora(folder, base, targets=("query",), safe_serialization=True):
    lora = peft.LoraConfig(task_type="SEQ_CLS", target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(base, lora).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(folder, safe_serialization=safe_serialization)
    return model


@pytest.mark.parametrize("safe", [True, False])
def test_lora_on_distilbert_whose_head_has_two_layers(tmp_path, safe):
    base = save_base(tmp_path, "distilbert", hidden_dim=32)(num_labels=4)
    model = save_lora(tmp_path / "lora", base, ["q_lin"], safe)
    expected = logits_of(model, tmp_path, TEXTS).softmax(-1)
    assert_predicts(opened(tmp_path / "lora", output="softmax"), expected)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "embed_tokens"]])
def test_lora_on_a_llama_with_an_added_pad_token(tmp_path, targets):
    base, lora = save_base(tmp_path, "llama", pad_token_id=None)(), tmp_path / "lora"
    tokenizer, texts = tokenizer_of(tmp_path), [*TEXTS, "good <pad> film"]
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    base.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=8)
    base.config.pad_token_id = tokenizer.pad_token_id
    model = save_lora(lora, base, targets)
    tokenizer.save_pretrained(lora)
    expected = logits_of(model, lora, texts).softmax(-1)
    assert_predicts(opened(lora, output="softmax"), expected, texts)


def test_a_new_head_without_a_config_needs_its_output(tmp_path):
    base = save_base(tmp_path, "bert")(num_labels=2, problem_type=MULTI_LABEL)
    model, lora, cache = save_lora(tmp_path / "lora", base), tmp_path / "lora", tmp_path / "cache"
    logits = logits_of(model, tmp_path, TEXTS)
    softmax, multi_label = (opened(lora, cache, output=o) for o in ("softmax", "multi_label"))
    assert_predicts(softmax, logits.softmax(-1))
    assert_predicts(multi_label, logits.sigmoid())
    assert softmax.fingerprint != multi_label.fingerprint
    with pytest.raises(UserError, match=r"model\.output=softmax or model\.output=multi_label"):
        opened(lora, cache)
    with pytest.raises(UserError, match="has 2 logits"):
        opened(lora, output="one_logit")

    model.config.save_pretrained(lora)
    assert_predicts(opened(lora, cache), logits.sigmoid())
    assert opened(lora, output="multi_label").fingerprint == opened(lora).fingerprint
    with pytest.raises(UserError, match="contradicts problem_type"):
        opened(lora, output="softmax")


def test_a_base_that_classifies_speaks_for_a_head_of_its_own_size(tmp_path):
    load = save_base(tmp_path, "bert", bare=False, id2label=dict(enumerate("abc")))
    model = save_lora(tmp_path / "same", load())
    classifier = opened(tmp_path / "same")
    assert classifier.class_names == ("a", "b", "c")
    assert_predicts(classifier, logits_of(model, tmp_path, TEXTS).softmax(-1))
    assert opened(tmp_path / "same", output="softmax").fingerprint == classifier.fingerprint

    model = save_lora(tmp_path / "other", load(num_labels=1))
    with pytest.raises(UserError, match=r"model\.output=one_logit or model\.output=regression"):
        opened(tmp_path / "other")
    values = logits_of(model, tmp_path, TEXTS)
    classifier = opened(tmp_path / "other", output="regression")
    assert_predicts(classifier, torch.cat([-values, values], dim=1))


def test_the_output_completes_a_whole_models_config(tmp_path):
    expected = logits_of(save_tiny(tmp_path, "gpt2"), tmp_path, TEXTS).sigmoid()
    assert_predicts(opened(tmp_path, output="multi_label"), expected)
    with pytest.raises(UserError, match=r"model\.output"):
        opened(tmp_path, output="sigmoid")


@pytest.mark.parametrize("saved_as", ["MyNet", "Renamed"])
def test_a_models_own_class_may_have_any_name(tmp_path, monkeypatch, saved_as):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    folder = tmp_path / "model"
    save_tiny(folder, "bert")
    (folder / "net.py").write_text(
        "import transformers\n"
        "class MyNet(transformers.BertForSequenceClassification):\n"
        "    def forward(self, input_ids, attention_mask=None):\n"
        "        return {'logits': 2 * super().forward(input_ids, attention_mask).logits}\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForSequenceClassification": "net.MyNet"}
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [saved_as]}))
    with pytest.raises(UserError, match="trust_remote_code"):
        opened(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, trust_remote_code=True
    )
    inputs = tokenizer_of(folder)(TEXTS, padding=True, return_tensors="pt")
    expected = model(inputs.input_ids, inputs.attention_mask)["logits"].softmax(-1).detach()
    assert_predicts(opened(folder, trust_remote_code=True), expected)


@pytest.mark.parametrize("offline", [True, False])
def test_a_cache_that_lacks_files_which_transformers_never_reads(tmp_path, monkeypatch, offline):
    repository, commit = tmp_path / "models--someone--tiny", "a" * 40
    snapshot = repository / "snapshots" / commit
    expected = logits_of(save_tiny(snapshot, "bert"), snapshot, TEXTS).softmax(-1)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    listed = [*(path.name for path in snapshot.iterdir()), "vocab.txt", "special_tokens_map.json"]
    trees = pytest.importorskip("huggingface_hub._tree_cache")
    entry = trees.TreeCacheEntry(size=1, blob_id="b" * 40)
    trees.write_tree_cache(str(repository), commit, dict.fromkeys(listed, entry))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:  # Bound but not listening, so it refuses every connection.
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        download = functools.partial(huggingface_hub.snapshot_download, endpoint=endpoint)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        assert_predicts(opened("someone/tiny"), expected)
