import contextlib
import gzip
import io
import json
import random
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors.numpy

from hiconcept_jax.app.studying import read_highlights
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.data.load import read_texts

FRAME = pd.DataFrame({"text": ["a fine café", "so very dull"], "label": [1, 0]})
ARRAYS = {"activations": np.ones((4, 3), np.float32)}
HIGHLIGHT = {"text": "so dull", "predicted": "neg", "words": ["so", "dull"], "scores": [0, 1]}


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def activations(path):
    return [read_arrays(str(path), required=("activations",))["activations"].shape]


FILES = {
    "a.csv.gz": (gzip.compress(FRAME.to_csv().encode(), mtime=0), read_texts),
    "a.xlsx": (saved(FRAME.to_excel), read_texts),
    "a.parquet": (FRAME.to_parquet(), read_texts),
    "a.npz": (saved(lambda file: np.savez_compressed(file, **ARRAYS)), activations),
    "a.safetensors": (safetensors.numpy.save(ARRAYS), activations),
    "a.jsonl.gz": (gzip.compress(json.dumps(HIGHLIGHT).encode(), mtime=0), read_highlights),
}


def damaged(content, rng):
    if content.startswith(b"PK") and rng.random() < 0.5:  # Past the archive's own checksums.
        result = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
            chosen = rng.choice(old.namelist())
            for name in old.namelist():
                new.writestr(
                    name, damaged(old.read(name), rng) if name == chosen else old.read(name)
                )
        return result.getvalue()
    start = rng.randrange(len(content))
    end = start + rng.choice([0, 1, 1, 1, 8, len(content)])
    return content[:start] + rng.randbytes(1) + content[end:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_a_result_or_a_user_error(tmp_path, name):
    (content, read), path = FILES[name], tmp_path / name
    path.write_bytes(content)
    assert read(path)
    for seed in range(80):
        path.write_bytes(damaged(content, random.Random(seed)))
        with contextlib.suppress(UserError):
            read(path)


def test_parquet_with_nested_lists_or_an_impossible_date(tmp_path):
    path, features = tmp_path / "a.parquet", {"boxes": [[{"_type": "Value"}]]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": ["a"], "boxes": [[[1]]]}, metadata=metadata)
    pyarrow.parquet.write_table(table, path)
    assert read_texts(path) == ["a"]
    dates = pa.array([2**60], pa.timestamp("us"))
    pyarrow.parquet.write_table(table.append_column("sent", dates), path)
    with pytest.raises(UserError, match="column 'sent'"):
        read_texts(path)
