import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax.explain.relevance import word_relevance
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

    found = forward.activations_of(classifier, -1, texts).probabilities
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
        steps = forward.plan(inputs, True, np.arange(len(texts)), 1024, shape_cost)
        return {step.shape[1] for step in steps}

    assert shapes(1000) == {80, packing.ROW_LENGTH}
    assert shapes(100_000) == {packing.ROW_LENGTH}, "compiling would cost more than it spares"
    packed = forward.activations_of(classifier, -1, texts).probabilities
    monkeypatch.setattr(type(classifier), "shape_cost", 1000)
    found = forward.activations_of(classifier, -1, texts).probabilities
    np.testing.assert_allclose(found, packed, atol=1e-5)


def test_packed_texts_get_the_relevance_and_states_that_they_get_alone(tmp_path, monkeypatch):
    folder = write_tiny_classifier(tmp_path / "model", max_position_embeddings=256)
    classifier, texts = load_classifier(ModelSettings(str(folder)), tmp_path), random_texts(40)
    packed = word_relevance(classifier, texts, 1)
    monkeypatch.setattr(classifier, "reads_packed", False)
    for one, alone in zip(packed, word_relevance(classifier, texts, 1), strict=True):
        np.testing.assert_allclose(one.scores, alone.scores, atol=1e-4)
        np.testing.assert_allclose(*(np.float32(x.states) for x in (one, alone)), atol=0.05)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=100), st.sampled_from([1, 2, 4]))
def test_dealing_places_each_text_once_in_the_fewest_rows(lengths, slots):
    rows = packing.deal_rows(np.array(lengths), slots)
    assert sorted(text for row in rows for text in row) == list(range(len(lengths)))
    assert len(rows) == -(-len(lengths) // slots) and max(map(len, rows)) <= slots


def test_dealing_pairs_long_texts_with_short_ones():
    rows = packing.deal_rows(lengths := np.array([9, 1, 8, 2, 7, 3]), 2)
    assert [lengths[row].sum() for row in rows] == [10, 10, 10]
