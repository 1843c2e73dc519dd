"""Reads a local file or folder of any supported kind."""

import errno
import os
import re
import tempfile
import zipfile
import zlib
from pathlib import Path

from hiconcept_jax.core.errors import UserError, require, require_choice
from hiconcept_jax.data.arrow import read_parquet, read_saved_dataset
from hiconcept_jax.data.cells import GrowingColumn, Spill
from hiconcept_jax.data.decoding import TextFile
from hiconcept_jax.data.delimited import read_delimited, read_lines
from hiconcept_jax.data.json_files import read_json
from hiconcept_jax.data.limits import check_row, check_size
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table
from hiconcept_jax.data.unpacking import first_bytes, open_bytes
from hiconcept_jax.data.workbook import read_workbook

TEXT_READERS = {
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".txt": read_lines,
    "": read_lines,
}
# How the libraries report a damaged file. XML errors are SyntaxErrors.
DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, SyntaxError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error),
)
# How .xls, PDF, bzip2, xz and Zstandard files start.
OTHER_FORMATS = (b"\xd0\xcf\x11\xe0", b"%PDF", b"BZh9", b"\xfd7zXZ", b"(\xb5/\xfd")


def read_table(path: str | Path, settings: DataSettings = DataSettings()) -> Table:  # noqa: B008
    """`settings` settles what the file leaves open: its encoding, delimiter, header or sheet."""
    path = Path(os.path.expanduser(path))
    require(os.path.exists(path), f"No such file or folder: {os.path.abspath(path)}")
    try:
        table = _read_folder(path, settings) if path.is_dir() else _read_file(path, settings)
    except UserError:
        raise
    except DAMAGE as error:
        require(
            getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT),
            f"There is no room in {tempfile.gettempdir()} for a working copy of {path}. Free "
            "some space, or set TMPDIR to another folder.",
        )
        raise UserError(f"Can't read {path}: {error}. Check the file, or save it again.") from error
    require(table.columns and table.columns[0], f"{path} has no rows of data.")
    return table


def _read_file(path: Path, settings: DataSettings) -> Table:
    with open_bytes(path) as (file, packed_size):
        start, origin = first_bytes(file, 8), str(path)
        if start.startswith(b"PAR1"):
            return read_parquet(file, origin, packed_size)
        if start.startswith(b"PK\x03\x04"):
            return read_workbook(file, origin, settings)
        require(
            not start.startswith(OTHER_FORMATS),
            f"{path} is in a format that can't be read. "
            "Save it as CSV, xlsx, JSON Lines or Parquet.",
        )
        text = TextFile(file, origin, settings.encoding)
        if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text.start):
            return read_json(text, settings)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        return TEXT_READERS.get(suffix, read_delimited)(text, settings)


def _read_folder(folder: Path, settings: DataSettings) -> Table:
    if (folder / "state.json").exists():
        return read_saved_dataset(folder)
    inner = [path for path in _visible(folder) if path.is_dir()]
    names = [path.name for path in inner]
    if (folder / "dataset_dict.json").exists() or {"train", settings.hub_split} & set(names):
        require_choice("data.hub_split", settings.hub_split, names)
        return _read_folder(folder / settings.hub_split, settings)
    files = [
        file
        for parent in inner or [folder]
        for file in _visible(parent)
        if file.is_file() and (file.suffix.lower() in (".txt", "") or file.suffix[1:].isdigit())
    ]
    require(
        files,
        f"{folder} holds neither a saved data set nor a folder of .txt files for each class. "
        "To read one file, name that file.",
    )
    check_size(folder, size=sum(file.stat().st_size for file in files))
    texts = GrowingColumn(Spill(), (_whole_text(file, settings) for file in files)).cells()
    if not inner:
        return Table(str(folder), ["text"], [texts])
    return Table(str(folder), ["text", "label"], [texts, [file.parent.name for file in files]])


def _whole_text(path: Path, settings: DataSettings) -> str:
    text = ""
    with open_bytes(path) as (file, _):
        for piece in TextFile(file, str(path), settings.encoding).pieces():
            text += piece
            check_row(path, 1, len(text))
    return text.rstrip("\n")


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))
