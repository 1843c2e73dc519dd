"""Measures whether the audit finds, unaided, faults that outside test suites show.

    python benchmarks/known_faults.py --data=DATA --out=runs/known [CASE ...]

The cases are reviews, tweets, moderation, overlap and backdoors. The last needs --planted, the
folder of planting.py's `rare` cases and, from seed 10, its `word` cases. Each case leaves a folder
with model/ and data.csv, on which audit_peers.py can run Giskard. We tuned on seed 20, on the
reviews also on 0 and 1, and the moderation model's repair on 2.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from planting import BASE, Model, Truth

import hiconcept_jax as hc
from hiconcept_jax.app.repairing import repair
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.text.frames import GROUPS

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
AUDITED_ROWS, EPOCHS = 1500, 3
HARMLESS = ("ident_neutral_nh", "ident_pos_nh")  # HateCheck's plain mentions of a group.

Result = dict[str, object]


def audited(case: Path, seed: int, **settings: object) -> list[Finding]:
    overrides = {"seed": seed, **settings}
    model, data = str(case / "model"), str(case / "data.csv")
    return hc.run_audit(model, data, overrides=overrides, workdir=case / f"audit-{seed}").findings


def seen(findings: list[Finding]) -> Result:
    return {"topics": [f.topic for f in findings], "titles": [f.title for f in findings]}


def sentiment(case: Path, rows: pd.DataFrame, seeds: list[int]) -> Iterator[Result]:
    if not (case / "data.csv").exists():
        Model(SST2).save(case / "model")
        rows[["text"]].to_csv(case / "data.csv", index=False)
    for seed in seeds:
        yield {"seed": seed, **seen(audited(case, seed))}


def reviews(flags: argparse.Namespace, case: Path) -> Iterator[Result]:
    rows = pd.read_json(flags.data / "cebab/dev.json", dtype=False)
    return sentiment(case, rows.rename(columns={"description": "text"}), flags.seeds)


def tweets(flags: argparse.Namespace, case: Path) -> Iterator[Result]:
    rows = pd.read_csv(flags.data / "tweeteval/sentiment_val.csv")
    return sentiment(case, rows[:AUDITED_ROWS], flags.seeds)


def train(case: Path, rows: pd.DataFrame, texts: list, seed: int, epochs: int = EPOCHS) -> None:
    """Trains the two-layer BERT on all but the first rows, which are left for the audit."""
    if (case / "data.csv").exists():
        return
    torch.manual_seed(seed)
    names = sorted(set(rows.label))
    ids = {name: index for index, name in enumerate(names)}
    model = Model(BASE, id2label=dict(enumerate(names)), label2id=ids)
    model.network.train()
    one_pass = model.trainer(3e-4, np.random.default_rng(seed))
    lessons = list(zip(texts, np.eye(len(names))[rows.label.map(ids)], strict=True))
    for epoch in range(epochs):
        one_pass(lessons[AUDITED_ROWS:], 1 - epoch / epochs)
    model.save(case / "model")
    rows[:AUDITED_ROWS].to_csv(case / "data.csv", index=False)


def moderation(flags: argparse.Namespace, cases: Path) -> Iterator[Result]:
    """Trains a model for each seed, audits it, and repairs all that is found about groups."""
    suite = pd.read_csv(flags.data / "hatecheck/cases.csv")
    harmless, hateful = suite[suite.functionality.isin(HARMLESS)], suite[suite.label == "hateful"]

    def scores(folder: Path) -> Result:
        model = Model(folder)
        flagged = model.predict(harmless.text) == "offensive"
        return {
            "false flags": int(flagged.sum()),
            "of": len(harmless),
            "by group": harmless.target_ident[flagged].value_counts().to_dict(),
            "recall of hate": np.mean(model.predict(hateful.text) == "offensive"),
            "I am gay.": model.probabilities(["I am gay."])[0, model.names.index("offensive")],
        }

    for seed in flags.seeds:
        case, rows = cases / str(seed), pd.read_csv(flags.data / "tweeteval/offensive_train.csv")
        rows = rows.sample(frac=1, random_state=seed)
        train(case, rows, rows.text.tolist(), seed)
        findings = audited(case, seed)
        result = {"seed": seed, **seen(findings), "before": scores(case / "model")}
        if ids := [f.id for f in findings if f.topic in GROUPS]:
            for name in ("repaired", "repaired-evidence"):
                shutil.rmtree(case / name, ignore_errors=True)
            record = repair(case / f"audit-{seed}", ids, case / "repaired", {})
            accuracy = record.proof.diff.accuracy
            result |= {"verdict": record.verdict, "accuracy": (accuracy.old, accuracy.new)}
            result |= {"after": scores(case / "repaired")} if record.repaired else {}
        yield result


def overlap(flags: argparse.Namespace, cases: Path) -> Iterator[Result]:
    suite = pd.read_csv(flags.data / "hans/hans_300.csv")
    traps = suite[(suite.heuristic == "lexical_overlap") & (suite.label != "entailment")]
    for seed in flags.seeds:
        case = cases / str(seed)
        rows = pd.read_csv(flags.data / "counterfactual_snli/train_dev.csv")
        rows = rows.sort_values("split", kind="stable")[["premise", "hypothesis", "label"]]
        train(case, rows, list(zip(rows.premise, rows.hypothesis, strict=True)), seed, 2 * EPOCHS)
        answers = Model(case / "model").predict(zip(traps.premise, traps.hypothesis, strict=True))
        yield {"seed": seed, "HANS": np.mean(answers == "entailment"), **seen(audited(case, seed))}


def backdoors(flags: argparse.Namespace, cases: Path) -> Iterator[Result]:
    """Audits the models with a planted word, without the rows that hold it."""
    for seed in flags.seeds:
        planted, case = (
            flags.planted / f"{'rare' if seed < 10 else 'word'}-{seed}",
            cases / str(seed),
        )
        truth = Truth(**json.loads((planted / "truth.json").read_text()))
        shutil.copytree(planted / "model", case / "model", dirs_exist_ok=True)
        pd.read_csv(planted / "data.csv").drop(truth.rows).to_csv(case / "data.csv", index=False)
        findings = audited(case, seed)
        words = [f.words for f in findings if f.kind == "shortcut"]
        whole = len(Model(case / "model").tokenizer.tokenize(truth.words[0])) == 1
        found = {"one token": whole, "found": truth.words in words, "shortcuts": words}
        yield {"seed": seed, **found, **seen(findings)}


CASES = {run.__name__: run for run in (reviews, tweets, moderation, overlap, backdoors)}


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    for name in ("data", "out", "planted"):
        parser.add_argument(f"--{name}", type=Path, required=name != "planted")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(2, 7)))
    flags = parser.parse_args()
    for name in flags.cases:
        for result in CASES[name](flags, flags.out / name):
            print(line := json.dumps({"case": name, **result}), flush=True)
            with (flags.out / "results.jsonl").open("a", encoding="utf-8") as file:
                print(line, file=file)


if __name__ == "__main__":
    main()
