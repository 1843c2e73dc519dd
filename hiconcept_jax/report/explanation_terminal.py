"""An explanation, coloured in the terminal."""

import re

from rich import box
from rich.table import Table
from rich.text import Text

from hiconcept_jax.report.explanation import Explanation
from hiconcept_jax.report.terminal import console

_SHADES = ((0.7, "bold black on #ffaf00"), (0.4, "black on #ffd75f"), (0.2, "black on #ffffaf"))
# Control characters could move the cursor, and direction overrides could reorder the line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_explanation(explanation: Explanation) -> None:
    screen = console()
    text = Text()
    for piece, score in explanation.pieces(explanation.scores):
        text.append(
            printable(piece), next((style for least, style in _SHADES if score >= least), "")
        )
    screen.print(text)
    predicted = (printable(explanation.predicted or "no label"), "bold")
    screen.print(Text.assemble("Predicted ", predicted, f" ({printable(explanation.likeliest)})"))
    for note in explanation.notes:
        screen.print(Text(printable(note), "yellow"))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Concept", justify="right")
    table.add_column("Effect", justify="right")
    table.add_column("Keywords")
    table.add_column("Its words here")
    for concept in explanation.concepts:
        words = ", ".join(explanation.strongest_words(concept.scores))
        cells = (str(concept.id), f"{concept.effect:+.3f}", concept.label, words)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    screen.print(table if explanation.concepts else "")


def printable(text: str) -> str:
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n"))
