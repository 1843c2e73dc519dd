"""Says what a classifier relies on, what is wrong with it, and what to do next."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """Offers the command's `main` as the other commands' modules do, and imports it only then."""
    if name != "main":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.__main__").main
