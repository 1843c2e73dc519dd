"""BERT's own tokenizer, built without transformers, whose import takes longer than a small job."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from hiconcept_jax.networks.tokenizing.tokens import TokenizerDescription

_SPECIAL = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
_READ = ("do_lower_case", "tokenize_chinese_chars", "strip_accents", "added_tokens_decoder")
# The entries that change no token.
_HARMLESS = (
    *("model_max_length", "name_or_path", "backend", "is_local", "local_files_only"),
    *("do_basic_tokenize", "clean_up_tokenization_spaces", "special_tokens_map_file"),
)


def describe_word_pieces(model_type: str, files: Mapping[str, Path]) -> TokenizerDescription | None:
    """Takes the tokenizer's files by name. Returns None for anything but the plain tokenizer."""

    def read(name: str) -> dict[str, Any]:
        return json.loads(files[name].read_bytes()) if name in files else {}

    config = read("tokenizer_config.json") | read("special_tokens_map.json")
    kind = config.pop("tokenizer_class", "BertTokenizer")
    whole = read("tokenizer.json")
    added = [*whole.get("added_tokens", ()), *config.get("added_tokens_decoder", {}).values()]
    if (
        model_type not in ("bert", "distilbert")
        or kind not in ("BertTokenizer", "DistilBertTokenizer")
        or not files.keys() & {"tokenizer.json", "vocab.txt"}
        or read("added_tokens.json")
        or any(config[key] != _SPECIAL[key] for key in config.keys() & _SPECIAL)
        or any(config[key] for key in config.keys() - {*_SPECIAL, *_READ, *_HARMLESS})
        or not all(map(_is_plain, added))
        or whole.get("model", {}).get("type", "WordPiece") != "WordPiece"
        or (whole.get("truncation") or {}).get("direction", "Right") != "Right"
    ):
        return None
    pieces = tokenizers.models.WordPiece
    vocabulary = whole["model"]["vocab"] if whole else pieces.read_file(str(files["vocab.txt"]))
    if not all(token in vocabulary for token in _SPECIAL.values()):
        return None
    backend = tokenizers.Tokenizer(pieces(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, vocabulary[token]) for token in ("[CLS]", "[SEP]")],
    )
    backend.add_special_tokens(list(_SPECIAL.values()))
    return TokenizerDescription(backend.to_str(), vocabulary["[PAD]"], kind == "BertTokenizer")


def _is_plain(token: Mapping[str, Any]) -> bool:
    flags = ("lstrip", "rstrip", "normalized", "single_word")
    return token.get("content") in _SPECIAL.values() and not any(map(token.get, flags))
