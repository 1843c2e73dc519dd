"""`hiconcept NAME ...` runs `python -m hiconcept_jax.NAME ...`."""

import importlib
import sys

from hiconcept_jax.base.errors import unknown_choice

COMMANDS = (
    "audit",
    "check",
    "repair",
    "tcav",
    "train",
    "extract",
    "finetune",
    "compare",
    "explain",
    "verify",
    "study",
)


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h"):
        print("Usage: hiconcept COMMAND [--help] ...\n")
        for command in COMMANDS:
            print(f"  {command:<10}{importlib.import_module(f'hiconcept_jax.{command}').__doc__}")
        return 0
    if name not in COMMANDS:
        print(f"error: {unknown_choice('command', name, COMMANDS)}", file=sys.stderr)
        return 2
    return importlib.import_module(f"hiconcept_jax.{name}").main(arguments)
