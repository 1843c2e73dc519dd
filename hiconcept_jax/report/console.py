"""The terminal that results are printed on. It makes users' text harmless, once for all callers."""

import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hiconcept_jax.base.printing import printable


class _HarmlessConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every plain string passes through here, also a table's cells."""
        return super().render_str(printable(text), **options)


def console() -> Console:
    # Users' words must never be read as rich's markup or emoji codes.
    width = None if sys.stdout.isatty() else 100
    return _HarmlessConsole(markup=False, emoji=False, highlight=False, width=width)


def styled(*pieces: tuple[str, str]) -> Text:
    """Joins texts, each with its style. They are made as harmless as plain strings are."""
    return Text.assemble(*((printable(text), style) for text, style in pieces))


def plain_table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)


def figures(*headings: str) -> list[Column]:
    """Returns columns for numbers, which line up on the right."""
    return [Column(heading, justify="right") for heading in headings]
