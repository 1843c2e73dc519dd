"""A Flax model as a body and a head. The body turns a batch into one vector for each text."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.linearizing import linearized
from hiconcept_jax.networks.network import Batch, Network, Objective, Phi, Trace
from hiconcept_jax.networks.tokenizing.packing import PackedTokens
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import Attend, Mask, States, attend_to


class Stack(NamedTuple):
    """One text's way through a network: every batch axis has size one."""

    embedded: States
    depth: int
    block: Callable[[Array, States, Attend], States]  # Takes the block's number first.
    # The second argument multiplies the attention that the pooling itself pays to the tokens.
    pool: Callable[[States, Float[Array, "N H P"]], Float[Array, "1 D"]]
    read: Float[Array, " P"]  # The weights of a pooling that has no attention.
    pooling_heads: tuple[int, int] = (0, 1)  # N and H.

    def run(self) -> tuple[States, Float[Array, "depth 1 P D"]]:
        """The last states, and each block's input."""

        def step(states: States, number: Array) -> tuple[States, States]:
            return self.block(number, states, attend_to), states

        return jax.lax.scan(step, self.embedded, jnp.arange(self.depth))


class Body(nnx.Module):
    """A network up to the vector that feeds its head. Layer n is the states after n blocks."""

    words: Float[Array, "V D"]  # The embedding table.

    abilities: ClassVar[frozenset[Ability]] = frozenset(
        {Ability.WORDS, Ability.TOKENS, Ability.GRADIENTS}
    )
    # Whether it has no attention to mask, and so reads the pad token in a hidden word's place.
    reads_pads: ClassVar[bool] = False
    # Whether positions enter with the embeddings, so that hidden tokens need not be computed.
    embeds_positions: ClassVar[bool] = False
    reads_packed: ClassVar[bool] = False  # Whether `pooled` and `traced` take `PackedTokens`.

    def embed(self, batch: Batch, change: States | float = 0.0) -> tuple[States, Mask]:
        """Returns layer 0. `change` is added to the word embeddings."""
        return self.words[batch.ids].astype(jnp.float32) + change, jnp.asarray(batch.mask)

    def advance(self, states: States, mask: Mask, start: int, stop: int) -> States:
        """Takes the states of layer `start` to layer `stop`."""
        return states

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B H"]:
        """Takes the states of a layer to the vector that feeds the head."""
        raise NotImplementedError

    def stack(self, tokens: Tokens) -> Stack:
        """Lays out one text's way through a body with `Ability.ATTENTION`."""
        raise NotImplementedError

    def states(self, batch: Batch, layer: int) -> tuple[States, Mask]:
        states, mask = self.embed(batch)
        return self.advance(states, mask, 0, layer), mask

    def pooled(self, batch: Batch) -> Float[Array, "B H"]:
        return self.pool(*self.embed(batch))

    def traced(self, batch: Batch, change: States | float, layer: int) -> tuple[Array, States]:
        """Returns `pooled`, with `change` added to the word embeddings, and a layer's states."""
        states, mask = self.embed(batch, change)
        states = self.advance(states, mask, 0, layer)
        return self.pool(states, mask, layer), states

    def pooled_in_full(self, batch: Batch) -> Float[Array, "B H"]:
        """Equals `pooled`, without its shortcuts, so that one can check the other."""
        return self.pooled(batch)


@nnx.dataclass
class RestOfModel(Head):
    """ψ at a token-level split: the body from `layer` on, then the head. It shares φ's arrays."""

    body: Body = nnx.data()
    head: Head = nnx.data()
    layer: int = nnx.static(default=0)

    @property
    def output(self) -> Output:  # type: ignore[override]
        return self.head.output

    def __call__(self, values: States, mask: Mask) -> Float[Array, "B L"]:
        states = jnp.where(mask[..., None], values, 0).astype(jnp.float32)
        return self.head(*one_position(self.body.pool(states, mask, self.layer)))

    def for_training(self, sample: Float[Array, "N P D"]) -> Head:
        if isinstance(self.head, LinearHead):
            return self  # Nothing is cheaper, so the body need not run.
        vectors = self.body.pool(sample, (sample != 0).any(axis=-1), self.layer)  # Padding is zero.
        return dataclasses.replace(self, head=self.head.for_training(vectors[:, None]))


class FlaxClassifier(Network):
    """A classifier that is a `Body` and a `Head`."""

    body: Body
    head: Head

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return functools.partial(body_activations, self.body, layer=layer)

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        return self.head if layer == LAST_LAYER else RestOfModel(self.body, self.head, layer)

    def logits(self, batch: Batch) -> Float[Array, "B L"]:
        return model_logits(self.body, self.head, batch)

    def trace(self, batch: Batch, layer: int, objective: Objective) -> Trace:
        return _trace(self.body, batch, objective, layer)

    def trainable(self) -> tuple[Any, Any]:
        """Returns the body and the head as one network to fine-tune, after its layout."""
        raise NotImplementedError


@functools.partial(quick_jit, static_argnames="layer")
def body_activations(body: Body, batch: Batch, layer: int) -> tuple[States, Mask]:
    return one_position(body.pooled(batch)) if layer == LAST_LAYER else body.states(batch, layer)


@quick_jit
def model_logits(body: Body, head: Head, batch: Batch) -> Float[Array, "B L"]:
    return head(*one_position(body.pooled_in_full(batch)))


@functools.partial(quick_jit, static_argnames="layer")
def _trace(body: Body, batch: Batch, objective: Objective, layer: int) -> Trace:
    tokens = batch.tokens if isinstance(batch, PackedTokens) else batch
    words = body.words[tokens.ids].astype(jnp.float32)

    def total(growth: Float[Array, "B P"]) -> tuple[Array, tuple[Array, States]]:
        with linearized():
            vectors, states = body.traced(batch, growth[..., None] * words, layer)
        return objective(vectors).sum(), (vectors, states)

    # The gradient with respect to a word embedding's size is gradient × input.
    relevance, (vectors, states) = jax.grad(total, has_aux=True)(jnp.zeros(tokens.ids.shape))
    return Trace(vectors, states, relevance)
