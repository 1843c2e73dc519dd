"""BERT's tokenizer, built without transformers, gives what transformers gives."""

import json
import subprocess
import sys

import numpy as np
import pytest

from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.tokenizing.tokens import Tokenizer, describe_tokenizer
from hiconcept_jax.networks.tokenizing.word_pieces import describe_word_pieces
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] the The cafe café Café film ##s 好 好看 <url> ! ' t don"
TEXTS = ["The Café films!", "don't [SEP] [mask]\tthe\0 好看 <url>", "", f"the{PAIR_SEPARATOR}film"]


def write(folder, kind, options, saved):
    (folder / "config.json").write_text(json.dumps({"model_type": kind}))
    (folder / "vocab.txt").write_text("\n".join(PIECES.split()), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    if saved:
        ModelFiles(str(folder)).python_tokenizer.save_pretrained(folder)
    return ModelFiles(str(folder))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("kind", ["bert", "distilbert"])
@pytest.mark.parametrize(
    ("options", "plain"),
    [
        ({}, True),
        ({"tokenizer_class": "DistilBertTokenizer"}, True),
        ({"do_lower_case": False}, True),
        ({"strip_accents": False, "tokenize_chinese_chars": False}, True),
        ({"truncation_side": "left"}, False),
        ({"additional_special_tokens": ["<url>"]}, False),
        ({"unk_token": "[MASK]"}, False),
        ({"split_special_tokens": True}, False),
    ],
)
def test_it_tokenizes_as_transformers_does_or_leaves_it_to_that(
    tmp_path, kind, options, plain, saved
):
    files = write(tmp_path, kind, options, saved)
    assert bool(describe_word_pieces(kind, {p.name: p for p in files.tokenizer})) == plain
    ours, theirs = (
        Tokenizer(description, 12)(TEXTS)
        for description in (
            files.describe_tokenizer(None),
            describe_tokenizer(files.python_tokenizer),
        )
    )
    np.testing.assert_equal(vars(ours), vars(theirs))


def test_transformers_is_not_imported(tmp_path):
    write(tmp_path, "bert", {}, saved=True)
    code = (
        "import sys; from hiconcept_jax.networks.loading.model_files import ModelFiles;"
        "assert ModelFiles(sys.argv[1]).describe_tokenizer(None);"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
