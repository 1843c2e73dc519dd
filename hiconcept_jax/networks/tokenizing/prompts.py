"""Fills a prompt with each text, and finds the tokens of the label words."""

import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
from jaxtyping import Int

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.settings import PLACEHOLDER
from hiconcept_jax.networks.loading.live import ModelSource
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokenizer
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

logger = logging.getLogger(__name__)


class PromptTokenizer:
    """Tokenises the filled prompt as one string, since tokens can merge across its seams.

    A `causal` model continues the prompt, so its batches leave out the `prefix` that all texts
    share. Any other model reads the whole prompt and then starts an answer of its own.
    """

    def __init__(
        self, files: ModelSource, prompt: str, max_length: int, cache_dir: Path | None, causal: bool
    ) -> None:
        if not (description := files.describe_tokenizer(cache_dir)):
            raise UserError(
                f"A prompt needs a tokenizer with a tokenizer.json, and {files.name} has none."
            )
        plain = Tokenizer(description, max_length)
        self.backend, self.pad_id = plain.backend, plain.pad_id
        self.backend.no_truncation()
        self._before, _, self._after = prompt.partition(PLACEHOLDER)
        self._max_length, self._causal = max_length, causal
        # Chat markup often spells out the start token that the tokenizer would add as well.
        written, added = (
            self.backend.encode(self._before, add_special_tokens=add) for add in (False, True)
        )
        writes_start = (
            bool(written.ids)
            and added.ids[:2] == written.ids[:1] * 2
            and added.sequence_ids[0] is None
        )
        self.written_start = prompt[: written.offsets[0][1]] if writes_start else ""
        empty = self._encode("")
        require(empty.ids, f"model.prompt needs words of its own around {PLACEHOLDER}.")
        require(
            len(empty) < max_length,
            f"model.prompt alone takes {len(empty)} tokens, which leaves no room for text within "
            f"{max_length}. Raise model.max_length, which counts the prompt, or shorten it.",
        )
        self.prefix = np.array(empty.ids[: self._shared_count(empty) if causal else 0], np.int32)

    def __call__(self, texts: Sequence[str]) -> TokenizedTexts:
        ids, spans, truncated = [], [], []
        skipped = len(self.prefix)
        for text in texts:
            row, span, cut = self._fit(text.replace(PAIR_SEPARATOR, "\n"))
            require(
                len(row) > skipped and np.array_equal(row[:skipped], self.prefix),
                f"The text {text[:40]!r} changes how the words before it are tokenised. "
                f"In model.prompt, put a line break before {PLACEHOLDER}.",
            )
            ids.append(row[skipped:])
            spans.append(span[skipped:])
            truncated.append(cut)
        segments = [np.zeros(len(row), np.int8) for row in ids]
        return TokenizedTexts(ids, segments, spans, np.array(truncated, bool), self.pad_id)

    def label_tokens(self, words: Sequence[str]) -> tuple[int, ...]:
        """The first token of each word, as the model would write it after the prompt."""
        added = self.backend.get_added_tokens_decoder()
        word_of: dict[int, str] = {}
        for word in map(str.strip, words):
            answer = self._answer(word)
            require(
                answer and all(added[t].content in word for t in answer if t in added),
                f"The tokenizer cannot spell the label word {word!r}. Change model.label_words.",
            )
            first = answer[0]
            require(
                first not in word_of,
                f"The label words {word_of.get(first)!r} and {word!r} both start with the token "
                f"{self.backend.id_to_token(first)!r}, and only the first token of the answer is "
                "read. Choose model.label_words that start differently; model.class_names can "
                "keep the names.",
            )
            if not self.backend.decode([first], skip_special_tokens=False).strip():
                logger.warning(
                    "The label word %r starts with a blank token, so every answer that starts "
                    "with one counts as that class. A common word would be safer.",
                    word,
                )
            word_of[first] = word
        return tuple(word_of)

    def _answer(self, word: str) -> list[int]:
        if not self._causal:
            return self.backend.encode(word, add_special_tokens=False).ids
        gap = "" if self._after[-1:].isspace() else " "
        asked, answered = self._encode("text").ids, self._encode("text", gap + word).ids
        require(
            answered[: len(asked)] == asked,
            f"The label word {word!r} cannot follow the prompt's last token, "
            f"{self.backend.id_to_token(asked[-1])!r}. End model.prompt with a colon or one line "
            "break, not a space, and use a tokenizer that adds no end-of-text token.",
        )
        return answered[len(asked) :]

    def _encode(self, text: str, answer: str = "") -> tokenizers.Encoding:
        filled = self._before + text + self._after + answer
        return self.backend.encode(filled, add_special_tokens=not self.written_start)

    def _shared_count(self, empty: tokenizers.Encoding) -> int:
        """The tokens before the last word that precedes the text, which may merge with it."""
        last_word = re.search(r"\s*\S+\s*\Z", self._before)
        limit = last_word.start() if last_word else 0
        settled = itertools.takewhile(lambda span: span[1] <= limit, empty.offsets[:-1])
        return len(list(settled))

    def _fit(self, text: str) -> tuple[Int[np.ndarray, " P"], Int[np.ndarray, "P 2"], bool]:
        """Cuts the end off the text until the filled prompt fits."""
        kept = text
        while True:
            encoding = self._encode(kept)
            spans = np.clip(np.array(encoding.offsets, np.int32) - len(self._before), 0, len(kept))
            in_text = spans[:, 0] < spans[:, 1]
            excess = len(encoding) - self._max_length
            if excess <= 0:
                return np.array(encoding.ids, np.int32), spans * in_text[:, None], kept != text
            starts = spans[in_text, 0]
            kept = kept[: starts[-excess] if excess < len(starts) else 0].rstrip()
