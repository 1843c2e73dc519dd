"""A one-layer LSTM on word embeddings. Its last state feeds the classifier."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import Sizes
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.linearizing import activate, held
from hiconcept_jax.networks.scratch.network import ScratchNetwork
from hiconcept_jax.networks.transformer_layers import Mask, States

Hidden = Float[Array, "*rows H"]


@nnx.dataclass
class LSTM(ScratchNetwork):
    words: Float[Array, "V D"] = nnx.data()
    # Both give the input, forget, candidate and output gates side by side, as PyTorch does.
    gates: Affine = nnx.data()
    recurrent: Float[Array, "H 4*H"] = nnx.data()
    classifier: Affine = nnx.data()

    abilities = Body.abilities | {Ability.LSTM_GATES}
    reads_pads = True

    @classmethod
    def random(cls, key: PRNGKeyArray, sizes: Sizes, word_count: int, logit_count: int) -> Self:
        for_words, for_gates, for_state, for_head = jax.random.split(key, 4)
        hidden = sizes.hidden_width
        # An open forget gate lets the first steps of training reach early words.
        bias = jnp.repeat(jnp.array([-1.0, 3.0, 0.0, 0.0]), hidden)
        return cls(
            words=random_words(for_words, word_count, sizes.width),
            gates=Affine(Affine.random(for_gates, sizes.width, 4 * hidden).weight, bias),
            recurrent=Affine.random(for_state, hidden, 4 * hidden).weight,
            classifier=Affine.random(for_head, hidden, logit_count),
        )

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B H"]:
        def step(before: tuple[Hidden, Hidden], at: tuple[Array, Array]) -> tuple[tuple, None]:
            (hidden, cell), (x, real) = before, at
            i, f, g, o = jnp.split(x + hidden @ self.recurrent, 4, axis=-1)
            i, f, o = (jax.nn.sigmoid(held(gate)) for gate in (i, f, o))
            new_cell = f * cell + i * activate(jnp.tanh, g)
            new_hidden = o * activate(jnp.tanh, new_cell)
            return (jnp.where(real, new_hidden, hidden), jnp.where(real, new_cell, cell)), None

        zeros = jnp.zeros((len(states), len(self.recurrent)))
        steps = (self.gates(states.swapaxes(0, 1)), mask.T[..., None])
        return jax.lax.scan(step, (zeros, zeros), steps)[0][0]


def random_words(key: PRNGKeyArray, count: int, width: int) -> Float[Array, "V D"]:
    """The pad token's row is zero, and stays so: training masks it."""
    return (0.1 * jax.random.normal(key, (count, width))).at[0].set(0)
