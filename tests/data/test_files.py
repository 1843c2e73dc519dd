import csv
import errno
import gzip
import io
import json
import os
import re
import tempfile
import threading
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.data.csv_writing import csv_bytes
from hiconcept_jax.data.load import read_pairs, read_texts
from hiconcept_jax.data.readers import decoding, limits, unpacking
from hiconcept_jax.data.readers.local import read_table
from hiconcept_jax.data.settings import DataSettings

TEXTS = [
    "A fine, quiet café",
    'He said "no"; sadly',
    "NA",
    "null",
    "007",
    "two\nlines",
    "x y " * 50_000,
]
LABELS = ["pos", "neg", "pos", "neg", "pos", "neg", "pos"]
ROWS = list(zip(TEXTS, LABELS, strict=True))
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def columns(path, **options):
    return [list(column) for column in read_table(path, DataSettings(**options)).columns]


CLEAN = as_csv([("text", "label"), *ROWS])
SEMICOLONS = as_csv([(" Text", "LABEL "), *ROWS], delimiter=";")
SAME_DATA = {
    "clean.csv": CLEAN,
    "avis [été] 1.csv": SEMICOLONS,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": as_csv([("text", "label"), *ROWS], delimiter="\t"),
    "excel.txt": as_csv([("text", "label"), *ROWS], delimiter="\t").encode("utf-16"),
    "sep.txt": "sep=;\n" + SEMICOLONS,
    "title.txt": "My export\n" + CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16be.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "title.csv": "Review\nExported,today\n\n" + CLEAN + ",\n\n",
    "no_header.csv": as_csv(ROWS),
    "other_names.csv": "My export\n" + as_csv([("What they wrote", "Verdict"), *ROWS]),
    "joined.csv": as_csv([("text", "label"), *ROWS[:3], ("text", "label"), *ROWS[3:]]),
    "index.csv": FRAME.to_csv(),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "records.json": FRAME.to_json(orient="records", indent=2),
    "columns.json": FRAME.to_json(),
    "split.json": FRAME.to_json(orient="split"),
    "index.json": FRAME.to_json(orient="index"),
    "named_index.json": FRAME.set_axis(list("abcdefg")).to_json(),
    "named_lists.json": json.dumps({"name": "x", "texts": TEXTS, "labels": LABELS}),
    "wrapped.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "table.parquet": FRAME.to_parquet(),
    "table.parquet.gz": gzip.compress(FRAME.to_parquet()),
}


@pytest.mark.parametrize("name", SAME_DATA)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    path = write(tmp_path, name, SAME_DATA[name])
    assert columns(path)[-2:] == [TEXTS, LABELS]
    assert read_texts(path) == TEXTS


def test_a_text_that_was_saved_as_a_formula_is_reported_with_its_row(tmp_path, caplog):
    path = tmp_path / "a.xlsx"
    pd.DataFrame({"text": ["fine", "=== Title ===", "poor"], "label": [1, 0, 0]}).to_excel(
        path, index=False, engine="openpyxl"
    )
    assert read_texts(path) == ["fine", "", "poor"]
    assert "row 3, column A: '=== Title ==='" in caplog.text and "formula" in caplog.text


@pytest.mark.parametrize(
    ("cell", "text", "warns"),
    [
        ("><f>== Title ===</f><v>0</v>", "0", True),
        (' t="e"><f>== Title ===</f><v>#NAME?</v>', "#NAME?", True),
        (' t="str"><f>LOWER(A2)</f><v>fine</v>', "fine", False),
        (' t="str"><f>IF(B2,"",A2)</f><v></v>', "", False),
        ("><f>) loved my PS4</f><v>0</v>", "0", True),
        (' t="b"><f>FALSE</f><v>0</v>', "False", False),
        ('><f t="shared" si="0" ref="A3:A4">SUM(B2:#REF!)</f><v>0</v>', "0", False),
    ],
)
def test_a_formula_gives_its_saved_value(tmp_path, caplog, cell, text, warns):
    book, saved, path = openpyxl.Workbook(), io.BytesIO(), tmp_path / "a.xlsx"
    for row in [("text", "label"), ("Fine", 1), ("=X", 0)]:
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name).decode()
            target.writestr(name, re.sub("><f>X</f>.*?(?=</c>)", cell, content))
    assert read_texts(path) == ["Fine", text]
    assert ("row 3, column A" in caplog.text) == warns


def test_a_pairs_file_with_two_columns_of_one_name_is_refused(tmp_path):
    path = write(tmp_path, "a.csv", "original,edited,edited\n" + "a b,a c,a d\n" * 5)
    with pytest.raises(UserError, match=r"Columns 2 and 3 .* share the name 'edited'"):
        read_pairs(path)


def test_the_first_line_as_the_header_is_the_one_after_excels_sep_line(tmp_path):
    path = write(tmp_path, "a.csv", "sep=;\nfruit;pets\npear;cat\n")
    assert read_table(path, DataSettings(header_line=1)).names == ["fruit", "pets"]


def test_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [("Export",), (), ("Text", "Label"), *ROWS[:-1], (12, None)]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read_texts(tmp_path / "a.xlsx") == [*TEXTS[:-1], "12"]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(UserError, match=r"data\.sheet"):
        read_table(tmp_path / "b.xlsx")
    assert read_table(tmp_path / "b.xlsx", DataSettings(sheet="Data")).names == ["Text", "Label"]


def test_a_comma_in_the_first_text_is_no_sign_of_padding(tmp_path):
    path = write(tmp_path, "a.csv", 'pos,"Good, I think."\nneg, Indented sadly\n')
    assert columns(path, header_line=0)[1] == ["Good, I think.", " Indented sadly"]


def test_plain_text_keeps_commas_and_quotes(tmp_path):
    path = write(tmp_path, "a.txt", '"Good, I think\n\nBad, I fear"\n')
    assert read_texts(path) == ['"Good, I think', 'Bad, I fear"']


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    path = write(tmp_path, "a.tsv", 'text\tlabel\n"so it begins\t1\nmiddle\t0\nthe end"\t1\n')
    assert read_texts(path) == ['"so it begins', "middle", 'the end"']


def test_folder_for_each_class(tmp_path):
    for label in ("pos", "neg"):
        (tmp_path / "train" / label).mkdir(parents=True)
        write(tmp_path / "train" / label, "1.txt", f"so {label}\n")
        write(tmp_path / "train" / label, ".DS_Store", b"\0")
    assert columns(tmp_path) == [["so neg", "so pos"], ["neg", "pos"]]


def test_a_class_named_train_with_gzipped_and_stray_files(tmp_path, caplog):
    for label in ("bus", "train"):
        (tmp_path / label).mkdir()
        write(tmp_path / label, "1.txt.gz", gzip.compress(f"by {label}".encode()))
    write(tmp_path / "bus", "2.docx", "unread")
    assert columns(tmp_path) == [["by bus", "by train"], ["bus", "train"]]
    assert "2.docx" in caplog.text


LOOKALIKES = {
    "unlabelled.txt": ("a b c\tpos\nd e f\t\n\tneg\n", ["a b c", "d e f", ""]),
    "prose.txt": ("So good\nReview,please\nSo bad\n", ["So good", "Review,please", "So bad"]),
    "one_column.tsv": ("text\ngood, really\n", ["good, really"]),
    "index.csv": (",text,kind\n0,a b c,comment\n1,d e f,question\n", ["a b c", "d e f"]),
    "no_header.csv": ("a b c,comment\nd e f,comment\ng h i,comment\n", ["a b c", "d e f", "g h i"]),
    "one_row.jsonl": ('{"text": "In Paris", "entities": [{"text": "Paris"}]}', ["In Paris"]),
    "ragged.json": ('{"label": {"0": 1}, "text": {"0": "a", "1": "b"}}', ["a", "b"]),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_layout_is_not_taken_for_another(tmp_path, name):
    content, texts = LOOKALIKES[name]
    assert read_texts(write(tmp_path, name, content)) == texts


def test_lines_that_mostly_have_tabs_are_warned_about(tmp_path, caplog):
    assert len(read_texts(write(tmp_path, "a.txt", "a\t1\nb\nc\t0\n"))) == 3
    assert "data.delimiter=tab" in caplog.text


LANGUAGES = {
    "polish": ("cp1250", "Bardzo słaby film, szkoda pieniędzy. Książka była naprawdę wciągająca."),
    "hungarian": ("cp1250", "Gyönyörű film, remek színészekkel. Előre szólok, hogy hosszú."),
    "turkish": ("cp1254", "Çok güzel bir filmdi, oyuncular harikaydı. Beğenmediğim şey yok."),
    "russian": ("cp1251", "Отличный фильм, очень хорошие актёры и добрая история."),
    "japanese": ("shift_jis", "とても面白い映画でした。俳優の演技も素晴らしいです。"),
    "english": ("cp1252", "The director’s latest film doesn’t work, and the café scene is “dull”."),
}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("before", [0, 5000])
def test_a_legacy_encoding_is_recognised(tmp_path, language, before):
    encoding, text = LANGUAGES[language]
    texts = ["so very dull"] * before + [text] * 3
    assert read_texts(write(tmp_path, "a.txt", "\n".join(texts).encode(encoding))) == texts


def test_a_guess_is_shown_with_a_word_that_it_decides(tmp_path, caplog):
    read_texts(write(tmp_path, "a.txt", LANGUAGES["polish"][1].encode("cp1250")))
    assert "Windows-1250. If 'słaby' is misspelt" in caplog.text


def test_the_fallback_encoding_is_only_for_what_is_not_unicode(tmp_path):
    for name, encoding in enumerate(["utf-8", "utf-16", "cp1252"]):
        write(tmp_path, f"{name}.txt", "don’t".encode(encoding))
    assert columns(tmp_path, fallback_encoding="cp1252") == [["don’t"] * 3]


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-8", "line 3, is not valid utf-8"), ("hex", "Unknown data.enc")]
)
def test_a_wrong_encoding_is_named(tmp_path, encoding, message):
    with pytest.raises(UserError, match=message):
        columns(write(tmp_path, "a.csv", b"text\nfine\ncaf\xe9\n"), encoding=encoding)


UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = ["café", "Größe, süß", "¿Qué pasó?", "It’s “great” — really…"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("before", [3, 5000])
def test_a_few_accents_are_read_rightly_wherever_they_come(tmp_path, caplog, encoding, before):
    for text in WESTERN:
        texts = ["so very dull"] * before + [text]
        content = "\n".join(["text", *texts, ""]).encode(encoding)
        assert read_texts(write(tmp_path, "a.txt", content)) == texts
    assert ("data.encoding" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["¯\\_(ツ)_/¯", "😀🎉" * 99, "电影很好" * 99, "so \x85 \x96", "charset=cp1252 é"]
)
def test_unicode_is_read_rightly_however_odd_and_wherever_the_sample_ends(tmp_path, encoding, text):
    for shifted in (text, f"a{text}", f"ab{text}", f"abc{text}"):
        path = write(tmp_path, "a.txt", f"text\n{shifted}\n".encode(encoding))
        assert read_texts(path) == [shifted]


def test_utf8_that_looks_like_noise_is_still_read(tmp_path):
    texts = ["👨\u200d👩\u200d👧\u200b\xad\x92"] * 20
    assert read_texts(write(tmp_path, "a.txt", "\n".join(texts))) == texts


EDITS = [(1, "good film"), (1, "zły film"), (2, "so fine"), (2, "so dull"), (2, "so slow")]
EDITS_CSV = as_csv([("pair_id", "text"), *EDITS])
LAYOUTS = {
    "encoding": (EDITS_CSV.encode("cp1250"), "cp1250"),
    "delimiter": (EDITS_CSV.replace(",", "~"), "~"),
    "header_line": ("text,label\n" + EDITS_CSV, 2),
    "text_column": (as_csv([("pair_id", "said", "text"), *((*e, "x") for e in EDITS)]), "said"),
    "sheet": (None, "Edits"),
}


@pytest.mark.parametrize("setting", LAYOUTS)
def test_texts_and_pairs_honour_each_layout_setting(tmp_path, setting):
    content, value = LAYOUTS[setting]
    path = write(tmp_path, "a.csv", content) if content else tmp_path / "a.xlsx"
    if not content:
        with pd.ExcelWriter(path) as book:
            FRAME[:2].to_excel(book, sheet_name="Reviews")
            pd.DataFrame(EDITS, columns=["pair_id", "text"]).to_excel(book, sheet_name="Edits")
    chosen = DataSettings(**{setting: value}, source="other.csv", max_rows=1)
    assert read_texts(path, chosen) == [text for _, text in EDITS]
    expected = [("good film", "zły film"), ("so fine", "so dull"), ("so fine", "so slow")]
    assert read_pairs(path, chosen) == expected


def test_texts_and_pairs_honour_the_pair_column(tmp_path):
    rows = [("pair_id", "text", "reply"), *((key, "Well?", text) for key, text in EDITS)]
    path, chosen = write(tmp_path, "a.csv", as_csv(rows)), DataSettings(pair_column="reply")
    assert read_texts(path, chosen)[0] == "Well?\x1fgood film"
    assert read_pairs(path, chosen)[0] == ("Well?\x1fgood film", "Well?\x1fzły film")


def test_json_as_python_writes_it_with_a_missing_cell_and_a_long_id(tmp_path):
    path = write(tmp_path, "a.jsonl", json.dumps({"text": "a", "label": np.nan, "id": 2**70}))
    np.testing.assert_equal(columns(path), [["a"], [np.nan], [2**70]])


REFUSED = {
    "spill.csv": ('text,label\n"a\nb",1\ngood, really,1\n', "line 4, has more cells"),
    "one_column.csv": ("text\ngood, really\nbad, sadly\n", "line 2, has more cells"),
    "open_quote.csv": ('text,label\nfine,1\n"open,0\nnext,1\n', "line 3"),
    "mixed.csv": ("text\ncafé\n".encode() + b"caf\xe9\n", "line 3"),
    "two_texts.csv": ("premise,hypothesis\na b c,d e f\n", "data.text_column"),
    "twice.csv": ("text,Text\na,b\n", "data.text_column"),
    "either.csv": ("good; really,pos\nbad; sadly,neg\n", "data.delimiter"),
    "empty.csv": ("", "is empty"),
    "header_only.csv": ("text,label\n", "no rows"),
    "cut.jsonl": ('{"text": "a"}\n{"text": "b', "line 2"),
    "repeat.jsonl": ('{"text": "a", "text": "b"}', "same key twice"),
    "deep.json": ("[" * 100_000, "levels deep"),
    "deep_cell.jsonl": ('{"text": "a", "b": ' + "[" * 70 + "]" * 70 + "}", "levels deep"),
    "no_comma.json": ('[{"text": "a"}\n{"text": "b"}]', "line 2"),
    "two_lists.json": ('[{"text": "a"}]\n[{"text": "b"}]', "one object a row"),
    "past_the_end.csv": ("text,label,\na,1,b,c\n", "line 2, has more cells"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-20], "Can't read"),
    "cut.parquet": (FRAME.to_parquet()[:-20], "Can't read"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save it as CSV"),
    "long.csv": ("text\n" + "x" * (limits.MAX_CELL_CHARACTERS + 1), "5,000,000 characters"),
    "wide.csv": ("text" + ",a" * limits.MAX_COLUMNS, "10,000 columns"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=message):
        read_texts(write(tmp_path, name, content))


@pytest.mark.parametrize(
    ("limit", "name", "content", "message"),
    [
        (
            "MAX_UNPACKED_BYTES",
            "a.csv.gz",
            gzip.compress(b"text\n" + b"a" * 100_000),
            "bytes uncompressed",
        ),
        (
            "MAX_UNPACKED_BYTES",
            "a.parquet",
            pd.DataFrame({"text": ["a" * 900] * 900}).to_parquet(),
            "bytes uncompressed",
        ),
        ("MAX_BYTES", "a.csv", "a\n" * 600, "1,000 bytes"),
        ("MAX_ROWS", "a.txt", "a\n" * 1001, "1,000 rows"),
        ("MAX_ROWS", "a.json", json.dumps(["a"] * 1001), "1,000 rows"),
        ("MAX_CELLS", "a.csv", "text,label\n" + "a,b\n" * 1000, "1,000 cells"),
        ("MAX_ROW_CHARACTERS", "a.txt", "a\n" + "b" * 1001, "line 2, starts a row"),
        ("MAX_ROW_CHARACTERS", "a.csv", 'text\n"' + "b\n" * 600 + '"', "line 2, starts a row"),
        ("MAX_JSON_CHARACTERS", "a.json", json.dumps({"text": ["a" * 1001]}), "JSON Lines"),
        ("MAX_JSON_PARTS", "a.json", json.dumps({"text": ["a"] * 1001}), "JSON Lines"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_each_limit_refuses(tmp_path, monkeypatch, limit, name, content, message):
    path = write(tmp_path, name, content)
    assert read_texts(path)
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(UserError, match=message):
        read_table(path)


def test_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    threading.Thread(target=write, args=(tmp_path, "pipe.csv", CLEAN), daemon=True).start()
    assert read_texts(tmp_path / "pipe.csv") == TEXTS


def test_a_full_temporary_folder_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", full)
    with pytest.raises(UserError, match="TMPDIR"):
        read_table(write(tmp_path, "a.csv", CLEAN))


@given(
    texts=st.lists(st.text('ab é😀,"\\\n', min_size=1).filter(str.strip), min_size=1, max_size=6),
    number=st.floats(allow_nan=False) | st.integers() | st.none(),
    layout=st.sampled_from(["csv", "lines", "list", "wrapped"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
    block=st.integers(4, 40),
)
@settings(max_examples=8 * settings.default.max_examples)
def test_where_blocks_end_never_matters(
    tmp_path_factory, texts, number, layout, ending, encoding, block
):
    records = [{"text": text, "label": number} for text in texts]
    content = {
        "csv": as_csv([("text", "label"), *((text, number) for text in texts)]),
        "lines": "\n".join(map(json.dumps, records)),
        "list": json.dumps(records, indent=1, ensure_ascii=False),
        "wrapped": json.dumps({"rows": records}),
    }[layout]
    content = content.replace("\n", ending).encode(encoding)
    label = number if layout != "csv" else "" if number is None else str(number)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unpacking, "BLOCK_BYTES", block)
        patch.setattr(decoding, "PIECE_CHARACTERS", block)
        found = columns(write(tmp_path_factory.getbasetemp(), "blocks.csv", content))
    assert found == [texts, [label] * len(texts)]


@given(
    texts=st.lists(st.text('ab é,;|"\t\n', min_size=1).filter(str.strip), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, delimiter, encoding):
    # In a TSV, such a cell can't be told from two rows with stray quotes. It is warned about.
    assume(delimiter != "\t" or not any("\t" in text and "\n" in text for text in texts))
    content = as_csv([("text", "label"), *((text, 1) for text in texts)], delimiter=delimiter)
    path = write(tmp_path_factory.getbasetemp(), "round.csv", content.encode(encoding))
    assert read_texts(path) == texts


PIECES = [b'"', b",", b"\n", b"\t", b"text", b"{", b"}", b"[", b"]", b":", b"1", b"\xff", b" "]


@given(
    content=st.binary(max_size=40) | st.lists(st.sampled_from(PIECES)).map(b"".join),
    suffix=st.sampled_from([".csv", ".json", ".txt"]),
)
def test_any_bytes_give_texts_or_a_user_error(tmp_path_factory, content, suffix):
    try:
        texts = read_texts(write(tmp_path_factory.getbasetemp(), f"fuzz{suffix}", content))
    except UserError as error:
        assert "fuzz" in str(error)
    else:
        assert texts and all(isinstance(text, str) for text in texts)


def test_written_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    rows = [("=1+1", -0.5), ("- é,\nb", np.float32(0.25)), ("@a", np.float64(2)), ("ok", np.nan)]
    content = csv_bytes(["text", "+p"], rows)
    frame = pd.read_csv(io.BytesIO(content))
    assert content.startswith(b"\xef\xbb\xbf")
    assert list(frame["text"]) == ["'=1+1", "'- é,\nb", "'@a", "ok"]
    np.testing.assert_array_equal(frame["'+p"], [-0.5, 0.25, 2, np.nan])


def test_the_first_accent_may_come_after_the_first_megabyte(tmp_path):
    texts = ["so very dull." * 100] * 1000 + ["un café"]
    for encoding in ("utf-8", "cp1252"):
        assert read_texts(write(tmp_path, "a.txt", "\n".join(texts).encode(encoding))) == texts
