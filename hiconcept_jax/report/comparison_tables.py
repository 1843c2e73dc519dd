"""A comparison as Markdown, CSV and LaTeX: each metric's mean and spread over seeds."""

import dataclasses
import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from hiconcept_jax.data.csv_writing import csv_bytes
from hiconcept_jax.explain.fitted.evaluation import CellMetrics
from hiconcept_jax.explain.phrases.faithfulness import PhraseScores

HEADINGS = {
    "recovering_accuracy": "Recovering acc.",
    "f1": "F1",
    "completeness": "Completeness",
    "explained_variance": "R²",
    "cace": "CACE",
    "mean_ablation": "Mean ablation",
    "erasure": "Erasure",
    "delta_accuracy": "ΔAcc",
    "recovery": "Recovery",
    "agreement": "Agreement",
    "effect_per_word": "Effect per word",
    "times_control": "× control",
    "pair_agreement": "Pairs",
    "c_npmi": "c_npmi",
    "c_v": "c_v",
    "fit_seconds": "Fit (s)",
    "aopc": "AOPC",
    "log_odds": "Log-odds",
    "cohesion": "Cohesion",
    "model_calls": "Calls per text",
}


@dataclasses.dataclass(frozen=True)
class CellResult:
    """One method with one seed in one case. It has either metrics or an error."""

    case: str
    swept: str
    method: str
    seed: str
    metrics: CellMetrics | PhraseScores | UnsetType = UNSET
    error: str | UnsetType = UNSET


class Group(NamedTuple):
    """One method in one case, over its seeds."""

    case: str
    swept: str
    method: str
    metrics: list[CellMetrics | PhraseScores]

    def values(self, name: str) -> list[Any]:
        return [value for own in self.metrics if (value := _figure(own, name)) is not None]

    def summary(self, name: str) -> tuple[float | None, float | None]:
        """The mean, and the sample standard deviation."""
        values = self.values(name)
        spread = statistics.stdev(values) if len(values) > 1 else None
        return statistics.fmean(values) if values else None, spread


def groups_of(results: Sequence[CellResult]) -> list[Group]:
    grouped: dict[tuple[str, str, str], list[CellMetrics | PhraseScores]] = {}
    for result in results:
        if result.metrics is not UNSET:
            key = (result.case, result.swept, result.method)
            grouped.setdefault(key, []).append(result.metrics)
    return [Group(*key, metrics) for key, metrics in grouped.items()]


def comparison_tables(results: Sequence[CellResult]) -> dict[str, bytes]:
    groups = groups_of(results)
    numbers = dict.fromkeys(
        name
        for group in groups
        for metrics in group.metrics
        for name, value in vars(metrics).items()
        if isinstance(value, int | float)
    )
    shown = [name for name in HEADINGS if name in numbers]
    table = [
        ["Case", "Method", "Seeds", *(HEADINGS[name] for name in shown)],
        *(
            [g.case or "default", g.method, str(len(g.metrics)), *(_cell(g, n) for n in shown)]
            for g in groups
        ),
    ]
    if not any(group.case for group in groups):
        table = [row[1:] for row in table]
    summary_names = [f"{name}_{part}" for name in numbers for part in ("mean", "sd")]
    summary = (
        [g.case, g.method, len(g.metrics), *(x for n in numbers for x in g.summary(n))]
        for g in groups
    )
    cells = (
        [r.case, r.method, int(r.seed), *(_figure(r.metrics, n) for n in numbers), r.error or None]
        for r in results
    )
    return {
        "results.md": _markdown(table, [r for r in results if r.error]).encode(),
        "results.tex": _latex(table).encode(),
        "results.csv": csv_bytes(["case", "method", "seeds", *summary_names], summary),
        "cells.csv": csv_bytes(["case", "method", "seed", *numbers, "error"], cells),
    }


def _figure(metrics: object, name: str) -> Any:
    return None if (value := getattr(metrics, name, None)) is UNSET else value


def _cell(group: Group, name: str) -> str:
    mean, spread = group.summary(name)
    if mean is None:
        return "–"
    digits = 1 if name.endswith(("_seconds", "_calls")) else 3
    return f"{mean:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def _markdown(table: list[list[str]], failed: Sequence[CellResult]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[|<*\\`\[]", r"\\\g<0>", " ".join(text.split()))

    lines = [f"| {' | '.join(map(escape, row))} |" for row in table]
    lines.insert(1, "|---" * len(table[0]) + "|")
    lines += ["", "Mean ± standard deviation over seeds, on the test rows."]
    for r in failed:
        lines.append(escape(f"- Failed: {r.case} {r.method}, seed {r.seed}: {r.error}"))
    return "\n".join(lines) + "\n"


_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "²": "$^2$",
    "–": "--",
}


def _latex(table: list[list[str]]) -> str:
    translation = str.maketrans(_LATEX)
    header, *rows = (" & ".join(c.translate(translation) for c in row) + r" \\" for row in table)
    begin = rf"\begin{{tabular}}{{{'l' * len(table[0])}}}"
    lines = [r"% Needs \usepackage{booktabs}", begin, r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
