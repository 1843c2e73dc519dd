"""Every row of a file of pairs is read, refused or named."""

import logging

import openpyxl
import pytest

import hiconcept_jax as hc

PAIRS = [("so good", "so bad"), ("so good", "so dull"), ("a hit", "a flop")]
TEXTS = ["so good", "so bad", "so dull", "a hit", "a flop"]


@pytest.fixture(autouse=True)
def log(monkeypatch):
    """A command that ran earlier has taken the package's log for itself."""
    monkeypatch.setattr(logging.getLogger("hiconcept_jax"), "propagate", True)


def read(folder, content):
    (folder / "pairs.csv").write_text(content)
    return list(hc.edits.pairs(folder / "pairs.csv").own_edits.values())


def with_ids(ids):
    rows = zip(ids.split(","), TEXTS, strict=True)
    return "pair_id,text\n" + "".join(f"{key},{text}\n" for key, text in rows)


def test_a_merged_original_holds_for_all_its_rows(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [("original", "edited"), *PAIRS]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "pairs.xlsx")
    assert list(hc.edits.pairs(tmp_path / "pairs.xlsx").pairs) == PAIRS
    assert "the one above it, in data row 1." in caplog.text


@pytest.mark.parametrize(
    "ids", ["1,1,1,2,2", "1,,,2,", "1,1.0,1,2.0,2", "a1,A1, a1,b1,B1", "1.1,1.1,1.1,1.10,1.10"]
)
def test_an_id_joins_its_rows_however_it_is_written(tmp_path, ids, caplog):
    assert read(tmp_path, with_ids(ids)) == PAIRS
    assert [r.levelname for r in caplog.records].count("WARNING") == (",," in ids)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_ids("1,1,l,2,2"), "row 2 .* only one with the id 'l'"),
        (with_ids(",,,2,2"), "row 0 .* has no pair_id"),
        (with_ids("a,a,a,A,A"), "row 0 .* a and A may be one group or several"),
        ("pair_id,text\n1,so good\n1,so bad\n1,\n", "row 2 .* no edited text.*'so good'"),
        ("original,edited\n,so bad\na hit,a flop\n", "row 0 .* no original text.*'so bad'"),
        ("original,edited\na hit,a flop\nso good,\n", "row 1 .* no edited text"),
        ("premise,hypothesis,edited_premise\na b,c d,a c\n,,a d\n", "row 1"),
    ],
)
def test_a_row_that_makes_no_pair_is_named(tmp_path, content, message):
    with pytest.raises(hc.UserError, match=message):
        read(tmp_path, content)


def test_a_row_that_edits_nothing_is_named(tmp_path, caplog):
    assert read(tmp_path, "original,edited\na hit,a flop\nso good,so good\n") == PAIRS[2:]
    assert "leaving out data row 1" in caplog.text


def test_listed_pairs_need_both_sides_too():
    with pytest.raises(hc.UserError, match=r"row 3 .* no edited text"):
        hc.edits.pairs([*PAIRS, ("fine", None)])
