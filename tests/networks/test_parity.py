"""The Flax encoders against transformers."""

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import ByteLevelBPETokenizer

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.loading.weights import named_weights
from hiconcept_jax.networks.tokenizing import packing
from hiconcept_jax.text.pairs import join_pair, split_pair
from tests.support.models import WORDS, write_tiny_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LENGTH = 24
TEXTS = [
    "The film was not good, but I loved the music!",
    "",
    "awful <pad> plot é 电影",
    join_pair("is it good", "it is very dull"),
    "slow and boring " * 20,
    join_pair("great story " * 20, "poor acting " * 9),
]


def write_tokenizer(folder, family):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "roberta":
        trained = ByteLevelBPETokenizer()
        trained.train_from_iterator(WORDS * 2, special_tokens=special, show_progress=False)
        trained.save_model(str(folder))
    elif family == "xlm-roberta":
        pieces = [*special, "▁", *(f"▁{word}" for word in WORDS)]
        tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
        tokenizer.save_pretrained(folder)
    else:
        write_tiny_tokenizer(folder)
        (folder / "tokenizer_config.json").unlink()  # The family then picks the class.


def write_model(folder, family, dtype=torch.float32, shard_size="1GB", **fields):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 24
    positions = LENGTH + 2 * ("roberta" in family)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=400, max_position_embeddings=positions, **sizes, **fields
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    for parameter in model.parameters():  # Biases and norms too, which start as zeros and ones.
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    write_tokenizer(folder, family)
    return str(folder)


def reference(name, max_length):
    """transformers' output for each text alone, so without padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype="float32")
    options = {"truncation": True, "max_length": max_length, "return_tensors": "pt"}
    with torch.no_grad():
        return [
            model(**tokenizer(*split_pair(text), **options), output_hidden_states=True)
            for text in TEXTS
        ]


def compare(name, cache_dir, layers, max_length=256):
    classifier = load_classifier(ModelSettings(name, max_length=max_length), cache_dir)
    expected = reference(name, LENGTH)
    logits = np.concatenate([output.logits for output in expected])
    # Longer than the tiny models' position tables.
    batch = classifier.prepare(TEXTS).batch(np.arange(len(TEXTS)), LENGTH + 8)
    np.testing.assert_allclose(classifier.logits(batch), logits, atol=1e-4)
    rows = [[4, 0, 1], [3, 5, 2]]
    values, mask = classifier.phi(-1)(packing.pack(classifier.prepare(TEXTS), rows))
    packed = classifier.psi(-1)(values, mask).reshape(2, packing.ROW_TEXTS, -1)[:, :3]
    np.testing.assert_allclose(packed, logits[rows], atol=1e-4)
    for layer in layers:
        values, mask = classifier.phi(layer)(batch)
        values = np.where(mask[..., None], values, np.nan)
        result = jax.jit(lambda head, *inputs: head(*inputs))(classifier.psi(layer), values, mask)
        np.testing.assert_allclose(result, logits, atol=1e-4)
        for row, output in enumerate(expected if layer >= 0 else []):
            np.testing.assert_allclose(
                values[row][mask[row]], output.hidden_states[layer][0], atol=1e-4
            )
    return classifier


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta"])
def test_every_split_matches_and_the_weights_can_be_written_back(tmp_path, family):
    classifier = compare(write_model(tmp_path, family, num_labels=3), tmp_path, range(-1, 3))
    assert classifier.output is Output.SOFTMAX
    np.testing.assert_equal(
        named_weights(*classifier.trainable()),
        load_file(tmp_path / "model.safetensors"),
    )


@pytest.mark.parametrize(
    ("options", "output"),
    [
        ({"num_labels": 1, "hidden_act": "gelu_new"}, Output.ONE_LOGIT),
        ({"problem_type": "multi_label_classification"}, Output.MULTI_LABEL),
        ({"dtype": torch.float16}, Output.SOFTMAX),
        ({"dtype": torch.bfloat16, "shard_size": "5KB"}, Output.SOFTMAX),
    ],
)
def test_heads_and_file_formats(tmp_path, options, output):
    classifier = compare(write_model(tmp_path, "bert", **options), tmp_path, [-1])
    assert classifier.psi(-1).output is output
    assert len(classifier.class_names) == 2


def test_a_hole_in_the_mask_keeps_the_later_positions(tmp_path):
    name = write_model(tmp_path, "roberta")
    classifier = load_classifier(ModelSettings(name), tmp_path)
    batch = classifier.prepare(TEXTS).batch(np.array([4]), LENGTH)
    batch.mask[0, 3] = False
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    expected = model(torch.tensor(batch.ids), torch.tensor(batch.mask)).logits.detach()
    batch.ids[0, 3] = classifier.tokenizer.pad_id
    np.testing.assert_allclose(classifier.logits(batch), expected, atol=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
def test_real_checkpoints(tmp_path, name):
    compare(name, tmp_path, [-1, 3], max_length=LENGTH)
