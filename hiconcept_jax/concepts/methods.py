"""Fits the method that the settings name."""

import importlib

from jaxtyping import PRNGKeyArray

from hiconcept_jax.concepts.bottleneck import Bottleneck, ContextBottleneck
from hiconcept_jax.concepts.grounded import Grounded
from hiconcept_jax.concepts.kmeans import Clusters
from hiconcept_jax.concepts.linear import Projection
from hiconcept_jax.concepts.semi_nmf import SemiNMF
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.concepts.tcvae import TCVAE
from hiconcept_jax.concepts.topk_sae import TopK
from hiconcept_jax.core.activations import ActivationSet
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.errors import require
from hiconcept_jax.core.heads import Head
from hiconcept_jax.core.layers import Affine

# The only classes that a checkpoint may name. Their names and fields are part of its format.
STORED_CLASSES: tuple[type, ...] = (
    Affine,
    Bottleneck,
    Clusters,
    ContextBottleneck,
    Grounded,
    Projection,
    SemiNMF,
    TCVAE,
    TopK,
)


def fit_concepts(
    key: PRNGKeyArray, train: ActivationSet, head: Head, settings: ConceptSettings, monitor: Monitor
) -> ConceptModel:
    positions = int(train.lengths.sum())
    require(
        positions > settings.count,
        f"{positions} training activations are too few for {settings.count} concepts. "
        "Give more rows, or lower concepts.count.",
    )
    sample = train.sample(1024, seed=0)
    require(
        (sample != sample[0]).any(),
        "The training activations are all the same, so there are no concepts to find. "
        "Check that the rows differ and that the right text column is read.",
    )
    method = importlib.import_module(f"hiconcept_jax.concepts.{settings.method}")
    return method.fit(key, train, head, settings, monitor)
