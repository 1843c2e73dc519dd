"""k-means. A position decodes to its centre; removing that concept leaves the mean."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Dictionary
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.compiling import seed_from


@nnx.dataclass
class Clusters(Dictionary):
    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        closeness = (values - self.mean) @ self.directions.T - jnp.sum(self.directions**2, 1) / 2
        return jax.nn.one_hot(closeness.argmax(axis=-1), self.count)


def centres(key: PRNGKeyArray, train: ActivationSet, count: int) -> Float[np.ndarray, "K D"]:
    """Full k-means on a sample. A larger store then streams past those centres once."""
    from sklearn.cluster import KMeans, MiniBatchKMeans

    sample, seed = training.large_sample(key, train), seed_from(key)
    found = KMeans(count, n_init=3, random_state=seed).fit(sample).cluster_centers_
    if len(sample) == train.lengths.sum():
        return found
    solver = MiniBatchKMeans(count, init=found, n_init=1, reassignment_ratio=0, random_state=seed)
    solver.partial_fit(sample)
    for vectors in train.vectors():
        solver.partial_fit(vectors)
    return solver.cluster_centers_


def fit(key: PRNGKeyArray, task: training.Task) -> Clusters:
    mean = task.train.moments().mean
    return Clusters(
        jnp.asarray(mean), jnp.asarray(centres(key, task.train, task.settings.count) - mean)
    )
