"""Reads a local file or folder of any supported kind."""

import functools
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.data.readers.arrow import read_parquet, read_saved_dataset
from hiconcept_jax.data.readers.decoding import TextFile
from hiconcept_jax.data.readers.delimited import read_delimited, read_lines
from hiconcept_jax.data.readers.json_files import read_json
from hiconcept_jax.data.readers.limits import check_row, check_size
from hiconcept_jax.data.readers.unpacking import explaining_damage, first_bytes, open_bytes
from hiconcept_jax.data.readers.workbook import read_workbook
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import GrowingColumn, Spill, Table

logger = logging.getLogger(__name__)

TEXT_READERS: dict[str, Callable[[TextFile, DataSettings], Table]] = {
    ".tsv": functools.partial(read_delimited, usual="\t"),
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".txt": read_lines,
    "": read_lines,
}
SPLIT_NAMES = ("train", "validation", "valid", "val", "dev", "test")
# How .xls, PDF, bzip2, xz and Zstandard files start.
OTHER_FORMATS = (b"\xd0\xcf\x11\xe0", b"%PDF", b"BZh9", b"\xfd7zXZ", b"(\xb5/\xfd")


def read_table(path: str | Path, settings: DataSettings = DataSettings()) -> Table:  # noqa: B008
    """`settings` settles what the file leaves open: its encoding, delimiter, header or sheet."""
    path = Path(os.path.expanduser(path))
    require(os.path.exists(path), f"No such file or folder: {os.path.abspath(path)}")
    with explaining_damage(path):
        table = _read_folder(path, settings) if path.is_dir() else _read_file(path, settings)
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
        text = TextFile(file, origin, settings)
        if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text.start):
            return read_json(text, settings)
        return TEXT_READERS.get(_suffix(path), read_delimited)(text, settings)


def _read_folder(folder: Path, settings: DataSettings) -> Table:
    if (folder / "state.json").exists():
        return read_saved_dataset(folder)
    inner = [path for path in _visible(folder) if path.is_dir()]
    names = [path.name for path in inner]
    if (folder / "dataset_dict.json").exists() or _are_splits(inner, settings.hub_split):
        require_choice("data.hub_split", settings.hub_split, names)
        return _read_folder(folder / settings.hub_split, settings)
    entries = [path for parent in inner or [folder] for path in _visible(parent)]
    files = list(filter(_is_text_file, entries))
    require(
        files,
        f"{folder} holds neither a saved data set nor a folder of .txt files for each class. "
        "To read one file, name that file.",
    )
    if skipped := sorted(set(entries) - set(files)):
        logger.warning(
            "Skipped %d files or folders that are no .txt files, such as %s.",
            *(len(skipped), skipped[0]),
        )
    check_size(folder, size=sum(file.stat().st_size for file in files))
    texts = GrowingColumn(Spill(), (_whole_text(file, settings) for file in files)).cells()
    if not inner:
        return Table(str(folder), ["text"], [texts])
    return Table(str(folder), ["text", "label"], [texts, [file.parent.name for file in files]])


def _are_splits(folders: list[Path], chosen: str) -> bool:
    """Beside "bus" and "plane", a folder of texts named "train" is a class."""
    names = {folder.name for folder in folders}
    marked = [folder for folder in folders if folder.name in ("train", chosen)]
    return bool(marked) and (
        len(names) == 1
        or len(names & {chosen, *SPLIT_NAMES}) > 1
        or any(path.is_dir() or path.name == "state.json" for path in _visible(marked[0]))
    )


def _is_text_file(path: Path) -> bool:
    suffix = _suffix(path)
    return path.is_file() and (suffix in (".txt", "") or suffix[1:].isdigit())


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _whole_text(path: Path, settings: DataSettings) -> str:
    text = ""
    with open_bytes(path) as (file, _):
        for piece in TextFile(file, str(path), settings).pieces():
            text += piece
            check_row(path, 1, len(text))
    return text.rstrip("\n")


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))
