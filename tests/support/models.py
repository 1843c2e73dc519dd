"""A tiny random BERT in the Hugging Face format, written without torch."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

WORDS = (  # noqa: SIM905
    "the a this it is was and but not very film movie plot acting story music ending actor "
    "good great wonderful funny moving superb loved best bad awful boring dull slow poor hated "
    "worst i really quite too of with"
).split()
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", "!", "##s", *WORDS]


def write_tiny_classifier(
    folder, *, seed=0, class_names=("negative", "positive"), width=32, depth=2, **config
) -> Path:
    """One class name gives a one-logit head. Other keywords go into config.json."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "vocab_size": len(VOCABULARY),
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": 2,
        "intermediate_size": 2 * width,
        "max_position_embeddings": 64,
        "type_vocab_size": 2,
        "id2label": dict(enumerate(class_names)),
        **config,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tiny_tokenizer(folder)
    weights = _random_weights(np.random.default_rng(seed), config)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def write_tiny_tokenizer(folder) -> None:
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))


def _random_weights(rng, config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    weights = {}

    def linear(name, inputs, outputs, gain=1.0):
        weights[f"{name}.weight"] = rng.normal(0, gain * inputs**-0.5, (outputs, inputs))
        weights[f"{name}.bias"] = np.zeros(outputs)

    def norm(name):
        weights[f"{name}.weight"], weights[f"{name}.bias"] = np.ones(width), np.zeros(width)

    # Nothing that all texts share may favour a class: there are no biases, the words average to
    # zero, and positions, segments and special tokens carry nothing.
    words = rng.normal(size=(len(VOCABULARY), width))
    words[-len(WORDS) :] -= words[-len(WORDS) :].mean(axis=0)
    words[: -len(WORDS)] = 0
    positions = np.zeros((config["max_position_embeddings"], width))
    weights["bert.embeddings.word_embeddings.weight"] = words
    weights["bert.embeddings.position_embeddings.weight"] = positions
    weights["bert.embeddings.token_type_embeddings.weight"] = np.zeros((2, width))
    norm("bert.embeddings.LayerNorm")
    for index in range(config["num_hidden_layers"]):
        block = f"bert.encoder.layer.{index}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            linear(f"{block}.attention.{name}", width, width)
        linear(f"{block}.intermediate.dense", width, hidden)
        linear(f"{block}.output.dense", hidden, width, gain=0.3)
        norm(f"{block}.attention.output.LayerNorm")
        norm(f"{block}.output.LayerNorm")
    linear("bert.pooler.dense", width, width)
    linear("classifier", width, len(config["id2label"]), gain=3.0)
    return {name: value.astype(np.float32) for name, value in weights.items()}
