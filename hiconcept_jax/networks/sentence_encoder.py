"""A sentence encoder in Flax. It gives a passage or a word a vector that stands for its meaning."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.clustering import directions
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.networks.batch_sizes import BatchSizes
from hiconcept_jax.networks.families.bert import BertLayout, Blocks, Embeddings
from hiconcept_jax.networks.families.table import FAMILIES
from hiconcept_jax.networks.forward import packed_steps
from hiconcept_jax.networks.loading.config import refuse_unimplemented
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.ported import require_embedded
from hiconcept_jax.networks.tokenizing.packing import ROW_LENGTH, PackedTokens
from hiconcept_jax.networks.tokenizing.python_tokenizer import open_tokenizer

_POOLING = "1_Pooling/config.json"
_RECENT_TEXTS = 30_000  # An account asks for each passage several times.


class SentenceEncoder:
    """A BERT-like model of sentence-transformers. Its weights load when they are first needed."""

    def __init__(self, files: ModelFiles, cache_dir: Path | None) -> None:
        family = FAMILIES.get(files.config.get("model_type", ""))
        require(
            family and issubclass(family, BertLayout),
            f"{files.name} is no BERT, DistilBERT or RoBERTa, so it can't be account.encoder.",
        )
        refuse_unimplemented(files.name, files.config)
        self._files, self._cache_dir, self._batches = files, cache_dir, BatchSizes(compiled=True)
        self.commit, self._recent = files.commit, dict[str, np.ndarray]()
        self.location = files.name if files.commit else str(files.folder)
        self._layout: Any = family(files.config, files.checkpoint, "float32")  # type: ignore[misc]
        pooling = [json.loads(path.read_bytes()) for path in files.optional(_POOLING)]
        self._tokenizer = open_tokenizer(
            files, int(min(ROW_LENGTH, self._layout.max_length)), cache_dir
        )
        self._reads_first = any(
            own.get("pooling_mode_cls_token") or own.get("pooling_mode") == "cls" for own in pooling
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._files.fingerprint(self._cache_dir, self._files.config, self._reads_first)

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "N D"]:
        """Returns vectors of length one."""
        known = self._recent = {} if len(self._recent) > _RECENT_TEXTS else self._recent
        new = [text for text in dict.fromkeys(texts) if text not in known]
        inputs = self._tokenizer(new)
        require_embedded(self._files.name, inputs.ids, self._layout.vocabulary_size)
        for rows, found in self._batches.run(
            "the sentence encoder",
            np.arange(len(new)),
            lambda rows, tokens: packed_steps(inputs, rows, tokens),
            functools.partial(_pooled, *self._weights, reads_first=self._reads_first),
        ):
            known.update(zip([new[row] for row in rows], directions(found), strict=True))
        return np.array([known[text] for text in texts]).reshape(-1, self._layout.width)

    @functools.cached_property
    def _weights(self) -> tuple[Embeddings, Blocks]:
        body, checkpoint = self._layout.as_saved(self._layout.body()), self._files.checkpoint
        checkpoint.check((body.embeddings, body.blocks), unused="")
        return checkpoint.load((body.embeddings, body.blocks))


@functools.partial(quick_jit, static_argnames="reads_first")
def _pooled(
    embeddings: Embeddings, blocks: Blocks, batch: PackedTokens, reads_first: bool
) -> Float[Array, "B*S D"]:
    """Returns the sum of each text's last states, or its first token's."""
    with full_precision():
        states = embeddings(batch.tokens, starts=jnp.asarray(batch.starts))
        states = blocks.packed(states, batch, 0, len(blocks))
        starts = jnp.arange(states.shape[1]) if reads_first else batch.starts[:, None]
        own = (starts == batch.firsts[..., None]) & batch.tokens.mask[:, None]
        return jax.lax.collapse(own.astype(jnp.float32) @ states, 0, 2)
