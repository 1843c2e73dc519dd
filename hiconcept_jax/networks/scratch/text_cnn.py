"""A text CNN after Kim (2014): word embeddings, one convolution, and each filter's maximum."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.settings import Sizes
from hiconcept_jax.networks.scratch.lstm import random_words
from hiconcept_jax.networks.scratch.network import ScratchNetwork
from hiconcept_jax.networks.transformer_layers import Mask, States


@nnx.dataclass
class TextCNN(ScratchNetwork):
    words: Float[Array, "V D"] = nnx.data()
    filters: Affine = nnx.data()  # From a window's embeddings, word after word.
    classifier: Affine = nnx.data()

    reads_pads = True

    @classmethod
    def random(cls, key: PRNGKeyArray, sizes: Sizes, word_count: int, logit_count: int) -> Self:
        for_words, for_filters, for_head = jax.random.split(key, 3)
        return cls(
            words=random_words(for_words, word_count, sizes.width),
            filters=Affine.random(for_filters, sizes.kernel * sizes.width, sizes.hidden_width),
            classifier=Affine.random(for_head, sizes.hidden_width, logit_count),
        )

    @property
    def split_count(self) -> int:
        return 2  # Before the convolution, and after it.

    def advance(self, states: States, mask: Mask, start: int, stop: int) -> States:
        return self._convolve(states, mask) if start < stop else states

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B H"]:
        features = self.advance(states, mask, layer, 1)
        return jnp.where(mask[..., None], features, 0).max(axis=1)

    def _convolve(self, words: States, mask: Mask) -> States:
        """One product with the windows side by side: XLA's convolution is slow in our loop."""
        count, length, width = words.shape
        kernel = len(self.filters.weight) // width
        x = jnp.pad(words * mask[..., None], ((0, 0), ((kernel - 1) // 2, kernel // 2), (0, 0)))
        windows = jnp.concatenate([x[:, shift : shift + length] for shift in range(kernel)], -1)
        features = self.filters(windows.reshape(count * length, -1))
        return jax.nn.relu(features).reshape(count, length, -1)
