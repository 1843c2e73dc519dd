"""Tokenizers that exist only in Python, such as BERTweet's, and the offsets that they lack."""

import difflib
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from hiconcept_jax.networks.loading.live import ModelSource
from hiconcept_jax.networks.loading.model_files import quiet_transformers
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokenizer, require_room
from hiconcept_jax.text.pairs import split_pair

# How tokenizers mark a piece that starts, continues or ends a word.
_MARKS = re.compile(r"^(?:##|[▁Ġ])(?=.)|(?<=.)(?:@@|</w>)$|^▁$")


def open_tokenizer(
    source: ModelSource, max_length: int, cache_dir: Path | None
) -> Callable[[Sequence[str]], TokenizedTexts]:
    if description := source.describe_tokenizer(cache_dir):
        return Tokenizer(description, max_length)
    return functools.partial(tokenize_in_python, source.python_tokenizer, max_length)


def tokenize_in_python(tokenizer: Any, max_length: int, texts: Sequence[str]) -> TokenizedTexts:
    with quiet_transformers():
        rows = [_encode(tokenizer, max_length, text) for text in texts]
    ids, segments, spans, truncated = ([row[part] for row in rows] for part in range(4))
    pad_id = tokenizer.pad_token_id or 0
    return TokenizedTexts(ids, segments, spans, np.array(truncated, bool), pad_id)


def align(text: str, tokens: Sequence[str], unknown: str | None = None) -> Int[np.ndarray, "P 2"]:
    """Returns each token's span in the text, by matching their letters.

    A token that the text doesn't spell, such as an unknown or a normalised one, gets what lies
    between its neighbours.
    """
    places = [
        (place, letter) for place, character in enumerate(text) for letter in _plain(character)
    ]
    pieces = ["\0" if token == unknown else _plain(_MARKS.sub("", token)) for token in tokens]
    owners = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    written, spelled = "".join(letter for _, letter in places), "".join(pieces)
    steps: Sequence[tuple[str, int, int, int, int]] = [("equal", 0, len(written), 0, len(written))]
    if written != spelled:
        steps = difflib.SequenceMatcher(None, written, spelled, autojunk=False).get_opcodes()
    spans = np.tile(np.array([len(text), 0], np.int32), (len(tokens), 1))
    for _, start, end, first, last in steps:
        for letter in range(first, last if start < end else first):
            # Unequal stretches are shared out evenly.
            low, high = (
                start + (end - start) * (letter - first + n) / (last - first) for n in (0, 1)
            )
            span = spans[owners[letter]]
            span[:] = (
                min(span[0], places[int(low)][0]),
                max(span[1], places[math.ceil(high) - 1][0] + 1),
            )
    return spans * (spans[:, :1] < spans[:, 1:])


def _encode(tokenizer: Any, max_length: int, text: str) -> tuple[Any, ...]:
    first, second = split_pair(text)
    is_pair = second is not None
    require_room(max_length, tokenizer.num_special_tokens_to_add(is_pair), is_pair)
    sides = [first] if second is None else [first, second]
    tokens = [tokenizer.tokenize(side) for side in sides]
    ids = np.array(tokenizer.convert_tokens_to_ids(list(itertools.chain(*tokens))), np.int32)
    # In place of ids it gets the tokens' numbers, negated, and so shows which it keeps and where.
    numbers = np.split(-1 - np.arange(len(ids)), [len(tokens[0])])[: len(sides)]
    built = tokenizer.prepare_for_model(
        *(n.tolist() for n in numbers), truncation=True, max_length=max_length
    )
    row = np.array(built["input_ids"], np.int32)
    own, spans = row < 0, np.zeros((len(row), 2), np.int32)
    found = [
        align(side, pieces, tokenizer.unk_token) for side, pieces in zip(sides, tokens, strict=True)
    ]
    found[1:] = [np.where(s[:, 1:] > 0, s + len(first) + 1, 0) for s in found[1:]]
    spans[own], row[own] = np.concatenate(found)[-1 - row[own]], ids[-1 - row[own]]
    segments = np.array(built.get("token_type_ids", np.zeros(len(row))), np.int8)
    return row, segments, spans, own.sum() < len(ids)


def _plain(text: str) -> str:
    """Drops what tokenizers often change: case, accents, width and spaces."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(c for c in letters if not (c.isspace() or unicodedata.combining(c)))
