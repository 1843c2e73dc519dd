"""Measures how often the audit finds a planted fault, and how often it reports one that is absent.

    python benchmarks/audit.py planted --cases=runs/planted --results=runs/planted.jsonl
    python benchmarks/audit.py null --cases=runs/planted --results=runs/null.jsonl

Build the cases with planting.py first. audit_peers.py runs Giskard and cleanlab on the same ones.

A trigger counts as found if one shortcut names all its words and its class; the gender gap, if a
sensitivity to gendered words is reported; a slice, by the rule of scoring.same_slice. `null` runs
20 audits whose errors are placed at random, and 20 of a model whose response to a swap is noise.
"""

import argparse
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from planting import DATA_SETS, Model, Rng, Truth, add_columns, flip_labels
from scipy.special import softmax
from scoring import (
    Finding,
    log,
    named_words,
    parse_run_flags,
    read_case,
    run_cases,
    same_slice,
    timed,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

import hiconcept_jax as hc

NULL_ROWS, NULL_ERRORS, NOISE = 1000, 0.12, 0.5
IDENTITY_TOPICS = ("gendered words", "names", "countries", "nationalities")
# All that the bag-of-words model reads. None is a gendered word, a name or a place.
NEUTRAL_WORDS = """
    amazing attentive awful bad best bland cold delicious dirty disappointed disappointing excellent
    fantastic friendly good great horrible loud love loved mediocre never nice noisy not overpriced
    perfect poor rude slow tasty terrible unfortunately wonderful worst
    attack bank coach company computer cup election game government internet killed league market
    million minister oil online percent police president prices profit quarter sales season security
    shares software space stocks team technology troops users victory web win
"""


def audit(model: Model, data: pd.DataFrame) -> Sequence[Finding]:
    return hc.run_audit(model.network, data, tokenizer=model.tokenizer).findings


def audit_and_save(model: Model, data: pd.DataFrame) -> Sequence[Finding]:
    """Leaves the audit in the case's folder, in place of an earlier one."""
    found = hc.run_audit(model.network, data, tokenizer=model.tokenizer)
    folder = Path(model.network.name_or_path).with_name("audit")
    shutil.rmtree(folder, ignore_errors=True)
    found.save(folder)
    return found.findings


def is_planted(finding: Finding, kind: str, truth: Truth) -> bool:
    if kind == "slice":
        return finding.kind == "slice" and same_slice(finding, truth)
    if kind == "gender":
        return finding.kind == "sensitivity" and finding.topic == truth.topic
    named = named_words(finding).issuperset(truth.words)
    return finding.kind == "shortcut" and named and truth.label in finding.labels


def audit_random_errors(model: Model, data: pd.DataFrame, rng: Rng) -> Sequence[Finding]:
    """Audits the model against its own predictions, of which some are changed at random."""
    data["label"] = model.predict(data.text)
    flip_labels(data, model.names, NULL_ERRORS, rng)
    add_columns(data, rng)
    return audit(model, data)


def audit_noise(_: Model, data: pd.DataFrame, rng: Rng) -> Sequence[Finding]:
    """Audits a bag-of-words model whose logits hold noise that is a hash of the whole text."""
    counter = CountVectorizer(vocabulary=NEUTRAL_WORDS.split())
    scorer = LogisticRegression().fit(counter.transform(data.text), data.label)
    names, salt = scorer.classes_.tolist(), int(rng.integers(2**32))

    def predict(texts: Sequence[str]) -> np.ndarray:
        noise = [
            np.random.default_rng([salt, zlib.crc32(text.encode())]).normal(0, NOISE, len(names))
            for text in texts
        ]
        return softmax(scorer.predict_log_proba(counter.transform(texts)) + noise, axis=1)

    return hc.run_audit(predict, data, class_names=names).findings


NULLS = {
    "random errors": (audit_random_errors, lambda f: f.kind == "slice"),
    "noise": (audit_noise, lambda f: f.kind == "sensitivity" and f.topic in IDENTITY_TOPICS),
}


def run_nulls(flags: argparse.Namespace) -> None:
    for name, (run, is_alarm) in NULLS.items():
        alarmed = 0
        for seed in flags.null_seeds:
            rng = np.random.default_rng(seed)
            model, data = read_case(flags.cases / f"clean-{DATA_SETS[seed % 2]}")
            data = data.sample(NULL_ROWS, random_state=rng, ignore_index=True)
            findings, seconds = timed(run, model, data, rng)
            alarms = sum(map(is_alarm, findings))
            alarmed += alarms > 0
            result = {"null": name, "seed": seed, "alarms": alarms, "seconds": seconds}
            log(result, findings, flags.results)
        print(f"{name}: {alarmed} of {len(flags.null_seeds)} audits raise a false alarm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=("planted", "null"))
    parser.add_argument("--null_seeds", nargs="+", type=int, default=range(20))
    flags = parse_run_flags(parser)
    if flags.run == "planted":
        run_cases("hiconcept", audit_and_save, is_planted, flags)
    else:
        run_nulls(flags)


if __name__ == "__main__":
    main()
