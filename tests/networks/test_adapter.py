import importlib.util
import json

import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax import UserError
from hiconcept_jax.explain.queries import classify_texts
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier
from tests.support.live import logits_of, save_tiny, state_of, tokenizer_of
from tests.support.runs import Project, random_texts, read_csv, write_csv

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = random_texts(5)


def assert_matches(model, folder, tokenizer_folder, cache, **settings):
    classifier = load_classifier(ModelSettings(name=str(folder), **settings), cache)
    assert isinstance(classifier, AdaptedClassifier)
    batch = classifier.prepare(TEXTS).batch(np.arange(len(TEXTS)), 32)
    logits = classifier.psi(-1)(*classifier.phi(-1)(batch))
    np.testing.assert_allclose(logits, logits_of(model, tokenizer_folder, TEXTS), atol=1e-4)


def test_a_model_that_reads_its_padding_matches_transformers(tmp_path):
    assert_matches(save_tiny(tmp_path, "xlnet"), tmp_path, tmp_path, tmp_path / "cache")


def test_a_bin_only_checkpoint(tmp_path):
    model = save_tiny(tmp_path, "bert")
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_matches(model, tmp_path, tmp_path, tmp_path / "cache")


def test_a_peft_adapter_with_its_own_number_of_classes(tmp_path):
    peft = pytest.importorskip("peft")
    save_tiny(tmp_path / "base", "bert").bert.save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "base", num_labels=4
    )
    lora = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    model = peft.get_peft_model(base, lora).eval()
    model.save_pretrained(tmp_path / "lora")
    assert_matches(model, tmp_path / "lora", tmp_path / "base", None, output="softmax")
    before, tokenizer = state_of(model.train()), tokenizer_of(tmp_path / "base")
    live = hc.load_explainer(model, tokenizer=tokenizer).classifier
    expected = logits_of(model, tmp_path / "base", TEXTS).softmax(-1)
    np.testing.assert_allclose(classify_texts(live, TEXTS), expected, atol=1e-4)
    assert state_of(model) == before


def test_train_on_gpt2_gives_the_predictions_of_transformers(tmp_path):
    model = save_tiny(tmp_path / "model", "gpt2")
    write_csv(tmp_path / "texts.csv", ["text"], [[text] for text in random_texts(60)])
    assert Project(tmp_path).train() == 0
    rows = read_csv(tmp_path / "run/predictions.csv")
    expected = logits_of(model, tmp_path / "model", [row["text"] for row in rows])
    assert [row["predicted"] for row in rows] == [f"LABEL_{i}" for i in expected.argmax(1).tolist()]


def test_a_models_own_code_runs_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    folder, marker = tmp_path / "model", tmp_path / "ran"
    model = save_tiny(folder, "bert")
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(marker)!r}, 'w').close()\n"
        "class Own(transformers.BertForSequenceClassification): pass\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForSequenceClassification": "own.Own"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="trust_remote_code"):
        load_classifier(ModelSettings(name=str(folder)), tmp_path / "cache")
    assert not marker.exists()
    assert_matches(model, folder, folder, tmp_path / "cache", trust_remote_code=True)
    assert marker.exists()


def test_refusals(tmp_path, monkeypatch):
    model = save_tiny(tmp_path, "gpt2")
    with pytest.raises(UserError, match="Use 0 to 1"):
        load_classifier(ModelSettings(name=str(tmp_path), layer=2), tmp_path / "cache")
    with pytest.raises(UserError, match="takes no prompt"):
        load_classifier(ModelSettings(name=str(tmp_path), prompt="A {text}"), tmp_path / "cache")
    headless = {name: w for name, w in model.state_dict().items() if name != "score.weight"}
    model.save_pretrained(tmp_path, state_dict=headless)
    with pytest.raises(UserError, match=r"score\.weight"):
        load_classifier(ModelSettings(name=str(tmp_path)), tmp_path / "cache")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install torch"):
        load_classifier(ModelSettings(name=str(tmp_path)), tmp_path / "cache")
