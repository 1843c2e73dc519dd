"""Times a whole audit from an empty cache, beside transformers' prediction of the same rows.

    python benchmarks/audit_cost.py --data=texts.csv [--model=HUB_ID_OR_FOLDER] [--workdir=NEW]

The CSV has a `text` column. The audit is timed from the start of its process. The peer's time
leaves out imports and loading: it only tokenizes and predicts, in length-sorted batches.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable

import pandas as pd
import torch
import transformers
import watched

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH = 32


def peer_seconds(name: str, data: str) -> float:
    texts = sorted(pd.read_csv(data, keep_default_na=False).text, key=len)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    began = time.monotonic()
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]
            model(**tokenizer(batch, padding=True, truncation=True, return_tensors="pt"))
    return time.monotonic() - began


def audit(name: str, data: str, workdir: str | None) -> tuple[float, watched.Usage]:
    """Returns the seconds until the table of concepts is printed, and what the whole job used."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    began, shown = time.monotonic(), list[float]()

    def watch(lines: Iterable[str]) -> None:
        for line in lines:
            print(line, end="")
            if "Word concept" in line:
                shown.append(time.monotonic() - began)

    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as folder, open(reading, encoding="utf-8") as screen:
        watcher = threading.Thread(target=watch, args=(screen,))
        watcher.start()
        usage = watched.run(
            *(sys.executable, "-m", "hiconcept_jax.audit", f"--model={name}", f"--data={data}"),
            *(f"--config.cache_dir={folder}/cache", f"--workdir={workdir or folder + '/run'}"),
            env=environment,
            stdout=writing,
        )
        os.close(writing)
        watcher.join()
    if usage.status:
        sys.exit(usage.status)
    return shown[0], usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--workdir", help="a new folder in which to keep the audit")
    flags = parser.parse_args()
    peer = peer_seconds(flags.model, flags.data)
    concepts, usage = audit(flags.model, flags.data, flags.workdir)
    print(
        f"transformers {peer:.1f} s; concepts {concepts:.0f} s ({concepts / peer:.1f}x); "
        f"whole audit {usage.seconds:.0f} s ({usage.seconds / peer:.1f}x), {usage.gigabytes:.2f} GB"
    )


if __name__ == "__main__":
    main()
