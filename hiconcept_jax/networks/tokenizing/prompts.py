"""Fills a prompt with each text, and finds the tokens of the label words."""

import datetime
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tokenizers
from jaxtyping import Int

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.questions import (
    as_plain_text,
    instruction_of,
    may_start,
    spellings,
    spells,
)
from hiconcept_jax.models.settings import PLACEHOLDER, ModelSettings
from hiconcept_jax.networks.loading.live import ModelSource
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokenizer

_FIXED_DAY = datetime.date(2025, 1, 1)  # Some templates write the date, which would change answers.

logger = logging.getLogger(__name__)


def chat_tokenizer(
    files: ModelSource, question: ModelSettings, length: int, cache_dir: Path | None, causal: bool
) -> "PromptTokenizer":
    """Puts the instruction into the model's own chat template, if it has one."""
    if isinstance(files, ModelFiles):
        files.companions()  # This fetches the template.
    message, own = instruction_of(question), files.python_tokenizer
    if not own.chat_template:
        return PromptTokenizer(files, message + "\nAnswer:" * causal, length, cache_dir, causal)
    prompt = own.apply_chat_template(
        [{"role": "user", "content": message}],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
        strftime_now=_FIXED_DAY.strftime,
    )
    return PromptTokenizer(files, prompt, length, cache_dir, causal, is_whole=True)


class PromptTokenizer:
    """Tokenises the filled prompt as one string, since tokens can merge across its seams.

    A `causal` model continues the prompt, so its batches leave out the `prefix` that all texts
    share. Any other model reads the whole prompt and then starts an answer of its own.
    """

    def __init__(
        self,
        files: ModelSource,
        prompt: str,
        max_length: int,
        cache_dir: Path | None,
        causal: bool,
        is_whole: bool = False,
    ) -> None:
        """A prompt that `is_whole`, as a chat template's is, gets no further special tokens."""
        if not (description := files.describe_tokenizer(cache_dir)):
            raise UserError(
                f"A prompt needs a tokenizer with a tokenizer.json, and {files.name} has none."
            )
        plain = Tokenizer(description, max_length)
        self.backend, self.pad_id = plain.backend, plain.pad_id
        self.backend.no_truncation()
        self.prompt = prompt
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
        self._adds_tokens = not (is_whole or writes_start)
        added_tokens = self.backend.get_added_tokens_decoder().values()
        self._special = tuple(token.content for token in added_tokens if token.special)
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
            row, span, cut = self._fit(as_plain_text(text, self._special))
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

    def label_paths(self, labels: Sequence[str]) -> dict[tuple[int, ...], int]:
        """Returns each way to start a label, as far as the token that tells it from the others.

        A label that another continues has its whole tokens, and stands for all else after them.
        """
        usual = self._paths(labels, spellings)
        for place, label in enumerate(labels):
            require(place in usual.values(), f"The tokenizer cannot spell the label {label!r}.")
        # Capitals count for all labels or for none, and are too rare to read a further token for.
        loud = self._paths(labels, lambda label: [*spellings(label), label.upper()])
        return loud if max(map(len, loud)) <= max(map(len, usual)) else usual

    def _paths(
        self, labels: Sequence[str], spelled: Callable[[str], list[str]]
    ) -> dict[tuple[int, ...], int]:
        ways: dict[tuple[int, ...], int] = {}
        for place, label in enumerate(labels):
            for word, gap in itertools.product(spelled(label), ("", " ")):
                tokens = tuple(self.backend.encode(gap + word, add_special_tokens=False).ids)
                start = self.backend.decode(list(tokens[:1]))
                if spells(start, label) or (word, gap) == (label, self._gap):
                    ways.setdefault(tokens, place)

        def tells(start: tuple[int, ...], place: int) -> bool:
            piece, label = self.backend.decode(list(start)), labels[place]
            shared = any(way[: len(start)] == start for way in ways if ways[way] != place)
            return not shared and may_start(piece, label) == spells(piece, label)

        return {
            next((way[:n] for n in range(1, len(way)) if tells(way[:n], place)), way): place
            for way, place in ways.items()
        }

    @property
    def _gap(self) -> str:
        return "" if self._after[-1:].isspace() or not self._causal else " "

    def _answer(self, word: str) -> list[int]:
        if not self._causal:
            return self.backend.encode(word, add_special_tokens=False).ids
        asked, answered = self._encode("text").ids, self._encode("text", self._gap + word).ids
        require(
            answered[: len(asked)] == asked,
            f"The label word {word!r} cannot follow the prompt's last token, "
            f"{self.backend.id_to_token(asked[-1])!r}. End model.prompt with a colon or one line "
            "break, not a space, and use a tokenizer that adds no end-of-text token.",
        )
        return answered[len(asked) :]

    def _encode(self, text: str, answer: str = "") -> tokenizers.Encoding:
        filled = self._before + text + self._after + answer
        return self.backend.encode(filled, add_special_tokens=self._adds_tokens)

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
