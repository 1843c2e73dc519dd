"""ICaCE-error of a run's concepts on CEBaB (Abraham et al. 2022), beside predicting zero.

    python benchmarks/cebab.py --workdir=runs/cebab --cebab=CEBaB-v1.1

The explainer sees a review and the intended change of one aspect, never the edited review. On
train_observational it learns how each aspect's label shifts the amounts of the concepts, and how
those amounts set the classifier's log-odds.
"""

import argparse
import collections
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import Ridge

import hiconcept_jax as hc
from hiconcept_jax.audit.pair_changes import AmountModel, concept_amounts, explain_changes
from hiconcept_jax.core import scoring
from hiconcept_jax.networks.forward import activations_of

ASPECTS = ("food", "service", "ambiance", "noise")
LABELS = ("Positive", "Negative", "unknown")

Record = dict[str, Any]


def label(record: Record, aspect: str) -> str:
    return record[f"{aspect}_aspect_majority"]


def pairs_of(records: list[Record]) -> list[tuple[int, int, str]]:
    """Ordered pairs of versions of one review that differ in the label of the edited aspect."""
    versions = collections.defaultdict(list)
    for index, record in enumerate(records):
        versions[record["original_id"]].append(index)
    pairs = []
    for a, b in (pair for group in versions.values() for pair in itertools.permutations(group, 2)):
        edited = {records[i]["edit_type"] for i in (a, b) if not records[i]["is_original"]}
        if len(edited) == 1:
            (aspect,) = edited
            before, after = label(records[a], aspect), label(records[b], aspect)
            if before != after and before in LABELS and after in LABELS:
                pairs.append((a, b, aspect))
    return pairs


def indicators(record: Record, only: str = "") -> list[bool]:
    return [label(record, a) == name and only in ("", a) for a in ASPECTS for name in LABELS]


def errors(real: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    sizes = np.linalg.norm(real, axis=1), np.linalg.norm(predicted, axis=1)
    cosine = np.sum(real * predicted, axis=1) / np.maximum(sizes[0] * sizes[1], 1e-30)
    l2, normdiff = np.linalg.norm(real - predicted, axis=1), abs(sizes[0] - sizes[1])
    means = l2.mean(), 1 - cosine.mean(), normdiff.mean()
    return dict(zip(("L2", "Cosine", "Normdiff"), map(float, means), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--cebab", type=Path, required=True)
    parser.add_argument("--training-rows", type=int, default=1000)
    parser.add_argument("--results", type=Path, help="A JSON file to write the errors to.")
    flags = parser.parse_args()
    run = hc.load_run(flags.workdir)

    def read(name: str, most: int | None) -> tuple[list[Record], np.ndarray, np.ndarray]:
        records = json.loads((flags.cebab / f"{name}.json").read_bytes())[:most]
        texts = [record["description"] for record in records]
        rows = activations_of(run.classifier, run.settings.model.layer, texts)
        return records, concept_amounts(scoring.token_codes(run.concepts, rows)), rows.probabilities

    train, train_amounts, train_p = read("train_observational", flags.training_rows)
    dev, amounts, p = read("dev", None)
    first, second, aspects = (np.array(column) for column in zip(*pairs_of(dev), strict=True))
    real = p[second] - p[first]
    seen = AmountModel.fit(train_amounts, train_p).contributions(amounts[second] - amounts[first])
    agreement = explain_changes(seen, real).agreement
    print(f"{len(real)} pairs. Seeing both texts, as verify --pairs does: r = {agreement:.3f}")

    aspect_labels = [indicators(record) for record in train]
    intended = np.array(
        [indicators(dev[b], only=x) for b, x in zip(second, aspects, strict=True)], float
    )
    intended -= [indicators(dev[a], only=x) for a, x in zip(first, aspects, strict=True)]
    shifts = Ridge().fit(aspect_labels, train_amounts.reshape(len(train), -1)).coef_
    change = (intended @ shifts.T).reshape(len(real), *amounts.shape[1:])
    through_concepts = AmountModel.fit(train_amounts, np.log(train_p)).contributions(change).sum(0)
    direct = intended @ Ridge().fit(aspect_labels, np.log(train_p)).coef_.T
    results = {"Zero": errors(real, 0 * real)}
    for name, shift in (
        ("Through the concepts", through_concepts),
        ("From the aspect labels alone", direct),
    ):
        results[name] = errors(real, softmax(np.log(p[first]) + shift, axis=1) - p[first])
    print(json.dumps(results, indent=1))
    if flags.results:
        flags.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
