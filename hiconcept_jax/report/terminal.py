"""A run as a table in the terminal."""

import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hiconcept_jax.storage import files

_KEYWORDS_SHOWN = 7


def console() -> Console:
    # Users' words must never be read as rich's markup or emoji codes.
    width = None if sys.stdout.isatty() else 100
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_run(run: Path) -> None:
    metrics = files.read_json(run / "metrics.json")
    found = files.read_json(run / "concepts.json")
    rows, screen = metrics["test_rows"], console()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Concept", justify="right")
    table.add_column("Keywords")
    table.add_column("Pushes toward")
    table.add_column(f"Flips of {rows}", justify="right")
    table.add_column("CACE", justify="right")
    table.add_column("Erasure", justify="right")
    for concept in found["concepts"]:
        table.add_row(
            str(concept["id"]),
            Text(", ".join(concept["keywords"][:_KEYWORDS_SHOWN])),
            Text((concept["pushes_toward"] or "-") + " ?" * _doubtful(concept)),
            str(concept["flips"]),
            f"{concept['cace']:.3f}",
            f"{concept['erasure']:.3f}",
        )
    screen.print(table)
    if any(map(_doubtful, found["concepts"])):
        screen.print("? The real model or the concept's own top texts disagree. See the report.")
    for line in (*_hidden_lines(found["hidden"]), *_metric_lines(metrics)):
        screen.print(line)
    screen.print(f"Saved in {run}. Open {run / 'report.html'}", soft_wrap=True)


def _doubtful(concept: dict[str, Any]) -> bool:
    return bool(concept["at_odds_with"]) or not (concept["backed"] and concept["class_backed"])


def _hidden_lines(hidden: list[dict[str, Any]]) -> list[str]:
    notes = [
        f"the context concept, whose removal flips {concept['flips']}"
        for concept in hidden
        if concept["status"] == "context"
    ]
    if dead := sum(concept["status"] == "dead" for concept in hidden):
        notes.append(f"{dead} without impact")
    return [f"Not shown: {'; '.join(notes)}."] if notes else []


def _metric_lines(metrics: dict[str, Any]) -> list[str]:
    lines = [
        f"The concepts recover {metrics['recovering_accuracy']:.1%} of the test predictions and "
        f"{metrics['explained_variance']:.0%} of the activations' variance.",
        f"Mean over concepts: CACE {metrics['cace']:.3f}, ΔAcc {metrics['delta_accuracy']:.3f}, "
        f"erasure in the real model {metrics['erasure']:.3f}.",
    ]
    if metrics["classifier_accuracy"] is not None:
        lines.append(f"The classifier matches {metrics['classifier_accuracy']:.1%} of gold labels.")
    return lines
