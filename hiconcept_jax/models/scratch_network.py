"""What a network that is trained from scratch must offer. The rest is shared."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.classifier import Batch
from hiconcept_jax.models.encoder import Mask, States
from hiconcept_jax.models.finetune_settings import Sizes

Dropout = Callable[[States], States]


class ScratchNetwork(nnx.Module):
    classifier: Affine

    @classmethod
    def random(cls, key: PRNGKeyArray, sizes: Sizes, word_count: int, logit_count: int) -> Self:
        raise NotImplementedError

    @property
    def split_count(self) -> int:
        """Token-level splits are 0 to this, less one."""
        return 1

    def states(self, batch: Batch, layer: int) -> tuple[States, Mask]:
        """φ at a token-level split."""
        raise NotImplementedError

    def pool(self, states: States, mask: Mask, layer: int) -> Float[Array, "B H"]:
        """From that split to the vector that feeds `classifier`."""
        raise NotImplementedError

    def __call__(self, batch: Batch, dropout: Dropout = lambda x: x) -> Float[Array, "B L"]:
        states, mask = self.states(batch, 0)
        return self.classifier(self.pool(dropout(states), mask, 0))


@nnx.dataclass
class ScratchHead(Head):
    """ψ at a token-level split."""

    network: ScratchNetwork = nnx.data()
    layer: int = nnx.static()
    output: Output = nnx.static()

    def __call__(self, values: States, mask: Mask) -> Float[Array, "B L"]:
        states = jnp.where(mask[..., None], values, 0).astype(jnp.float32)
        return self.network.classifier(self.network.pool(states, mask, self.layer))


def dropout(key: PRNGKeyArray, rate: float, states: States) -> States:
    if rate == 0:
        return states
    return states * jax.random.bernoulli(key, 1 - rate, states.shape) / (1 - rate)
