"""Reads large sources, and sources past each limit: the time, and the process's own memory.

    python benchmarks/readers.py --workdir=/big/disk/scratch

Each is a fresh process that reads, shuffles and splits all rows.
"""

import argparse
import gzip
import itertools
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import watched

LOAD = """
import sys
from hiconcept_jax import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.data.settings import DataSettings
try:
    load_examples(DataSettings(source=sys.argv[1]), ("neg", "pos"), Output.SOFTMAX)
except UserError as error:
    print(" ", error)
    sys.exit(2)
"""
REVIEW = "A slow start and then a film that I could not stop watching. " * 20


def rows(count: int) -> Iterator[dict[str, str]]:
    return ({"text": f"{REVIEW}{i}", "label": ("neg", "pos")[i % 2]} for i in range(count))


def csv_lines(count: int) -> Iterator[str]:
    return itertools.chain(["text,label\n"], ("{text},{label}\n".format(**r) for r in rows(count)))


def repeated(start: str, piece: str, megabytes: int) -> Iterator[str]:
    return itertools.chain([start], itertools.repeat(piece * (2**20 // len(piece)), megabytes))


def sources() -> dict[str, Iterable[str]]:
    return {
        "100,000 rows.csv": csv_lines(100_000),
        "1,000,000 rows.csv": csv_lines(1_000_000),
        "1,000,000 rows.jsonl": (json.dumps(row) + "\n" for row in rows(1_000_000)),
        "1,000,000 rows.parquet": csv_lines(1_000_000),
        "2 GB unpacked.csv.gz": repeated("text\n", "a", 2000),
        "50 million rows.csv": repeated("text\n", "a\n", 100),
        "one line of 500 MB.txt": repeated("", "a", 500),
        "an open quote and 500 MB.csv": repeated('text\n"', "a" * 99 + "\n", 500),
        "10 million cells in a row.csv": repeated("text\n", "a,", 19),
        "nested 100 million deep.json": repeated("", "[", 100),
        "30 million lists in an object.json": repeated('{"text": [', "[],", 100),
        "a string of 500 MB.json": repeated('{"text": "', "a", 500),
    }


def write(path: Path, pieces: Iterable[str]) -> None:
    with gzip.open(path, "wt", 6) if path.suffix == ".gz" else path.open("w") as file:
        file.writelines(pieces)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), path, compression="none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    workdir = parser.parse_args().workdir
    for name, pieces in sources().items():
        with tempfile.TemporaryDirectory(dir=workdir) as folder:
            write(path := Path(folder, name), pieces)
            status, seconds, memory = watched.run(sys.executable, "-c", LOAD, str(path))
            outcome = {0: "read", 2: "refused"}.get(status, "FAILED")
            print(f"{name}: {outcome} in {seconds:.1f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
