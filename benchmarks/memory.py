"""Fits and scores made-up stores of growing size, and reports time and the process's own memory.

python benchmarks/memory.py --workdir=/big/disk/scratch --gigabytes=1,10
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import jax
import numpy as np
import watched

import hiconcept_jax as hc
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.concepts.methods import fit_concepts
from hiconcept_jax.concepts.settings import ConceptSettings
from hiconcept_jax.concepts.training import Task
from hiconcept_jax.core import scoring
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.networks.store import WHOLE_TEXT, Shard, Store

WIDTH, SHARD_ROWS = 768, 20_000


def made_up_store(folder: Path, gigabytes: float) -> tuple[Store, hc.LinearHead]:
    rng = np.random.default_rng(0)
    centres, noise = (rng.standard_normal((n, WIDTH), np.float32) for n in (8, SHARD_ROWS))
    head = hc.LinearHead(centres[:2].T / 100)
    shards = int(np.ceil(gigabytes * 1e9 / noise.nbytes))
    store, ones = Store(folder, shards * SHARD_ROWS), np.ones(SHARD_ROWS, np.int32)
    for first in range(0, store.row_count, SHARD_ROWS):
        values = centres[rng.integers(8, size=SHARD_ROWS)] + 0.3 * noise
        probabilities = np.asarray(jax.nn.softmax(values @ head.weight))
        offsets, rows = np.zeros((SHARD_ROWS, 2), np.int32), first + np.arange(SHARD_ROWS)
        store.add(Shard(values, offsets, rows, ones, probabilities, ones * WHOLE_TEXT))
    return store, head


def watch_memory(peaks: list[float]) -> None:
    while True:
        peaks[-1] = max(peaks[-1], watched.own_gigabytes())
        time.sleep(0.02)


def main() -> None:
    keep_freed_memory()  # As the commands do.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--gigabytes", default="1,10")
    flags, peaks = parser.parse_args(), [0.0]
    threading.Thread(target=watch_memory, args=(peaks,), daemon=True).start()
    for gigabytes in map(float, flags.gigabytes.split(",")):
        with tempfile.TemporaryDirectory(dir=flags.workdir) as folder:
            store, head = made_up_store(Path(folder), gigabytes)
            rows, began = store.activations(), time.monotonic()
            peaks.append(0)
            one_epoch = ConceptSettings(steps=len(rows) // 128)
            concepts = fit_concepts(jax.random.key(0), Task(rows, head, one_epoch, Monitor()))
            fitted, test = time.monotonic(), rows.subset(np.arange(len(rows) // 5))
            scores = scoring.summarize(
                concepts, head, test, scoring.measure(concepts, head, test), None
            )
            print(
                f"{gigabytes:g} GB, {len(rows):,} rows: epoch {fitted - began:.0f} s, scoring a "
                f"fifth {time.monotonic() - fitted:.0f} s, memory {peaks[-1]:.2f} GB, "
                f"recovering accuracy {scores.recovering_accuracy:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
