import json

import numpy as np
import pytest

from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.workload import open_workload
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.reading import read_part
from hiconcept_jax.text.pairs import join_pair
from tests.support.models import write_tiny_classifier
from tests.support.runs import Project, random_texts, write_csv


@pytest.mark.parametrize(
    ("side", "text", "read"),
    [
        ("right", "the film was not very good at all", "the film was not very"),
        ("left", "the film was not very good i fear", "not very good i fear"),
        ("right", join_pair("the film was not good", "bad plot"), "the film\x1fbad plot"),
        ("left", join_pair("the film was not good", "bad plot"), "not good\x1fbad plot"),
    ],
)
def test_only_what_the_tokenizer_kept_counts_as_read(tmp_path, side, text, read):
    folder = write_tiny_classifier(tmp_path / "model")
    config = {"tokenizer_class": "BertTokenizer", "truncation_side": side}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    classifier = load_classifier(ModelSettings(str(folder), max_length=7), tmp_path)
    inputs = classifier.prepare([text, read])
    found = read_part(text, inputs.offsets(0))
    assert found.text == read
    np.testing.assert_array_equal(inputs.ids[0], inputs.ids[1])
    np.testing.assert_array_equal(found.offsets, inputs.offsets(1))


def test_the_end_of_a_pairs_first_sentence_is_unread_in_a_run(tmp_path):
    Project.create(tmp_path)
    rows = [(f"{text} and the unread", "good") for text in random_texts(40)]
    settings = {
        "model.name": tmp_path / "model",
        "model.max_length": 8,
        "model.layer": 0,
        "data.source": write_csv(tmp_path / "pairs.csv", ["text", "second"], rows),
        "data.pair_column": "second",
    }
    reading = extract(open_workload(load_settings("custom", settings)), tmp_path).reading
    expected = [join_pair(" ".join(text.split()[:4]), "good") for text in reading.texts]
    assert reading.texts_as_read() == expected
    assert [read.text for read in reading.tokens_as_read()] == expected
