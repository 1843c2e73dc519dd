"""Scores findings on the cases that planting.py builds, for audit.py and audit_peers.py."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

import pandas as pd
from planting import Model, Truth, parse_flags, words_of


class Finding(Protocol):
    kind: str
    title: str
    words: Sequence[str]
    rows: Sequence[int]


Tool = Callable[[Model, pd.DataFrame], Sequence[Finding]]  # Most important first.
Rule = Callable[[Finding, str, Truth], bool]  # Whether a finding is a case's planted fault.


def named_words(finding: Finding) -> set[str]:
    return set(words_of(" ".join(finding.words or ())))


def same_slice(finding: Finding, truth: Truth) -> bool:
    """Says whether half of its rows are planted, and it holds half of the planted rows' errors."""
    rows, planted = set(finding.rows or ()), set(truth.rows)
    errors = planted.intersection(truth.wrong_rows)
    return 2 * len(rows & planted) >= len(rows) > 0 and 2 * len(rows & errors) >= len(errors)


def read_case(folder: Path) -> tuple[Model, pd.DataFrame]:
    return Model(folder / "model"), pd.read_csv(folder / "data.csv", keep_default_na=False)


def timed(run: Callable[..., Sequence[Finding]], *inputs: object) -> tuple[list[Finding], float]:
    start = time.process_time()
    return list(run(*inputs)), time.process_time() - start


def log(result: dict[str, object], findings: Sequence[Finding], path: Path) -> None:
    """Prints a result, and appends it to a JSON-lines file with the findings' titles."""
    shown = {key: round(v, 2) if isinstance(v, float) else v for key, v in result.items()}
    print(", ".join(f"{key} {value}" for key, value in shown.items()), flush=True)
    titles = [f"{finding.kind}: {finding.title}" for finding in findings]
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(result | {"findings": titles}), file=file)


def score(findings: Sequence[Finding], kind: str, truth: Truth, rule: Rule) -> dict[str, object]:
    hits = [
        finding.kind == "label_error" if kind == "labels" else rule(finding, kind, truth)
        for finding in findings
    ]
    result = {
        "rank": hits.index(True) + 1 if any(hits) else None,
        "decoy": any(truth.decoy in named_words(finding) for finding in findings),
        "others": hits.count(False),
    }
    if kind == "labels":
        listed = {row for f in findings if f.kind == "label_error" for row in f.rows}
        right = len(listed.intersection(truth.rows))
        result |= {"recall": right / len(truth.rows), "precision": right / max(len(listed), 1)}
    return result


def summarize(results: Iterable[dict[str, object]]) -> None:
    print("kind    cases  top three  anywhere  worst rank  decoy  others  seconds")
    for kind, cases in pd.DataFrame(results).groupby("kind", sort=False):
        ranks = cases["rank"].astype(float)
        worst = "missed" if ranks.isna().any() else int(ranks.max())
        print(
            f"{kind:7} {len(cases):5} {sum(ranks <= 3):10} {ranks.count():9} {worst:>11} "
            f"{cases.decoy.sum():6} {cases.others.mean():7.1f} {cases.seconds.mean():8.1f}"
        )
        for name in ("recall", "precision") if kind == "labels" else ():
            print(f"  {name}: mean {cases[name].mean():.1%}, worst {cases[name].min():.1%}")


def run_cases(name: str, tool: Tool, rule: Rule, flags: argparse.Namespace) -> None:
    """Runs a tool on the chosen cases. The time is CPU time, without loading the inputs."""
    results = []
    for kind in flags.kinds:
        for seed in flags.seeds:
            folder = flags.cases / f"{kind}-{seed}"
            truth = Truth(**json.loads((folder / "truth.json").read_text()))
            findings, seconds = timed(tool, *read_case(folder))
            scores = score(findings, kind, truth, rule)
            results.append({"tool": name, "kind": kind, "seed": seed, **scores, "seconds": seconds})
            log(results[-1], findings, flags.results)
    summarize(results)


def parse_run_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--cases", type=Path, required=True, help="planting.py's --out")
    parser.add_argument("--results", type=Path, required=True, help="a JSON-lines file to add to")
    return parse_flags(parser)
