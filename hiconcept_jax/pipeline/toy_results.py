"""What only the toy benchmark has: known causes, and pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Array

from hiconcept_jax.core import scoring
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.models.scratch.toy_cnn import Scenes
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.report.patches import patches_png
from hiconcept_jax.storage import files
from hiconcept_jax.toy import benchmark
from hiconcept_jax.toy.recovery import recovery

PATCHES = "patches.png"
_PATCHES_EACH = 8


def recovery_metrics(subject: Subject, concepts: ConceptModel) -> dict[str, float]:
    if subject.settings.data.source != benchmark.SOURCE:
        return {}

    def strongest(batch: Activations) -> Array:
        return (batch.values @ concepts.directions.T).max(axis=1)

    train, test = (subject.split(name).map(strongest) for name in ("train", "test"))
    return {"recovery": recovery(train, subject.texts("train"), test, subject.texts("test"))}


def write_patches(run: Path, subject: Subject, concepts: ConceptModel, ids: Sequence[int]) -> None:
    """Each concept's strongest cell, in the test pictures where it is strongest."""
    if not (subject.token_level and subject.settings.data.source == benchmark.SOURCE and ids):
        return
    scenes = subject.classifier.prepare(subject.texts("test"))
    assert isinstance(scenes, Scenes)
    codes = np.stack(scoring.token_codes(concepts, subject.split("test")))
    top_rows = np.argsort(-codes.max(axis=1), axis=0)[:_PATCHES_EACH]
    patches = [[scenes.patch(r, int(codes[r, :, i].argmax())) for r in top_rows[:, i]] for i in ids]
    labels = [f"Concept {i}" for i in ids]
    files.write_bytes(run / PATCHES, patches_png(np.array(patches), labels))
