"""`predictions.csv`: the classifier's own output for every row of the run."""

from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.data.csv_writing import csv_lines
from hiconcept_jax.data.examples import SPLITS
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.storage import files
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, split_pair


def write_predictions(path: Path, subject: Subject) -> None:
    examples, classifier = subject.examples, subject.classifier
    names, output = classifier.class_names, classifier.output
    probabilities = subject.activations.probabilities
    decisions = output.decide(probabilities)
    paired = any(PAIR_SEPARATOR in text for text in examples.texts)

    def cells(row: int) -> list[Any]:
        text, second = split_pair(examples.texts[row])
        return [
            int(examples.source_rows[row]),
            SPLITS[examples.splits[row]],
            text,
            "" if examples.labels is None else output.name_decisions(examples.labels[row], names),
            output.name_decisions(decisions[row], names),
            *(float(str(p)) for p in probabilities[row]),  # float32's own digits, and no more.
            *[second or ""] * paired,
        ]

    header = ["row", "split", "text", "label", "predicted", *(f"p_{name}" for name in names)]
    rows = map(cells, np.argsort(examples.source_rows))
    files.write_bytes(path, csv_lines(header + ["text_pair"] * paired, rows))
