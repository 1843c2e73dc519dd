import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hiconcept_jax as hc
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.tokenizing.python_tokenizer import align
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, join_pair
from tests.support.models import VOCABULARY, write_tiny_classifier


def spelled(text, spans):
    return [text[start:end] for start, end in spans]


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        (
            "Unbelievable café!",
            ["un", "##believ", "##able", "cafe", "!"],
            ["Un", "believ", "able", "café", "!"],
        ),
        ("so goood @bob", ["so", "goo@@", "od", "@USER"], ["so", "goo", "od", "@bob"]),
        ("a ☃☃ b", ["a", "[UNK]", "b"], ["a", "☃☃", "b"]),
        ("ＡＢ映画です", ["AB", "映画", "です"], ["ＡＢ", "映画", "です"]),
        ("it is", ["▁it", "▁", "is"], ["it", "", "is"]),
        ("", [], []),
    ],
)
def test_offsets_follow_from_the_tokens(text, tokens, expected):
    assert spelled(text, align(text, tokens, "[UNK]")) == expected


@given(st.text(max_size=30), st.lists(st.text(max_size=5), max_size=8))
def test_any_tokens_get_spans_inside_the_text_and_in_order(text, tokens):
    spans = align(text, tokens)
    assert ((spans >= 0) & (spans <= len(text))).all()
    assert (np.diff(spans[spans[:, 1] > 0, 0]) >= 0).all()


def write_python_tokenizer(folder, name, **options):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name, **options}))


@pytest.mark.parametrize("name", ["BertweetTokenizer", "BertJapaneseTokenizer"])
def test_ids_equal_those_of_transformers_and_words_get_scores(tmp_path, name):
    folder = write_tiny_classifier(tmp_path / "model")
    if name == "BertweetTokenizer":
        write_python_tokenizer(folder, name)
        (folder / "vocab.txt").write_text(
            "".join(f"{w} 1\n" for w in ("good", "bad", "f@@", "i@@", "l@@", "m"))
        )
        (folder / "bpe.codes").write_text("g o 1\ngo o 1\ngoo d</w> 1\nb a 1\nba d</w> 1\n")
    else:
        write_python_tokenizer(folder, name, word_tokenizer_type="basic")
        (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder)
    assert not hasattr(theirs, "backend_tokenizer")
    explainer = hc.load_explainer(model=folder, overrides={"model.max_length": 9})
    sides = [("good  film",), ("bad " * 12,), ("good good good good", "bad bad bad bad")]
    inputs = explainer.classifier.prepare([PAIR_SEPARATOR.join(texts) for texts in sides])
    for row, texts in enumerate(sides):
        assert inputs.ids[row].tolist() == theirs(*texts, truncation=True, max_length=9).input_ids
    assert inputs.truncated.tolist() == [False, True, True]
    assert set(spelled(join_pair(*sides[2]), inputs.offsets(2))) == {"", "good", "bad"}
    found = explainer.explain("good  film", "leave_one_out")
    assert found.words == ["good", "film"] and all(found.scores)


def test_a_tokenizers_own_code_runs_only_on_request(tmp_path, monkeypatch):
    import transformers

    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    folder = write_tiny_classifier(tmp_path / "model")
    write_python_tokenizer(folder, "Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    (folder / "own.py").write_text(
        "import transformers\n"
        "class Own(transformers.BertJapaneseTokenizer):\n"
        "    def _tokenize(self, text): return text.replace('gr8', 'great').split()\n"
    )

    def ids(**settings):
        return (
            load_classifier(ModelSettings(str(folder), **settings), tmp_path).prepare(["gr8"]).ids
        )

    with pytest.raises(hc.UserError, match="trust_remote_code"):
        ids()
    assert ids(trust_remote_code=True)[0][1] == VOCABULARY.index("great")
