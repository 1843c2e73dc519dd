"""A pretrained checkpoint of a Flax family as a `Classifier`, with a linear head or a prompt."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import memory, sharding
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import OTHER, ModelSettings
from hiconcept_jax.networks.body import Body, FlaxClassifier, model_logits
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.loading.config import read_head, refuse_unimplemented, with_output
from hiconcept_jax.networks.loading.live import ModelSource
from hiconcept_jax.networks.network import Network
from hiconcept_jax.networks.tokenizing.prompts import PromptTokenizer
from hiconcept_jax.networks.tokenizing.python_tokenizer import open_tokenizer
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokens
from hiconcept_jax.networks.vocabulary_head import VocabularyHead

_RUNTIME_BYTES = 500e6  # Beside the weights. Batches are sized once those are loaded.

logger = logging.getLogger(__name__)


class PortedClassifier(FlaxClassifier):
    """What both kinds share. The body's weights load when they are first needed."""

    tokenizer: Callable[[Sequence[str]], TokenizedTexts]
    written_start = ""  # The start token, where a prompt writes that itself.

    def __init__(self, files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> None:
        refuse_unimplemented(files.name, files.config)
        self._files, self._settings, self._cache_dir = files, settings, cache_dir
        self._checkpoint, self.batch_tokens = files.checkpoint, settings.batch_tokens
        family = FAMILIES[files.config["model_type"]]
        self.layout = layout = family(files.config, self._checkpoint, settings.dtype)
        self.depth, self.width = layout.depth, layout.width
        self.max_length = int(
            min(settings.max_length or files.token_limit, layout.max_length, 10**9)
        )
        self.abilities = layout.body().abilities | {Ability.TEXT, Ability.SPLIT}
        self.reads_packed = layout.body().reads_packed
        self._require_layer(settings.layer)

    @functools.cached_property
    def fingerprint(self) -> str:
        files, settings = self._files, self._settings
        # A start token counts the same whether the prompt writes it or the tokenizer adds it.
        text = settings.prompt.removeprefix(self.written_start)
        prompt = (text, settings.label_words) if settings.prompt else ()
        bias = (settings.label_offsets,) if settings.label_bias else ()
        return files.fingerprint(
            self._cache_dir, self._config_fact(), self.max_length, settings.dtype, *prompt, *bias
        )

    @functools.cached_property
    def body(self) -> Body:  # type: ignore[override]
        return self._load(self.layout.body())

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        inputs = self.tokenizer(texts)
        require_embedded(self._files.name, inputs.ids, self.layout.vocabulary_size)
        require(
            self.layout.segment_count != 1 or not any(row.any() for row in inputs.segments),
            f"{self._files.name} has no embedding for a second sentence. Give single texts.",
        )
        return inputs

    def trainable(self) -> tuple[Any, Any]:
        layout = self.layout.trainable(self._stored_head)
        return layout, self._load(layout)

    def _config_fact(self) -> object:
        return self._files.config

    def _expect_head(self, stored_head: Affine | VocabularyHead) -> None:
        """Requires the checkpoint to hold exactly the body and this head."""
        self._stored_head, whole = stored_head, (self.layout.body(), stored_head)
        self._checkpoint.check(whole, self.layout.unused_weights)
        self._weight_bytes = self._checkpoint.bytes_per_device(whole)

    def _load(self, layout: Any) -> Any:
        """Refuses weights that cannot fit, before it reads any."""
        needed, available = self._weight_bytes + _RUNTIME_BYTES, memory.device_bytes()
        require(
            available is None or needed <= available,
            f"The model needs about {memory.in_words(needed)} on each device, which has "
            f"{memory.in_words(available or 0)}. Use "
            + "model.dtype=bfloat16, " * (self._settings.dtype != "bfloat16")
            + "more devices or a smaller model.",
        )
        return self._checkpoint.load(layout)


class LinearClassifier(PortedClassifier):
    """A model that was fine-tuned with a classification head."""

    def __init__(self, files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> None:
        require(
            not (settings.prompt or settings.label_words),
            f"{files.name} has its own classification head, and takes no prompt. "
            "Leave model.prompt and model.label_words empty.",
        )
        files.config = with_output(files.name, files.config, settings.output)
        self.output, self.class_names = read_head(files.name, files.config)
        super().__init__(files, settings, cache_dir)
        logit_count = 1 if self.output.has_one_logit else len(self.class_names)
        self._expect_head(self.layout.classifier(logit_count))
        last = self._checkpoint.load(self._stored_head)
        self.head = LinearHead(last.weight, last.bias, self.output)
        self._warn_if_new(last)

    @functools.cached_property
    def tokenizer(self) -> Callable[[Sequence[str]], TokenizedTexts]:  # type: ignore[override]
        return open_tokenizer(self._files, self.max_length, self._cache_dir)

    def _warn_if_new(self, head: Affine) -> None:
        """Warns about a head that seems to have been saved straight after initialisation."""
        weight, bias = np.asarray(head.weight), head.bias
        initial_spread = self._files.config.get("initializer_range", 0.02)
        has_zero_bias = bias is not None and not np.any(np.asarray(bias))
        if has_zero_bias and weight.std() < 1.5 * initial_spread:
            logger.warning(
                "The head of %s looks untrained: its bias is exactly zero and its weights have "
                "their initial size. Check that the model was saved after fine-tuning.",
                self._files.name,
            )


class DecoderClassifier(LinearClassifier):
    """A causal model with a classification head, which reads each text's last token."""

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        """Drops final pad tokens, since transformers reads the token before them."""
        inputs = super().prepare([text or " " for text in texts])
        pad = self._files.config.get("pad_token_id")
        lengths = [np.flatnonzero(row != pad).max(initial=0) + 1 for row in inputs.ids]
        parts = (inputs.ids, inputs.segments, inputs.spans)
        ids, segments, spans = ([row[:n] for row, n in zip(p, lengths, strict=True)] for p in parts)
        return dataclasses.replace(inputs, ids=ids, segments=segments, spans=spans)

    def _config_fact(self) -> object:
        return [self._files.config]  # As through PyTorch, so that runs made that way still open.


class PromptedClassifier(PortedClassifier):
    """A generative model: it reads a prompt, and its next token is the class.

    A causal model's batches hold only what follows the prefix that all prompts share.
    """

    output = Output.LABEL_WORDS
    tokenizer: PromptTokenizer

    def __init__(self, files: ModelSource, settings: ModelSettings, cache_dir: Path | None) -> None:
        require(
            settings.prompt and len(settings.label_words) >= 2,
            f"{files.name} is a generative model, so it classifies by a prompt. Set model.prompt, "
            "as in 'Review: {text} Sentiment:', and two or more model.label_words, as in "
            "negative,positive.",
        )
        super().__init__(files, settings, cache_dir)
        self.class_names = (*(settings.class_names or settings.label_words), OTHER)
        self.tokenizer = PromptTokenizer(
            files, settings.prompt, self.max_length, cache_dir, self.layout.causal
        )
        self.written_start = self.tokenizer.written_start
        self.label_tokens = self.tokenizer.label_tokens(settings.label_words)
        fixed = [np.array(self.label_tokens), self.tokenizer.prefix]
        require_embedded(files.name, fixed, self.layout.vocabulary_size)
        self._expect_head(VocabularyHead(self.layout.unembedding(), self.label_tokens))

    def as_stored(self, fingerprint: str) -> Network | None:
        """In format 1, a prompt that wrote the start token got a second one."""
        if self.fingerprint == fingerprint or not self.written_start:
            return super().as_stored(fingerprint)
        then = dataclasses.replace(
            self._settings, prompt=self.written_start + self._settings.prompt
        )
        doubled = PromptedClassifier(self._files, then, self._cache_dir)
        return doubled if doubled.fingerprint == fingerprint else None

    @functools.cached_property
    def head(self) -> Head:  # type: ignore[override]
        head = self._checkpoint.load(self._stored_head)
        if not self._settings.label_bias:
            return head
        bias = np.zeros(len(head.weight), np.float32)
        bias[list(self.label_tokens)] = self._settings.label_offsets
        return dataclasses.replace(head, bias=sharding.replicated(bias))

    @functools.cached_property
    def body(self) -> Body:  # type: ignore[override]
        body = self._bare_body
        if not len(self.tokenizer.prefix):
            return body
        with full_precision():
            return dataclasses.replace(body, prefix=body.read_prefix(self.tokenizer.prefix))

    @functools.cached_property
    def _bare_body(self) -> Any:
        return self._load(self.layout.body())

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        if not len(self.tokenizer.prefix):
            return super().logits(batch)
        ids = np.tile(self.tokenizer.prefix, (len(batch.ids), 1))
        start = Tokens(ids, np.ones_like(ids, bool), np.zeros_like(ids))
        whole = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), start, batch)
        body: Any = self.body
        return model_logits(dataclasses.replace(body, prefix=None), self.head, whole)


def require_embedded(model_name: str, rows: Iterable[Int[np.ndarray, " P"]], size: int) -> None:
    # JAX clamps an index that lies beyond a table, which would give plausible wrong answers.
    require(
        all(row.max(initial=0) < size for row in rows),
        f"The tokenizer of {model_name} gives tokens that the model has no embedding for. "
        "Save the tokenizer that the model was trained with.",
    )
