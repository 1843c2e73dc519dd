"""A study's results as a table in the terminal."""

from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from hiconcept_jax.report.terminal import console
from hiconcept_jax.storage import files

_COLUMNS = {
    "answers": ("Answers", "d"),
    "accuracy": ("Accuracy", ".1%"),
    "confidence": ("Confidence", ".2f"),
    "seconds": ("Seconds", ".1f"),
    "kappa_with_model": ("κ, model", ".2f"),
    "kappa_between_participants": ("κ, each other", ".2f"),
}


def print_study(path: Path) -> None:
    results, screen = files.read_json(path), console()
    table = Table("Condition", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading, _ in _COLUMNS.values():
        table.add_column(heading, justify="right")
    for row in results["conditions"]:
        cells = ["-" if row[k] is None else format(row[k], f) for k, (_, f) in _COLUMNS.items()]
        table.add_row(Text(row["name"], overflow="fold"), *cells)
    screen.print(table)
    screen.print(
        f"Participants: {results['participants']} ({len(results['unfinished'])} unfinished)."
    )
    screen.print(f"Saved in {path}", soft_wrap=True)
