"""Parquet files, `save_to_disk` folders and Hub data sets, which are all Arrow tables."""

import json
from pathlib import Path
from typing import Any

from hiconcept_jax.data.table import Table, check_size


def read_parquet(content: bytes, origin: str) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
    check_size(origin, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
    size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
    check_size(origin, size=size)
    # Repeated values are stored once, so the size on record is only a lower bound.
    batches, size = [], 0
    for batch in file.iter_batches(batch_size=256):
        size += batch.nbytes
        check_size(origin, size=size)
        batches.append(batch)
    return arrow_table(pyarrow.Table.from_batches(batches, file.schema_arrow), origin)


def read_saved_dataset(folder: Path) -> Table:
    import pyarrow.ipc

    shards = json.loads((folder / "state.json").read_bytes())["_data_files"]
    files = [pyarrow.memory_map(str(folder / shard["filename"])) for shard in shards]
    tables = [pyarrow.ipc.open_stream(file).read_all() for file in files]
    return arrow_table(pyarrow.concat_tables(tables), str(folder))


def arrow_table(table: Any, origin: str) -> Table:
    check_size(origin, size=table.nbytes, rows=table.num_rows, columns=table.num_columns)
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    label_names = {}
    for name, feature in described.get("info", {}).get("features", {}).items():
        # A multi-label column is a list of class labels, in one of two notations.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if feature.get("_type") == "ClassLabel":
            label_names[name] = feature["names"]
    table = table.flatten()
    columns = [column.to_pylist() for column in table.columns]
    return Table(origin, table.column_names, columns, label_names=label_names)
