"""Turns texts into token batches, exactly as the model's own `AutoTokenizer` would."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Array, Bool, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.text.pairs import split_pair

TEXTS_PER_CALL = 256  # The backend's encodings are large, so few are kept at once.
_RECENT_TEXTS = 4096  # A job asks for a text's cost, for its cut and for its answer in turn.
_CHARACTERS_PER_TOKEN = 6  # More than prose needs.
_SPARE_TOKENS = 24  # So far before a cut, no token depends on it.


class Tokens(NamedTuple):
    """A padded batch. The mask may have holes: the tokens after one keep their positions."""

    ids: Int[Array | np.ndarray, "B P"]
    mask: Bool[Array | np.ndarray, "B P"]
    segments: Int[Array | np.ndarray, "B P"]


@dataclasses.dataclass(frozen=True)
class TokenizedTexts:
    """The `Inputs` of a text model."""

    ids: list[Int[np.ndarray, " P"]]
    segments: list[Int[np.ndarray, " P"]]
    spans: list[Int[np.ndarray, "P 2"]]
    truncated: Bool[np.ndarray, " N"]
    pad_id: int

    @functools.cached_property
    def lengths(self) -> Int[np.ndarray, " N"]:
        return np.array([len(row) for row in self.ids], np.int32)

    def offsets(self, row: int) -> Int[np.ndarray, "P 2"]:
        return self.spans[row]

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> Tokens:
        ids = np.full((len(rows), length), self.pad_id, np.int32)
        segments = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : self.lengths[row]] = self.ids[row]
            segments[index, : self.lengths[row]] = self.segments[row]
        return Tokens(ids, np.arange(length) < self.lengths[rows][:, None], segments)


@dataclasses.dataclass(frozen=True)
class TokenizerDescription:
    """All that is needed to tokenise without transformers."""

    backend: str
    pad_id: int
    uses_segments: bool = False
    truncation_side: str = "right"
    split_special_tokens: bool = False


def describe_tokenizer(tokenizer: Any) -> TokenizerDescription | None:
    """Returns None for a tokenizer that exists only in Python."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return None
    return TokenizerDescription(
        tokenizer.backend_tokenizer.to_str(),
        tokenizer.pad_token_id or 0,  # Padding is masked, so any token will do.
        "token_type_ids" in tokenizer.model_input_names,
        tokenizer.truncation_side,
        tokenizer.split_special_tokens,
    )


def require_room(max_length: int, special_count: int, is_pair: bool) -> None:
    least = special_count + 1 + is_pair
    require(
        max_length >= least,
        f"model.max_length={max_length} leaves no room for text. Use {least} or more.",
    )


class Tokenizer:
    def __init__(self, description: TokenizerDescription, max_length: int) -> None:
        self.backend = tokenizers.Tokenizer.from_str(description.backend)
        self.backend.no_padding()
        self.backend.enable_truncation(max_length, direction=description.truncation_side)
        self.backend.encode_special_tokens = description.split_special_tokens
        self.pad_id: int = description.pad_id
        self._uses_segments: bool = description.uses_segments
        self._max_length = max_length
        self._recent: dict[str, tuple[Any, ...]] = {}

    def __call__(self, texts: Sequence[str]) -> TokenizedTexts:
        rows = []
        for start in range(0, len(texts), TEXTS_PER_CALL):
            some = texts[start : start + TEXTS_PER_CALL]
            known = self._recent = {} if len(self._recent) > _RECENT_TEXTS else self._recent
            new = [text for text in dict.fromkeys(some) if text not in known]
            known.update(zip(new, self._rows(new), strict=True))
            rows += [known[text] for text in some]
        ids, segments, spans, truncated = ([row[part] for row in rows] for part in range(4))
        return TokenizedTexts(ids, segments, spans, np.array(truncated, bool), self.pad_id)

    def _rows(self, texts: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        """Yields each text's ids, segments and spans, and whether it was cut."""
        pairs = list(map(split_pair, texts))
        is_pair = any(second is not None for _, second in pairs)
        require_room(self._max_length, self.backend.num_special_tokens_to_add(is_pair), is_pair)
        for (first, second), encoding in zip(pairs, self._encode(pairs), strict=True):
            span = np.array(encoding.offsets, np.int32).reshape(-1, 2)
            if second is not None:
                span[[sentence == 1 for sentence in encoding.sequence_ids]] += len(first) + 1
            segments = np.array(encoding.type_ids, np.int8) * self._uses_segments
            yield np.array(encoding.ids, np.int32), segments, span, bool(encoding.overflowing)

    def _encode(self, pairs: list[tuple[str, str | None]]) -> list[tokenizers.Encoding]:
        """Of a long text only the start is tokenised, if that holds tokens to spare."""
        wholes = [first if second is None else (first, second) for first, second in pairs]
        starts = [self._start(whole) if isinstance(whole, str) else whole for whole in wholes]
        return [
            encoding
            if start is whole or sum(map(len, encoding.overflowing)) > _SPARE_TOKENS
            else self.backend.encode(whole)
            for whole, start, encoding in zip(
                wholes, starts, self.backend.encode_batch(starts), strict=True
            )
        ]

    def _start(self, text: str) -> str:
        enough = _CHARACTERS_PER_TOKEN * (self._max_length + _SPARE_TOKENS)
        cut = text.find(" ", enough)
        keeps_start = (self.backend.truncation or {}).get("direction") == "right"
        return text[:cut] if cut > 0 and keeps_start else text
