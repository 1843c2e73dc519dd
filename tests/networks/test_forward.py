import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks import forward
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.tokenizing import packing
from tests.support.models import write_tiny_classifier
from tests.support.runs import random_texts


@given(st.lists(st.integers(1, packing.ROW_LENGTH), max_size=200))
def test_rows_hold_every_text_once_and_never_overflow(lengths):
    lengths = np.array(lengths, int)
    rows = packing.fill_rows(lengths)
    assert sorted(text for row in rows for text in row) == list(range(len(lengths)))
    assert all(0 < len(row) <= packing.ROW_TEXTS for row in rows)
    assert all(lengths[row].sum() <= packing.ROW_LENGTH for row in rows)


def test_packed_and_padded_texts_give_the_whole_models_output(tmp_path, monkeypatch):
    folder = write_tiny_classifier(tmp_path / "model", max_position_embeddings=256)
    classifier = load_classifier(ModelSettings(str(folder)), tmp_path)
    short = random_texts(400)
    texts = [" ".join(short[i : i + 1 + i % 4 + 30 * (i % 50 == 0)]) for i in range(150)]
    packed, pack = [], packing.pack
    monkeypatch.setattr(packing, "pack", lambda *args: packed.append(1) or pack(*args))

    padded = forward.activations_of(classifier, -1, texts).probabilities
    assert not packed, "so small a model runs sooner than another shape compiles"
    monkeypatch.setattr(type(classifier), "shape_cost", 0)
    found = forward.activations_of(classifier, -1, texts).probabilities
    np.testing.assert_allclose(found, padded, atol=1e-5)
    inputs = classifier.prepare(texts)
    logits = classifier.logits(inputs.batch(np.arange(len(texts)), 256))
    assert len(packed) > 1 and inputs.lengths.max() > packing.ROW_LENGTH
    np.testing.assert_allclose(found, classifier.output.probabilities(logits), atol=1e-5)


def test_edited_texts_of_over_half_a_row_are_padded_where_that_spares_work(tmp_path, monkeypatch):
    folder = write_tiny_classifier(tmp_path / "model", max_position_embeddings=256)
    classifier = load_classifier(ModelSettings(str(folder)), tmp_path)
    words = " ".join(random_texts(400)).split()
    texts = [" ".join(words[i : i + (70 + i % 3 if i % 8 else 5)]) for i in range(120)]
    inputs = classifier.prepare(texts)
    assert 64 < inputs.lengths.max() <= 80

    def shapes(shape_cost):
        return {step.shape[1] for step in forward.plan(inputs, True, True, shape_cost=shape_cost)}

    assert shapes(1000) == {80, packing.ROW_LENGTH}
    assert shapes(100_000) == {packing.ROW_LENGTH}, "compiling would cost more than it spares"
    packed = forward.activations_of(classifier, -1, texts, often=True).probabilities
    monkeypatch.setattr(type(classifier), "shape_cost", 1000)
    found = forward.activations_of(classifier, -1, texts, often=True).probabilities
    np.testing.assert_allclose(found, packed, atol=1e-5)
