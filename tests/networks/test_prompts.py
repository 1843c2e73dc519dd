"""Filled prompts against the tokenizer's own encoding of the whole string."""

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.tokenizing.prompts import PromptTokenizer
from tests.support.prompted import PROMPT, write_tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    (folder / "config.json").write_text('{"model_type": "llama"}')
    write_tokenizer(folder, "llama")
    return folder


def build(folder, prompt=PROMPT, max_length=48):
    return PromptTokenizer(ModelFiles(str(folder)), prompt, max_length, folder / "cache", True)


@pytest.mark.parametrize("prompt", [PROMPT, "the go{text}:", "a film\n{text}\nit is"])
def test_tokens_are_those_of_the_whole_prompt_around_a_start_of_the_text(folder, prompt):
    tokenizer = build(folder, prompt)
    whole = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    pieces = st.sampled_from(["od", " ", "\n", "good", " plot", "电", "{text}", "'s", ":"])

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(st.lists(pieces, max_size=40).map("".join))
    def check(text):
        inputs = tokenizer([text])
        ids = [*tokenizer.prefix, *inputs.ids[0]]
        kept = text[: inputs.offsets(0).max()]
        assert ids == whole.encode(prompt.replace("{text}", kept)).ids
        assert len(ids) <= 48
        too_long = len(whole.encode(prompt.replace("{text}", text))) > 48
        assert inputs.truncated[0] == too_long == (kept != text)

    check()


def test_offsets_refer_to_the_text_and_truncation_fills_the_room(folder):
    tokenizer = build(folder, "the film was {text} it is", max_length=9)
    text = "very slow and dull story"
    inputs = tokenizer([text])
    assert len(tokenizer.prefix) == 3
    found = [text[start:end] for start, end in inputs.offsets(0)]
    assert found == ["", "very", " slow", " and", "", ""]
    assert not inputs.offsets(0)[[0, -2, -1]].any()


def test_label_tokens_are_found_in_context(folder):
    for ending, expected in [(":", ["Ġbad", "Ġgood"]), (":\n", ["bad", "good"])]:
        tokenizer = build(folder, "{text}" + ending)
        found = tokenizer.label_tokens(["bad", "good"])
        assert [tokenizer.backend.id_to_token(token) for token in found] == expected


def test_mistakes_are_named(folder):
    with pytest.raises(UserError, match="'good plot' and 'good music' both start"):
        build(folder).label_tokens(["good plot", "good music"])
    with pytest.raises(UserError, match="not a space"):
        build(folder, "{text}: ").label_tokens(["bad", "good"])
    with pytest.raises(UserError, match="no room"):
        build(folder, max_length=8)
    with pytest.raises(UserError, match="exactly once"):
        ModelSettings(prompt="no place")
    with pytest.raises(UserError, match="one name for each"):
        ModelSettings(label_words=("a", "b"), class_names=("a",))
    with pytest.raises(UserError, match="different names"):
        ModelSettings(label_words=("a", "other"))
