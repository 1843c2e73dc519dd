"""Checks the answers of whatever device JAX finds against the CPU's, and times each stage on it.

    python benchmarks/accelerator.py

It needs no network and no data: the model has DistilBERT's size and random weights, and the texts
are random words. Each stage is repeated for a few seconds, so the whole takes a few minutes.
The exit status is 1 if the device's answers differ.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

import hiconcept_jax as hc
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.explain.relevance import word_relevance
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.families.bert import DistilBertLayout
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.dispatch import load_classifier

WORDS = [f"w{number}" for number in range(5000)]
PAPER_ROWS, TOLERANCE = 37_500, 1e-3


def write_model(folder: Path, width: int) -> None:
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    config = {
        "model_type": "distilbert",
        "architectures": ["DistilBertForSequenceClassification"],
        "id2label": {"0": "no", "1": "yes"},
        "vocab_size": len(vocabulary),
        "dim": width,
        "hidden_dim": 4 * width,
    }
    layout, rng = DistilBertLayout(config, (), "float32"), np.random.default_rng(0)
    weights = {
        name: rng.normal(name.endswith(("norm.weight", "Norm.weight")), width**-0.5, leaf.shape)
        for leaf in jax.tree.leaves(layout.trainable(layout.classifier(2)))
        for name in leaf.names
    }
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(vocabulary))


def random_texts(count: int, longest: int) -> list[str]:
    rng = np.random.default_rng(count)
    return [" ".join(rng.choice(WORDS, rng.integers(3, longest))) for _ in range(count)]


def random_rows(count: int, width: int) -> tuple[np.ndarray, Any]:
    """Returns activations with a few strong directions, and a head that reads two of them."""
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(12, width))
    rows = rng.exponential(size=(count, 12)) @ axes + rng.normal(size=(count, width))
    return rows.astype(np.float32), hc.LinearHead(4 * axes[:2].T / width)


def answers(folder: Path) -> dict[str, np.ndarray]:
    """Returns what must not depend on the device."""
    model, texts = load_classifier(ModelSettings(str(folder)), None), random_texts(12, 200)
    rows, head = random_rows(512, model.width)
    concepts = hc.fit(jax.random.key(0), rows, head, method="pca")
    return {
        "probabilities": model.predict(texts).probabilities,
        "relevance": np.concatenate([one.scores for one in word_relevance(model, texts)]),
        "removals": np.asarray(hc.removal_effects(concepts, head, rows)),
    }


def show(stage: str, work: Callable[[], Any], amount: int, unit: str, seconds: float) -> Any:
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        began = time.perf_counter()
        result = jax.block_until_ready(work())
        times.append(time.perf_counter() - began)
    rate = amount / min(times[1:])
    print(f"{stage}: {times[0]:.1f} s with compiling, then {rate:,.0f} {unit} a second", flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=768, help="A multiple of 12.")
    parser.add_argument("--seconds", type=float, default=5, help="How long each stage repeats.")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    keep_freed_memory()
    if flags.reference:
        np.savez(flags.reference / "cpu.npz", **answers(flags.reference))
        return 0
    print(f"JAX {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}")
    with tempfile.TemporaryDirectory() as name:
        write_model(folder := Path(name), flags.width)
        command = sys.executable, __file__, f"--reference={folder}"
        subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
        expected = np.load(folder / "cpu.npz")
        gaps = {
            key: float(abs(found - expected[key]).max() / abs(expected[key]).max())
            for key, found in answers(folder).items()
        }
        print("Largest gaps to the CPU:", ", ".join(f"{k} {gap:.1e}" for k, gap in gaps.items()))
        model = load_classifier(ModelSettings(name), None)
        texts = random_texts(100 if jax.default_backend() == "cpu" else 5000, 100)
        tokens = int(model.cost(texts).sum())
        show(
            "Extraction", lambda: activations_of(model, -1, texts), tokens, "tokens", flags.seconds
        )
        show("Relevance", lambda: word_relevance(model, texts), tokens, "tokens", flags.seconds)
    rows, head = random_rows(PAPER_ROWS, flags.width)
    key = jax.random.key(0)
    concepts = show("Fit", lambda: hc.fit(key, rows, head), 2000, "steps", flags.seconds)
    scores = show(
        "Removals", lambda: hc.score(concepts, head, rows), len(rows), "rows", flags.seconds
    )
    print(f"The concepts recover {scores.recovering_accuracy:.1%} of the predictions.")
    return int(not all(gap <= TOLERANCE for gap in gaps.values()))


if __name__ == "__main__":
    sys.exit(main())
