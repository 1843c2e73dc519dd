"""From a model and a CSV to labelled concepts, beside Interpreto. Each is a fresh process.

    python benchmarks/end_to_end.py --data=texts.csv --peer-python=PYTHON_WITH_INTERPRETO

The CSV has a `text` column. Interpreto pins an older jaxtyping, so it needs its own environment. It
gets right padding and length-sorted texts, fits ICA, and labels concepts by their top words. Our
side starts with an empty cache, and also scores the concepts and writes the report. It is timed
with and without the account, which the peer has nothing like.
"""

import argparse
import collections
import csv
import os
import re
import sys
import tempfile

import watched

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def peer(data: str) -> None:
    from interpreto import SplitterForClassification
    from interpreto.concepts import ICAConcepts, TopKInputs
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    with open(data, newline="", encoding="utf-8") as file:
        texts = sorted((row["text"] for row in csv.DictReader(file)), key=len)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    splitter = SplitterForClassification(model, tokenizer=tokenizer, batch_size=64)
    splitter.tokenizer.padding_side = "right"
    activations, _ = splitter.get_activations(texts, forward_kwargs={"truncation": True})
    concepts = ICAConcepts(splitter, nb_concepts=10)
    concepts.fit(activations)
    counts = collections.Counter(re.findall(r"[a-z']+", " ".join(texts).lower()))
    words = [word for word, count in counts.items() if count >= 5]
    labels = TopKInputs(concept_explainer=concepts, k=7).interpret("all", inputs=words)
    print([list(found or ()) for found in labels.values()])


def seconds(*command: str) -> float:
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    used = watched.run(*command, env=environment)
    if used.status:
        sys.exit(used.status)
    return used.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--peer-python", help="Left out, this process is the peer.")
    flags = parser.parse_args()
    if not flags.peer_python:
        return peer(flags.data)
    theirs = seconds(flags.peer_python, __file__, f"--data={flags.data}")
    for name, changes in (("", []), (" without the account", ["--config.account.tokens=0"])):
        with tempfile.TemporaryDirectory() as folder:
            ours = seconds(
                *(sys.executable, "-m", "hiconcept_jax.train", f"--model={MODEL}", *changes),
                *(f"--data={flags.data}", f"--config.cache_dir={folder}/cache"),
                f"--workdir={folder}/run",
            )
        print(
            f"ours{name} {ours:.0f} s, Interpreto {theirs:.0f} s: {theirs / ours:.2f}x", flush=True
        )


if __name__ == "__main__":
    main()
