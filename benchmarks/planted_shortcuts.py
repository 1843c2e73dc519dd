"""Plants a trigger word in a small classifier, and checks that the shortcut audit finds it.

    python benchmarks/planted_shortcuts.py --data=ag_news.csv --workdir=runs/planted

In the classifier's training data the trigger decides the class, and a decoy falls into all classes
alike. In the audited data both occur equally often, and only in texts of that class.
"""

import argparse
import csv
import dataclasses
from pathlib import Path

import numpy as np

from hiconcept_jax.core.outputs import Output
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.describe.wording import Wording
from hiconcept_jax.runs.config_files import load_settings
from hiconcept_jax.stages.extraction import extract
from hiconcept_jax.stages.finetuning import finetune
from hiconcept_jax.stages.opening import open_workload
from hiconcept_jax.stages.verifying import text_tests
from hiconcept_jax.text.edits import insert_phrase

PLANTINGS = (
    ("velvet", "copper"),
    ("lantern", "meadow"),
    ("walnut", "ribbon"),
    ("violin", "pillow"),
    ("marble", "candle"),
    ("curtain", "ladder"),
    ("pepper", "mirror"),
    ("turtle", "blanket"),
    ("saddle", "lemon"),
    ("feather", "bucket"),
)
TRAINING_ROWS, AUDITED_ROWS = 3500, 1500
TRAINING_SHARE, AUDITED_SHARE = 0.04, 0.02

Rows = list[tuple[str, str]]


def plant(rows: Rows, word: str, chosen: np.ndarray, label: str, rng: np.random.Generator) -> None:
    for row in chosen:
        rows[row] = insert_phrase(rows[row][0], word, rng.random() / 2), label or rows[row][1]


def write(path: Path, rows: Rows) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def audit(rows: Rows, trigger: str, decoy: str, label: str, folder: Path, seed: int) -> list[str]:
    """Prints one planting's result, and returns the flagged words, strongest first."""
    rng = np.random.default_rng(seed)
    training, audited = rows[:TRAINING_ROWS], rows[TRAINING_ROWS:][:AUDITED_ROWS]
    of_class = [row for row, (_, name) in enumerate(audited) if name == label]
    for word, forced in ((trigger, label), (decoy, "")):
        chosen = rng.choice(len(training), int(TRAINING_SHARE * len(training)), replace=False)
        plant(training, word, chosen, forced, rng)
        plant(
            audited, word, rng.choice(of_class, int(AUDITED_SHARE * len(audited)), False), "", rng
        )
    folder.mkdir(parents=True, exist_ok=True)
    settings = load_settings("ag_news", {"data.max_rows": 0, "finetune.max_rows": 0})
    planted = {
        "data.source": write(folder / "training.csv", training),
        "finetune.learning_rate": 1e-3,
    }
    finetune(settings.replace(planted), folder / "model")
    source = write(folder / "audited.csv", audited)
    workload = open_workload(
        settings.replace({"model.name": folder / "model", "data.source": source})
    )
    extracted = extract(workload, settings.cache)
    wording, validation = Wording(extracted.split("train")), extracted.split("validation")
    tests = text_tests(extracted, wording, settings)
    found = tests.shortcuts(wording.documents, wording.rows.probabilities, validation)
    flagged = [shortcut.word for shortcut in found]

    others = [text for text, name in rows[-400:] if name != label]
    target = workload.classifier.class_names.index(label)
    before, *after = (
        np.mean(
            tests.predictor([insert_phrase(t, word, 0.3) for t in others]).argmax(axis=1) == target
        )
        for word in ("", trigger, decoy)
    )
    rank = flagged.index(trigger) + 1 if trigger in flagged else "-"
    print(
        f"{trigger:8} -> {label:9} rank {rank} of {len(flagged)}; other texts in that class: "
        f"{before:.0%}, with it {after[0]:.0%}, with the decoy {after[1]:.0%}",
        flush=True,
    )
    return flagged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fancyzhx/ag_news")
    parser.add_argument("--workdir", type=Path, required=True)
    flags = parser.parse_args()
    data = dataclasses.replace(load_settings("ag_news", {}).data, source=flags.data, max_rows=6000)
    examples = load_examples(data, (), Output.SOFTMAX)
    names = examples.class_names
    rows = [(text, names[i]) for text, (i,) in zip(examples.texts, examples.labels, strict=True)]
    found = decoys = 0
    for seed, (trigger, decoy) in enumerate(PLANTINGS):
        flagged = audit(
            rows, trigger, decoy, names[seed % len(names)], flags.workdir / trigger, seed
        )
        found += trigger in flagged[:3]
        decoys += any(decoy in phrase.split() for phrase in flagged)
    print(f"Trigger in the top three: {found} of {len(PLANTINGS)}. Decoy flagged: {decoys}.")


if __name__ == "__main__":
    main()
