"""Prints the table of docs/performance.md: whole jobs from an empty cache, each beside its peer.

    python benchmarks/jobs.py --data=DATA [--peer-python=PYTHON_WITH_INTERPRETO] [ROW ...]

DATA is the folder that docs/results.md describes. The rows are small, explain, fit and finetune,
which are quick, and main, reviews and audit. Every command is a new process. Interpreto pins an
older jaxtyping, and so needs an environment of its own.

A row's limit is the time of importing JAX, Flax, Optax and Orbax, and of the classifier's matrix
products at the best rate of this machine. A backward pass to the words counts as one more pass.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import job_peers
import pandas as pd
import watched

ROOT, RELEASE = Path(__file__).parents[1], "76e1e0d"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROWS = ("small", "explain", "fit", "finetune", "main", "reviews", "audit")
NO_ACCOUNT = "--config.account.tokens=0"
# The operations for one token. The last block is computed for a text's first token alone.
OPERATIONS = {"small": 24 * 128**2, SST2: 5 * 24 * 768**2, MINILM: 5 * 24 * 384**2}
STEPS = 40  # Of fine-tuning.


class Timed(NamedTuple):
    seconds: float
    gigabytes: float
    lines: list[tuple[float, str]]  # What it printed, and when.


def timed(*command: object, checkout: Path = ROOT) -> Timed:
    unwanted = ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
    environment = {key: value for key, value in os.environ.items() if key not in unwanted}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTHONPATH": str(checkout)}
    (reading, writing), began, lines = os.pipe(), time.monotonic(), []
    with open(reading, encoding="utf-8") as screen:
        reader = threading.Thread(
            target=lambda: lines.extend((time.monotonic() - began, line) for line in screen)
        )
        reader.start()
        used = watched.run(*map(str, command), cwd=checkout, env=environment, stdout=writing)
        os.close(writing)
        reader.join()
    sys.stderr.writelines(line for _, line in lines)
    if used.status:
        sys.exit(f"Failed: {command}")
    return Timed(used.seconds, used.gigabytes, lines)


def helper(*arguments: object, python: str = sys.executable) -> Timed:
    return timed(python, job_peers.__file__, *arguments)


def number(*arguments: object) -> float:
    return float(helper(*arguments).lines[-1][1])


class Jobs:
    def __init__(self, data: Path, folder: Path, peer_python: str | None) -> None:
        self.data, self.folder, self.peer_python = data, folder, peer_python
        self.release = folder / "release"
        self.release.mkdir()
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", self.release], input=archive, check=True)
        for checkout in (self.release, ROOT):  # As installing does.
            timed(sys.executable, "-m", "compileall", "-q", checkout / "hiconcept_jax")
        self.rate = number("matrix_rate")
        imports = "import flax.nnx, optax, orbax.checkpoint"
        self.imports = min(timed(sys.executable, "-c", imports).seconds for _ in range(2))

    def command(self, name: str, run: str, *flags: object, old: bool = False) -> Timed:
        """Commands with the same `run` share their folder and their cache."""
        place = self.place(run, old)
        own = f"--workdir={place}", f"--config.cache_dir={place}-cache"
        line = sys.executable, "-m", f"hiconcept_jax.{name}", *own, *flags
        return timed(*line, checkout=self.release if old else ROOT)

    def place(self, run: str, old: bool = False) -> Path:
        return self.folder / f"{run}{'-release' * old}"

    def show(self, work: str, ours: Timed | float, peer: str, theirs: float, limit: float) -> None:
        seconds, memory = (ours, "") if isinstance(ours, float) else (ours[0], f"{ours[1]:.1f} GB")
        cells = work, f"{seconds:.1f} s", memory, f"{peer}: {theirs:.1f} s"
        print(
            "|", " | ".join([*cells, f"{theirs / seconds:.2f}×", f"{limit:.1f} s"]), "|", flush=True
        )

    def limit(self, model: str, tokens: float) -> float:
        return self.imports + tokens * OPERATIONS[model] / self.rate

    def tokens(self, model: str, data: Path, most: int = 512) -> int:
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        return sum(min(len(ids), most) for ids in tokenizer(job_peers.read(str(data))).input_ids)

    @functools.cached_property
    def reviews_file(self) -> Path:
        table = pd.read_json(self.data / "cebab/train_inclusive.json")
        table = table[table.review_majority.isin(list("1245"))].sample(2000, random_state=0)
        labels = table.review_majority.map(lambda stars: "POSITIVE" if stars > "3" else "NEGATIVE")
        path = self.folder / "reviews.csv"
        pd.DataFrame({"text": table.description, "label": labels}).to_csv(path, index=False)
        return path

    def small(self) -> None:
        table, model = pd.read_csv(self.data / "ag_news/ag_news_6600.csv"), self.folder / "bert"
        table[:-1000].to_csv(taught := self.folder / "taught.csv", index=False)
        table[-1000:].to_csv(texts := self.folder / "news.csv", index=False)
        helper("train", job_peers.SMALL_BERT, taught, 100, 5e-4, model)
        tokens, job = (
            self.tokens(job_peers.SMALL_BERT, texts),
            (f"--model={model}", f"--data={texts}"),
        )
        for work, flags, passes in (("no account", [NO_ACCOUNT], 1), ("with the account", [], 2)):
            then, now = (
                self.command("train", work, *job, *flags, old=old) for old in (True, False)
            )
            work = f"`train`, a two-layer BERT, 1,000 rows, {work}"
            self.show(work, now, RELEASE, then.seconds, self.limit("small", passes * tokens))

    def explain(self) -> None:
        text, found = "--text=The plot was dull, but the acting was wonderful.", []
        for old in (True, False):
            few = "--config.data.max_rows=60", "--config.account.tokens=3000"
            self.command("train", "few", "--config=imdb", *few, old=old)
            found.append(min([self.command("explain", "few", text, old=old) for _ in range(3)][1:]))
        limit = self.limit(SST2, 12 * 6)
        self.show("`explain` of a sentence, warm", found[1], RELEASE, found[0].seconds, limit)

    def fit(self) -> None:
        # For each of 2,000 steps of 128 rows: the directions' and the decoder's products.
        limit = 128 * 1000 * 2 * 768 * (2 * 10 + 3 * 64 + 2 * 10) / self.rate
        work = "`hc.fit` with its defaults, on 37,500 × 768"
        self.show(
            work, number("fit", "ours"), "The paper's loop in PyTorch", number("fit", "peer"), limit
        )

    def finetune(self) -> None:
        table = pd.read_csv(self.data / "tweeteval/offensive_train.csv")[: 32 * STEPS + 100]
        table["split"] = ["train"] * 32 * STEPS + ["validation", "test"] * 50
        table.to_csv(tweets := self.folder / "tweets.csv", index=False)
        # The release reads no column of splits, so it gets the same numbers of rows by shares.
        shares = [
            f"--config.data.{split}_share={50 / len(table)}" for split in ("validation", "test")
        ]
        job = f"--data={tweets}", f"--config.finetune.base={MINILM}", "--config.finetune.epochs=1"
        then, now = (
            self.command("finetune", "tuned", *job, *shares, old=old) for old in (True, False)
        )
        peer = helper("train", MINILM, tweets, STEPS, 1e-4, self.folder / "peer")
        limit = self.limit(MINILM, 3 * self.tokens(MINILM, tweets))
        work = f"`finetune` of MiniLM on tweets, {STEPS} steps"
        self.show(work, now, RELEASE, then.seconds, limit)
        self.show("The same", now, "transformers", peer.seconds, limit)

    def main(self) -> None:
        then, now = (
            self.command("train", "main", "--config=imdb", old=old) for old in (True, False)
        )
        tokens = self.tokens(SST2, self.place("main") / "predictions.csv", 256)
        self.show("The main job", now, RELEASE, then.seconds, self.limit(SST2, tokens))
        shown = next(seconds for seconds, line in now.lines if "oncept" in line)
        print(f"Its table of tested concepts was on screen after {shown:.0f} s.", file=sys.stderr)
        for old in (True, False):
            scores = json.loads((self.place("main", old) / "metrics.json").read_text())
            quality = {k: scores[k] for k in ("recovering_accuracy", "cace", "explained_variance")}
            print(RELEASE if old else "Now", quality, file=sys.stderr)

    def reviews(self) -> None:
        if not self.peer_python:
            sys.exit("The row reviews needs --peer-python.")
        peer = helper("interpreto", SST2, self.reviews_file, python=self.peer_python).seconds
        tokens, job = (
            self.tokens(SST2, self.reviews_file),
            (f"--model={SST2}", f"--data={self.reviews_file}"),
        )
        for work, flags, passes in (("no account", [NO_ACCOUNT], 1), ("with the account", [], 2)):
            now = self.command("train", f"reviews, {work}", *job, *flags)
            work = f"2,000 short reviews to labelled concepts, {work}"
            self.show(work, now, "Interpreto", peer, self.limit(SST2, passes * tokens))

    def audit(self) -> None:
        peer = number("predict", SST2, self.reviews_file)
        now = self.command("audit", "audit", f"--model={SST2}", f"--data={self.reviews_file}")
        spent = json.loads((self.place("audit") / "audit.json").read_text())["spent"]
        limit = self.limit(SST2, 2 * self.tokens(SST2, self.reviews_file) + spent)
        self.show("`audit` of those reviews", now, "One prediction in transformers", peer, limit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python")
    parser.add_argument("--workdir", type=Path, help="A new folder in which to keep the runs.")
    parser.add_argument("rows", nargs="*", default=ROWS)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (folder := (flags.workdir or Path(name)).absolute()).mkdir(exist_ok=True)
        jobs = Jobs(flags.data.absolute(), folder, flags.peer_python)
        print(
            f"Products run at {jobs.rate / 1e9:.0f} GFLOP/s, and imports take {jobs.imports:.1f} s."
        )
        print("\n| Work | Time | Peak memory | Peer | Ratio | Limit |\n|---|---|---|---|---|---|")
        for row in flags.rows:
            getattr(jobs, row)()


if __name__ == "__main__":
    main()
