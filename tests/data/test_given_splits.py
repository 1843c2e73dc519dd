import datasets
import numpy as np
import pytest

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.data.settings import DataSettings
from tests.support.runs import write_csv


def rows(splits):
    return [[f"this is text {i}", i % 2, split] for i, split in enumerate(splits)]


@pytest.fixture
def load(tmp_path):
    def load(rows, **settings):
        path = write_csv(tmp_path / "rows.csv", ["text", "label", "Split"], rows)
        settings = DataSettings(**{"source": str(path), "split_column": "split"} | settings)
        return load_examples(settings, ("neg", "pos"), Output.SOFTMAX)

    return load


def by_row(examples):
    return dict(zip(examples.source_rows.tolist(), examples.splits.tolist(), strict=True))


def test_the_files_split_is_kept_and_max_rows_moves_no_row(load, caplog):
    table = rows(["Train"] * 60 + ["dev", "VAL", "valid", "validation"] * 5 + [" test"] * 20)
    whole, part = load(table), load(table, max_rows=50)
    assert by_row(whole) == dict(enumerate([0] * 60 + [1] * 20 + [2] * 20))
    assert list(by_row(part).items()) == list(by_row(whole).items())[:50]
    assert not whole.columns and "WARNING" not in caplog.text


@pytest.mark.parametrize(("other", "sizes"), [("test", [90, 10, 30]), ("dev", [80, 30, 20])])
def test_a_missing_split_comes_from_train(load, caplog, other, sizes):
    table = rows(["train"] * 100 + [other] * 30)
    examples = load(table)
    assert np.bincount(examples.splits).tolist() == sizes
    assert {by_row(examples)[row] for row in range(100, 130)} == {sizes.index(30)}
    assert by_row(load(table, max_rows=70)).items() < by_row(examples).items()
    assert "Taking them from train" in caplog.text


def test_blank_cells_and_leaked_copies_are_skipped(load, caplog):
    table = rows(["train", "dev", "test"] * 20 + ["", "NA"])
    table[0][0] = table[1][0] = table[2][0].upper()
    assert sorted(by_row(load(table))) == list(range(2, 60))
    assert "2 rows with no split" in caplog.text and "2 rows whose text" in caplog.text


@pytest.mark.parametrize(
    ("splits", "settings", "message"),
    [
        (["train"] * 50 + ["unsup"], {}, "row 50 .* 'unsup'"),
        (["test"] * 50, {}, "no text as train"),
        ([""] * 50, {}, "Too few rows"),
        (["train"] * 50, {"split_column": "fold"}, "Unknown data.split_column"),
        (["train"] * 900 + ["test"], {"max_rows": 30}, "Raise data.max_rows"),
    ],
)
def test_refusals(load, splits, settings, message):
    with pytest.raises(UserError, match=message):
        load(rows(splits), **settings)


def test_an_unused_split_column_warns_and_changes_nothing(load, caplog):
    examples = load(rows(["train", "test"] * 50), split_column="")
    assert np.bincount(examples.splits).tolist() == [70, 10, 20]
    assert "set data.split_column=Split" in caplog.text


def test_the_split_column_is_not_taken_for_labels_and_may_be_a_class_label():
    table = rows(["train", "dev", "test"] * 20)
    named = datasets.Dataset.from_list(
        [dict(zip(("text", "label", "3"), r, strict=True)) for r in table]
    )
    for data in (table, named.class_encode_column("3")):
        examples = load_examples(DataSettings(split_column="3"), ("a", "b"), Output.SOFTMAX, data)
        assert examples.splits.tolist() == (examples.source_rows % 3).tolist()
        assert examples.labels[:, 0].tolist() == (examples.source_rows % 2).tolist()
