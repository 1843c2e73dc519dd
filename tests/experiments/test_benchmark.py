import itertools

import numpy as np
import pytest

from hiconcept_jax.app.sources import open_examples
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.experiments import toy_set as benchmark
from hiconcept_jax.networks.scratch.scenes import SHAPES, describe, parse, render


def presence(texts):
    return np.array([[f" {shape} at" in text for shape in SHAPES] for text in texts])


@pytest.mark.parametrize("p_cor", [0.5, 0.75, 1.0])
def test_both_pairs_of_groups_are_correlated(p_cor):
    texts, labels = benchmark.generate(4000, p_cor, seed=0)
    z = presence(texts)
    np.testing.assert_allclose(z.mean(axis=0), 0.5, atol=0.03)
    np.testing.assert_allclose((z[:, :10] == z[:, 5:]).mean(axis=0), p_cor, atol=0.03)
    np.testing.assert_array_equal(labels, benchmark.label_rules(z[:, :5]))


def test_label_rules_match_rows_worked_out_by_hand():
    rows = itertools.product([False, True], repeat=5)
    labels = ["".join(map(str, row)) for row in benchmark.label_rules(np.array(list(rows)))]
    assert labels[0b00000] == "100001000010010"
    assert labels[0b11111] == "111010011001000"
    assert labels[0b10100] == "000100001101110"


def test_shapes_differ_and_never_overlap():
    alone = render([parse(f"red {shape} at 0,0") for shape in SHAPES], 32).any(axis=-1)
    assert len({picture.tobytes() for picture in alone}) == 15
    texts, _ = benchmark.generate(200, 0.5, seed=1)
    scenes = [parse(text) for text in texts]
    assert [describe(scene) for scene in scenes] == texts
    lit = render(scenes, 64).any(axis=-1).sum(axis=(1, 2))
    np.testing.assert_array_equal(lit, 4 * presence(texts) @ alone.sum(axis=(1, 2)))


def test_fewer_rows_are_a_prefix():
    few, many = (
        open_examples(DataSettings(source="toy", max_rows=rows), (), Output.MULTI_LABEL)
        for rows in (50, 120)
    )
    assert few.texts == many.texts[:50]
    np.testing.assert_array_equal(few.splits, many.splits[:50])


@pytest.mark.parametrize("text", ["a fine film", "red cross at 30,0"])
def test_other_texts_are_refused(text):
    with pytest.raises(UserError, match="not a toy scene"):
        parse(text)


def test_a_text_classifier_is_refused():
    with pytest.raises(UserError, match="multi_label"):
        open_examples(DataSettings(source="toy"), ("neg", "pos"), Output.SOFTMAX)
