"""How much of semi-NMF's impact comes from the mean activation, which its parts include.

    python benchmarks/mean_removal.py --results=out.json --ag_news=ag_news.csv PRESET ...

A part is removed in two ways: its code is set to zero, as in every table, or to its mean over the
training rows, which is what zero stands for in a centred method.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.training import fit
from hiconcept_jax.app.workload import open_workload
from hiconcept_jax.core import metrics, scoring
from hiconcept_jax.core.activations import one_position


def figures(preset: str, source: dict[str, str]) -> dict[str, float]:
    changes = {"concepts.method": "semi_nmf", "concepts.head_share": 0.8}
    settings = load_settings(preset, changes | source)
    extracted = extract(open_workload(settings), settings.cache)
    concepts, head = fit(extracted, settings, None).concepts, extracted.reading.head
    train, test = (
        scoring.presence(concepts, extracted.split(name).activations) for name in ("train", "test")
    )

    def probabilities(codes: Float[np.ndarray, "N K"]) -> Float[np.ndarray, "N C"]:
        return np.asarray(scoring.classify(head, one_position(concepts.decode(codes)))[0])

    def cace(absent: Float[np.ndarray, " K"]) -> float:
        each = np.eye(concepts.count, dtype=bool)
        removed = np.stack([probabilities(np.where(gone, absent, test)) for gone in each])
        return float(metrics.cace(probabilities(test), removed).mean())

    return {
        "Share of parts in a row": float((test > 0).mean()),
        "CACE, code set to zero": cace(np.zeros_like(test[0])),
        "CACE, code set to its mean": cace(train.mean(axis=0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--ag_news", required=True)
    parser.add_argument("--results", type=Path, required=True)
    flags = parser.parse_args()
    found = {
        f"`{name}`": figures(name, {"data.source": flags.ag_news} if "ag_news" in name else {})
        for name in flags.presets
    }
    flags.results.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
