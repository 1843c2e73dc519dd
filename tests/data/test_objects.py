import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.load import load_examples, texts_in
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.text.pairs import join_pair

TEXTS = [f"this is text {i}" for i in range(60)]
LABELS = ["neg", "pos"] * 30
COLUMNS = {"text": TEXTS, "label": LABELS}
CLASS_LABEL = datasets.ClassLabel(names=["pos", "neg"])


def load(data, classes=("neg", "pos"), output=Output.SOFTMAX, **settings):
    return load_examples(DataSettings(**settings), classes, output, data)


def content(examples):
    labels = None if examples.labels is None else examples.labels.tolist()
    return list(examples.texts), examples.splits.tolist(), labels, examples.class_names


def dataset():
    features = datasets.Features({"text": datasets.Value("string"), "label": CLASS_LABEL})
    return datasets.Dataset.from_dict({"text": TEXTS, "label": [1, 0] * 30}, features)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame(COLUMNS, index=[7] * 60),
        lambda: pd.DataFrame(COLUMNS).to_dict("records"),
        lambda: pd.DataFrame(COLUMNS).to_records(index=False),
        lambda: pd.DataFrame(COLUMNS).to_numpy(),
        lambda: pd.DataFrame(COLUMNS).itertuples(),
        lambda: {"text": np.array(TEXTS), "label": pd.Series(LABELS)},
        lambda: zip(TEXTS, LABELS, strict=True),
        lambda: pa.table(COLUMNS),
        dataset,
        lambda: dataset().with_format("numpy", columns=["label"]),
        lambda: dataset().to_iterable_dataset(),
        lambda: datasets.DatasetDict(test=dataset().select([0]), train=dataset()),
    ],
)
def test_every_kind_of_table_gives_its_rows(make):
    examples = load(make())
    assert sorted(examples.source_rows) == list(range(60))
    assert list(examples.texts) == [TEXTS[row] for row in examples.source_rows]
    assert examples.labels[:, 0].tolist() == (examples.source_rows % 2).tolist()


@pytest.mark.parametrize(
    "kind", [list, tuple, iter, np.array, pa.array, pd.Series, pd.Index, pd.Categorical]
)
def test_every_kind_of_list_gives_its_texts(kind):
    examples = load(kind(TEXTS), text_column="review")
    assert (sorted(examples.texts), examples.labels) == (sorted(TEXTS), None)
    assert texts_in(kind(TEXTS), DataSettings(text_column="review", pair_column="b")) == TEXTS


@pytest.mark.parametrize("classes", [(), ("neg", "pos")])
@pytest.mark.parametrize(
    "labels",
    [
        pd.Categorical(["pos", "neg", None] * 20, categories=["unused", "pos", "neg"]),
        pd.array([1, 0, pd.NA] * 20, "Int64"),
        pd.array([True, False, pd.NA] * 20, "boolean"),
        [1.0, 0.0, np.nan] * 20,
    ],
)
def test_a_frame_equals_its_csv_file(tmp_path, labels, classes):
    odd = [None, np.nan, pd.NA, pd.NaT, " ", "NA", 42, "a\r\nb", "a\x1fb", "=1", TEXTS[20]]
    frame = pd.DataFrame({" Review ": odd + TEXTS[11:], "label": labels, 3: range(60)})
    frame.index = frame.index[::-1]
    frame.to_csv(tmp_path / "rows.csv")
    own, saved = load(frame, classes), load(None, classes, source=str(tmp_path / "rows.csv"))
    assert content(own) == content(saved)
    assert list(own.columns) == list(saved.columns) == ["3"]
    assert list(own.columns["3"]) == own.source_rows.tolist() == saved.source_rows.tolist()
    assert texts_in(frame)[:9] == [""] * 5 + ["NA", "42", "a\nb", "a b"]


@pytest.mark.parametrize("kind", [list, tuple, set, np.array])
def test_label_sets_in_a_frame(kind):
    frame = pd.DataFrame({"text": TEXTS, "labels": [kind(["a", "b"]), kind(["b"]), None] * 20})
    examples = load(frame, ("a", "b"), Output.MULTI_LABEL)
    assert examples.labels[np.argsort(examples.source_rows)][:3].tolist() == [
        [1, 1],
        [0, 1],
        [0, 0],
    ]


def test_a_dataset_is_read_as_selected_and_keeps_its_format():
    chosen = dataset().select([5, 2]).with_format("numpy")
    assert texts_in(chosen) == texts_in(dataset().select([5, 2])["text"]) == [TEXTS[5], TEXTS[2]]
    assert chosen.format["type"] == "numpy"


def test_the_frame_and_the_examples_are_independent():
    frame = pd.DataFrame(COLUMNS | {"n": range(60), "tags": [["a"] for _ in TEXTS]})
    frame.loc[3, "label"] = None
    copy = frame.copy()
    examples = load(frame)
    pd.testing.assert_frame_equal(frame, copy)
    for tags in frame["tags"]:
        tags.append("b")
    frame.loc[:, "text"], frame.loc[:, "n"] = "changed", -1
    assert sorted(examples.texts) == sorted(TEXTS)
    assert (min(examples.columns["n"]), examples.columns["tags"][0]) == (0, ["a"])


def test_other_columns_have_names_for_classes_and_none_for_blanks():
    rows = dataset().rename_column("label", "topic").add_column("note", ["", "x"] * 30)
    examples = load(rows.add_column("second", TEXTS), text_column="text", pair_column="second")
    first = examples.source_rows.tolist().index(0)
    assert {name: cells[first] for name, cells in examples.columns.items()} == {
        "topic": "neg",
        "note": None,
    }


def test_texts_and_pairs_to_explain():
    pair = join_pair("a", "b")
    listed = ["x\r\n", None, pd.NA, np.nan, ("a", "b"), ("a", None), pair]
    assert texts_in(listed) == ["x\r\n", "", "", "", pair, "", pair]
    assert texts_in(np.array([["a", "b"]])) == [pair]
    frame = pd.DataFrame({"p": ["a", "c"], "h": ["b", None]})
    assert texts_in(frame, DataSettings(text_column="p", pair_column="h")) == [pair, ""]
    assert texts_in([{"review": {"body": "so good"}}, None]) == ["so good", ""]
    assert texts_in(["good", 42]) == ["good", "42"]
    assert texts_in([]) == texts_in(frame[:0]) == texts_in({}) == []


@pytest.mark.parametrize("read", [load, texts_in])
@pytest.mark.parametrize(
    "make",
    [
        object,
        lambda: b"bytes",
        lambda: "one text",
        lambda: np.array("one text"),
        lambda: set(TEXTS),
        lambda: (i for i in range(60)),
        lambda: [b"a", b"b"],
        lambda: ["a", object()],
        lambda: ["a", {"text": "b"}],
        lambda: {"text": "one row"},
    ],
)
def test_anything_else_is_told_what_to_pass(read, make):
    with pytest.raises(UserError, match="Pass a DataFrame"):
        read(make())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no rows"),
        ({"text": TEXTS, "label": LABELS[1:]}, "differ in length"),
        ([("a", 1), ("b",)], "differ in length"),
        (pd.DataFrame({"a": TEXTS, "b": TEXTS}), "data.text_column"),
    ],
)
def test_faulty_tables(data, message):
    with pytest.raises(UserError, match=message):
        load(data)


def test_a_list_imports_neither_pandas_nor_datasets():
    code = (
        "import sys; from hiconcept_jax.data.load import texts_in; texts_in([{'text': 'a'}]); "
        "sys.exit('pandas' in sys.modules or 'datasets' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
