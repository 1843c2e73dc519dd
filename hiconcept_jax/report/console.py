"""The terminal that results are printed on."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table


def console() -> Console:
    # Users' words must never be read as rich's markup or emoji codes.
    width = None if sys.stdout.isatty() else 100
    return Console(markup=False, emoji=False, highlight=False, width=width)


def plain_table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
