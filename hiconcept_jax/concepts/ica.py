"""Independent components, by FastICA in the space of the leading principal components."""

import numpy as np
from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.concepts.linear import Projection
from hiconcept_jax.concepts.pca import principal_axes, projection
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.compiling import seed_from
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.heads import Head


def fit(
    key: PRNGKeyArray, train: ActivationSet, head: Head, settings: ConceptSettings, monitor: Monitor
) -> Projection:
    from sklearn.decomposition import FastICA

    mean, axes, variances = principal_axes(train, settings.count)
    spread = np.sqrt(np.maximum(variances, 1e-10 * variances[0]))
    whiten = axes.T / spread
    solver = FastICA(whiten=False, max_iter=1000, random_state=seed_from(key))
    rotation = solver.fit((training.large_sample(key, train) - mean) @ whiten).components_
    return projection(mean, rotation @ (axes * spread[:, None]), whiten @ rotation.T, train)
