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
    caplog.set_level("INFO")
    examples = load(table)
    assert np.bincount(examples.splits).tolist() == sizes
    assert {by_row(examples)[row] for row in range(100, 130)} == {sizes.index(30)}
    assert by_row(load(table, max_rows=70)).items() < by_row(examples).items()
    assert "Taking some of train" in caplog.text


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
        (["train"] + ["test"] * 900, {"max_rows": 30}, "Raise data.max_rows.*split_column=none"),
    ],
)
def test_refusals(load, splits, settings, message):
    with pytest.raises(UserError, match=message):
        load(rows(splits), **settings)


def test_a_column_named_split_is_used_unless_it_is_turned_off(load):
    table = rows(["train", "validation", "test", "test_matched"] * 25)
    used, ignored = load(table, split_column=""), load(table, split_column="none")
    assert by_row(used) == dict(enumerate([0, 1, 2, 2] * 25)) and not used.columns
    assert np.bincount(ignored.splits).tolist() == [70, 10, 20] and "Split" in ignored.columns


@pytest.mark.parametrize(
    "marks", [[1, 2, 3], ["A", "B"], ["test"], ["train"], ["dev", "test"], ["train", ""], [""]]
)
def test_a_split_column_without_both_sides_is_an_ordinary_one(load, marks):
    table = rows(marks * 60)
    examples = load(table, split_column="")
    assert by_row(examples) == by_row(load(table, split_column="none"))
    assert "Split" in examples.columns


@pytest.mark.parametrize(
    ("marks", "max_rows", "used"),
    [
        (["train"] * 60 + ["test"] * 20 + ["unsup", ""], 0, 80),
        (["train"] * 5 + ["test"] * 5 + ["pool"] * 90, 0, 100),
        (["train"] * 20 + ["test"] * 8 + ["?"] * 4, 0, 32),
        (["train"] * 2 + ["test"] * 60, 0, 62),
        (["train"] * 900 + ["test"], 30, 30),
    ],
)
def test_an_odd_split_column_is_not_refused_and_trains_on_no_test_row(load, marks, max_rows, used):
    splits = by_row(load(rows(marks), split_column="", max_rows=max_rows))
    assert len(splits) == used and set(splits.values()) == {0, 1, 2}
    assert "test" not in {marks[row] for row, split in splits.items() if split == 0}


def test_the_split_column_is_not_taken_for_labels_and_may_be_a_class_label():
    table = rows(["train", "dev", "test"] * 20)
    named = datasets.Dataset.from_list(
        [dict(zip(("text", "label", "3"), r, strict=True)) for r in table]
    )
    for data in (table, named.class_encode_column("3")):
        examples = load_examples(DataSettings(split_column="3"), ("a", "b"), Output.SOFTMAX, data)
        assert examples.splits.tolist() == (examples.source_rows % 3).tolist()
        assert examples.labels[:, 0].tolist() == (examples.source_rows % 2).tolist()
