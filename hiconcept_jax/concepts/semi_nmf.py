"""Semi-NMF (Ding et al. 2010): non-negative codes over unconstrained, uncentred directions."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.kmeans import centres
from hiconcept_jax.concepts.linear import Dictionary
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.layers import Affine, unit

_ROUNDS = 30
_SOLVER_STEPS = 200


@nnx.dataclass
class SemiNMF(Dictionary):
    @property
    def readout(self) -> Affine:  # type: ignore[override]
        return Affine(self.directions)

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return nonnegative_codes(values, self.directions)


def nonnegative_codes(
    values: Float[Array, "*rows D"], directions: Float[Array, "K D"]
) -> Float[Array, "*rows K"]:
    """Non-negative least squares, by accelerated projected gradient steps."""
    gram, target = directions @ directions.T, values @ directions.T
    rate = 1 / jnp.abs(gram).sum(axis=1).max()

    def step(i: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        codes, before = pair
        ahead = codes + i / (i + 3) * (codes - before)
        return jax.nn.relu(ahead - rate * (ahead @ gram - target)), codes

    start = jnp.zeros_like(target)
    return jax.lax.fori_loop(0, _SOLVER_STEPS, step, (start, start))[0]


@quick_jit
def _alternate(sample: Float[Array, "N D"], directions: Float[Array, "K D"]) -> Array:
    def improve(_: int, directions: Array) -> Array:
        codes = nonnegative_codes(sample, directions)
        gram = codes.T @ codes
        # The pull toward the old directions keeps an unused one in place.
        pull = 1e-5 * jnp.trace(gram) / len(gram)
        damped = gram + pull * jnp.eye(len(gram))
        return unit(jnp.linalg.solve(damped, codes.T @ sample + pull * directions))

    return jax.lax.fori_loop(0, _ROUNDS, improve, unit(directions))


def fit(key: PRNGKeyArray, task: training.Task) -> SemiNMF:
    start = centres(key, task.train, task.settings.count)
    directions = _alternate(training.large_sample(key, task.train), start)
    return SemiNMF(jnp.asarray(task.train.moments().mean), directions)
