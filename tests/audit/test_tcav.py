"""TCAV, against scikit-learn and against a head whose use of each direction is known."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

import hiconcept_jax as hc
from hiconcept_jax.audit.tcav import fit_directions, tcav
from hiconcept_jax.core.arrays import as_set
from tests.support.runs import Project, command, random_texts, write_csv

WIDTH = 48
HEAD = hc.LinearHead(jnp.zeros((WIDTH, 2)).at[0, 1].set(2.0))  # It reads the first axis alone.


def scored(axis, size, seed=0):
    """The concept's texts lie `size` further along that axis."""
    rng = np.random.default_rng(seed)
    holding, lacking, rows = rng.normal(size=(3, 80, 3, WIDTH)).astype(np.float32)
    holding[..., axis] += size
    sets = (as_set(values, HEAD) for values in (holding, lacking, rows))
    return tcav(HEAD, ("no", "yes"), 1, *sets, seed)


def test_the_direction_is_that_of_a_ridge_classifier():
    vectors, holds = np.random.default_rng(0).normal(size=(30, 8)), np.arange(30) < 12
    strength = ((vectors - vectors.mean(axis=0)) ** 2).sum() / 30
    normal = RidgeClassifier(strength).fit(vectors, holds).coef_.ravel()
    assert fit_directions(vectors, holds[None])[0] == pytest.approx(normal / np.linalg.norm(normal))


def test_a_concept_that_the_head_reads_is_shown_by_both_tests():
    found = scored(axis=0, size=2)
    by_label = {one.label: one for one in found.classes}
    assert (by_label["yes"].score, by_label["no"].score) == (1, 0)
    assert all(one.significant for one in found.classes)
    assert by_label["yes"].random_score == pytest.approx(0.5, abs=0.06)
    assert found.erasure.effect > 3 * found.erasure.control_effect


def test_a_concept_that_is_there_and_unused_is_not_shown():
    found = [scored(axis=1, size=2, seed=seed) for seed in range(10)]
    assert all(one.learned for one in found)
    assert sum(one.classes[0].significant for one in found) <= 1


def test_examples_that_share_nothing_teach_no_direction():
    assert sum(scored(axis=0, size=0, seed=seed).learned for seed in range(20)) <= 2


def test_the_command_learns_a_word_from_examples(tmp_path, capsys):
    folder, texts = Project.create(tmp_path, rows=60).folder, random_texts(80, seed=3)
    write_csv(folder / "with.csv", ["text"], [[f"awful {text} awful"] for text in texts[:40]])
    write_csv(folder / "without.csv", ["text"], [[text] for text in texts[40:]])
    flags = [
        f"--model={folder}/model",
        f"--data={folder}/texts.csv",
        f"--with_concept={folder}/with.csv",
    ]
    assert command("tcav", *flags, f"--without_concept={folder}/without.csv", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["learned"] and printed["layer"] == 1
    assert command("tcav", *flags, f"--without_concept={folder}/without.csv") == 0
    assert "Erasing the direction" in capsys.readouterr().out
    assert command("tcav", *flags, f"--without_concept={folder}/with.csv") == 2
    assert "0 different texts without" in capsys.readouterr().err
