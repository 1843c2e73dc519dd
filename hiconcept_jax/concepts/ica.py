"""Independent components, by FastICA in the space of the leading principal components."""

import numpy as np
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Projection
from hiconcept_jax.concepts.pca import principal_axes, projection
from hiconcept_jax.core.compiling import seed_from


def fit(key: PRNGKeyArray, task: training.Task) -> Projection:
    from sklearn.decomposition import FastICA

    mean, axes, variances = principal_axes(task.train, task.settings.count)
    spread = np.sqrt(np.maximum(variances, 1e-10 * variances[0]))
    whiten = axes.T / spread
    solver = FastICA(whiten=False, max_iter=1000, random_state=seed_from(key))
    rotation = solver.fit((training.large_sample(key, task.train) - mean) @ whiten).components_
    return projection(mean, rotation @ (axes * spread[:, None]), whiten @ rotation.T, task.train)
