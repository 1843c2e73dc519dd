"""What a network that is trained from scratch must offer. The rest is shared."""

from collections.abc import Callable
from typing import Self

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.settings import Sizes
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.network import Batch
from hiconcept_jax.networks.transformer_layers import States

Dropout = Callable[[States], States]


class ScratchNetwork(Body):
    """A body that holds its linear head too, since the two are saved under one set of names."""

    classifier: Affine

    @classmethod
    def random(cls, key: PRNGKeyArray, sizes: Sizes, word_count: int, logit_count: int) -> Self:
        raise NotImplementedError

    @property
    def split_count(self) -> int:
        """The number of token-level splits, which are counted from 0."""
        return 1

    def __call__(self, batch: Batch, dropout: Dropout = lambda x: x) -> Float[Array, "B L"]:
        states, mask = self.embed(batch)
        return self.classifier(self.pool(dropout(states), mask))


def dropout(key: PRNGKeyArray, rate: float, states: States) -> States:
    if rate == 0:
        return states
    return states * jax.random.bernoulli(key, 1 - rate, states.shape) / (1 - rate)
