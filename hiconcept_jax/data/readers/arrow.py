"""Parquet files, `save_to_disk` folders and Hub data sets, which are all Arrow tables."""

import json
import mmap
import tempfile
from pathlib import Path
from typing import IO, Any

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.data.readers.limits import check_size, check_unpacked
from hiconcept_jax.data.table import Lazy, Table


def read_parquet(content: IO[bytes], origin: str, packed_size: int) -> Table:
    """Unpacks it into a temporary file, and maps that."""
    import pyarrow.ipc
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(content, buffer_size=1 << 20, pre_buffer=False)
    check_size(origin, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
    size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
    check_unpacked(origin, size, packed_size)
    with tempfile.TemporaryFile() as unpacked:
        with pyarrow.ipc.new_stream(unpacked, file.schema_arrow) as writer:
            for batch in file.iter_batches(batch_size=256, use_threads=False):
                # Repeated values are stored once, so the size on record is only a lower bound.
                check_unpacked(origin, unpacked.tell() + batch.nbytes, packed_size)
                batch.validate(full=True)
                writer.write_batch(batch)
        unpacked.flush()
        mapped = mmap.mmap(unpacked.fileno(), 0, access=mmap.ACCESS_READ)
    return arrow_table(pyarrow.ipc.open_stream(pyarrow.py_buffer(mapped)).read_all(), origin)


def read_saved_dataset(folder: Path) -> Table:
    import pyarrow.ipc

    shards = json.loads((folder / "state.json").read_bytes())["_data_files"]
    files = [pyarrow.memory_map(str(folder / shard["filename"])) for shard in shards]
    tables = [pyarrow.ipc.open_stream(file).read_all() for file in files]
    table = pyarrow.concat_tables(tables)
    table.validate(full=True)  # Cells are read later, where damage would have no clear message.
    return arrow_table(table, str(folder))


def arrow_table(table: Any, origin: str) -> Table:
    check_size(origin, size=table.nbytes, rows=table.num_rows, columns=table.num_columns)
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    label_names = {}
    for name, feature in described.get("info", {}).get("features", {}).items():
        # A multi-label column is a list of class labels, in one of two notations.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            label_names[name] = feature["names"]
    table = table.flatten()
    names = table.column_names
    columns = [_cells(table.column(i), name, origin) for i, name in enumerate(names)]
    return Table(origin, names, columns, True, label_names)


def _cells(column: Any, name: str, origin: str) -> Lazy[Any]:
    def cell(row: int) -> Any:
        try:
            return column[row].as_py()
        except (OverflowError, ValueError, LookupError) as error:  # Such as a date after 9999.
            raise UserError(
                f"Can't read data row {row}, column {name!r}, of {origin}: {error}. "
                "Save the data without that column."
            ) from error

    return Lazy(cell, len(column))
