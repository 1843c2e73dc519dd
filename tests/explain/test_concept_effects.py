from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np

import hiconcept_jax as hc
from hiconcept_jax.concepts.kmeans import Clusters
from hiconcept_jax.core import scoring
from hiconcept_jax.core.arrays import as_set
from hiconcept_jax.explain.fitted.concept_effects import (
    ConceptRecords,
    doubts_about_dead,
    live_concepts,
)


def live(concepts, head, values, dead_below=-1.0, validation=slice(None)):
    splits = [
        SimpleNamespace(head=head, activations=rows, probabilities=rows.probabilities)
        for rows in (as_set(values[validation], head), as_set(values, head))
    ]
    measured = scoring.measure(concepts, head, splits[1].activations)
    return sorted(live_concepts(*splits, concepts, measured, dead_below))


def test_many_classes_hide_no_concept_but_one_that_the_head_ignores():
    concepts, head = Clusters(jnp.zeros(81), jnp.eye(81)), hc.LinearHead(20 * np.eye(81, 80))
    assert live(concepts, head, np.eye(81, dtype="f")) == list(range(80))
    assert live(concepts, head, np.eye(81, dtype="f"), validation=slice(9)) == list(range(80))
    assert live(concepts, head, np.eye(81, dtype="f"), dead_below=1e-3) == [], "CACE is 2 / 80 / 81"


def test_a_concept_that_only_erasure_shows_is_live():
    # The head is so sure of the centre that the stand-in without the concept answers the same.
    concepts = Clusters(jnp.array([1.0, 0, 0]), jnp.array([[-1.0, 0.5, 0], [0, 0, 9.0]]))
    head = hc.LinearHead([[30.0], [0], [0]], [40.0])
    values = np.float32([[-1, -6, 0], [-3, 0.5, 0]])
    assert live(concepts, head, values) == [0]
    assert live(concepts, head, values, dead_below=1e-3) == []


def test_an_empty_table_is_a_warning():
    assert "No concept" in doubts_about_dead(ConceptRecords([], []), -1.0)[0]
    assert doubts_about_dead(ConceptRecords([object()], []), -1.0) == []
