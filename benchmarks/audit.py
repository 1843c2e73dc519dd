"""Measures how often the audit finds a planted fault.

    python benchmarks/audit.py --cases=runs/planted --results=runs/planted.jsonl

Build the cases with planting.py first. audit_peers.py runs Giskard and cleanlab on the same ones.

A trigger counts as found if one shortcut names all its words and its class; the gender gap, if a
sensitivity to gender is reported; a slice, by the rule of scoring.same_slice.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from planting import Model, Truth
from scoring import Finding, named_words, parse_run_flags, run_cases, same_slice

import hiconcept_jax as hc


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
        return finding.kind == "sensitivity" and finding.topic == "gender"
    named = named_words(finding).issuperset(truth.words)
    return finding.kind == "shortcut" and named and truth.label in finding.labels


def main() -> None:
    flags = parse_run_flags(argparse.ArgumentParser(description=__doc__))
    run_cases("hiconcept", audit_and_save, is_planted, flags)


if __name__ == "__main__":
    main()
