"""The head of a prompted model: the label words, and the rest of the vocabulary as one class."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.heads import Head, LogitFunction, masked_mean
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.networks.transformer_layers import MASKED, kept_narrow

SHORTLIST = 256  # The most tokens, other than labels, that the stand-in for fitting keeps.
_SHORT_SHORTLIST = 16  # Enough where the rest of the vocabulary is nowhere likelier than this:
_LIKELIEST_TAIL = 0.1
_TOKENS_AT_ONCE = 2048
_SAMPLE_ROWS = 256
_ROWS_PER_CALL = 1280  # Typical: ten masks over a batch of 128.


@nnx.dataclass
class VocabularyHead(Head):
    """Its logits are the label tokens', and then the logsumexp of all the others'."""

    weight: Float[Array, "V D"] = nnx.data()
    labels: tuple[int, ...] = nnx.static()
    bias: Float[Array, " V"] | None = nnx.data(default=None)
    output: Output = nnx.static(default=Output.LABEL_WORDS)

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        return self.logits(masked_mean(values, mask))

    def logits(self, vectors: Float[Array, "B D"]) -> Float[Array, "B L"]:
        """Takes the vocabulary in slices, so that no [B, V] array exists, even for a gradient."""
        labels, size = np.array(self.labels), len(self.weight)
        step = min(size, _TOKENS_AT_ONCE)

        @jax.checkpoint
        def others(first: Array) -> Float[Array, " B"]:
            start = jnp.minimum(first, size - step)  # The last slice overlaps the one before.
            tokens = start + jnp.arange(step)
            counted = (tokens >= first) & (tokens[:, None] != labels).all(axis=1)
            logits = self._logits(
                vectors, lambda x: jax.lax.dynamic_slice_in_dim(kept_narrow(x, start), start, step)
            )
            return jax.nn.logsumexp(jnp.where(counted, logits, MASKED), axis=-1)

        if step == size:
            other = others(jnp.array(0))
        else:
            other = jax.nn.logsumexp(jax.lax.map(others, jnp.arange(0, size, step)), axis=0)
        return jnp.concatenate([self._logits(vectors, lambda x: x[labels]), other[:, None]], axis=1)

    def after(self, readout: Affine) -> LogitFunction:
        narrow, wide = readout.weight.shape
        # For each token, folding costs narrow * wide products once, and saves some on every row.
        if narrow * wide >= _ROWS_PER_CALL * (wide - narrow):
            return super().after(readout)
        bias = self.bias if readout.bias is None else self._logits(readout.bias[None])[0]
        return VocabularyHead(self.weight @ readout.weight.T, self.labels, bias)

    def for_training(self, sample: Float[Array, "N P D"]) -> "VocabularyHead":
        """Keeps the labels and the likeliest other tokens, and gives the tail a single row.

        That row is the mean tangent of the tail's logsumexp on the sample.
        """
        count = len(self.labels)
        if len(self.weight) <= count + SHORTLIST + 1:
            return self
        vectors = sample[:: -(-len(sample) // _SAMPLE_ROWS), 0]
        labels = np.array(self.labels)
        logits = self._logits(vectors)
        others = logits.at[:, labels].set(MASKED)
        _, likeliest = jax.lax.top_k(jax.nn.softmax(others).mean(axis=0), SHORTLIST)
        few = jnp.concatenate([labels, likeliest[:_SHORT_SHORTLIST]])
        if jax.nn.softmax(logits)[:, few].sum(axis=1).min() > 1 - _LIKELIEST_TAIL:
            likeliest = likeliest[:_SHORT_SHORTLIST]
        tail = others.at[:, likeliest].set(MASKED)
        slope = jax.nn.softmax(tail).mean(axis=0) @ self.weight
        intercept = jnp.mean(jax.nn.logsumexp(tail, axis=-1) - vectors @ slope)
        kept = jnp.concatenate([labels, likeliest])
        bias = jnp.zeros(len(kept)) if self.bias is None else self.bias[kept]
        weight = jnp.concatenate([self.weight[kept].astype(jnp.float32), slope[None]])
        return VocabularyHead(weight, tuple(range(count)), jnp.append(bias, intercept))

    def _logits(
        self, vectors: Float[Array, "B D"], select: Callable[[Array], Array] = lambda x: x
    ) -> Float[Array, "B v"]:
        # Always in float32: rounding the vectors would drown the small effects of a removal.
        logits = jnp.einsum("bd,vd->bv", vectors, select(self.weight).astype(jnp.float32))
        return logits if self.bias is None else logits + select(self.bias)
