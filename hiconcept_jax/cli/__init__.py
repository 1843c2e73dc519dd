"""`hiconcept NAME ...` runs `python -m hiconcept_jax.NAME ...`."""

import importlib
import sys

from hiconcept_jax.base.errors import unknown_choice

_GROUPS = {
    "For your model": ("audit", "explain", "check", "repair", "train"),
    "Research tools": ("verify", "tcav", "compare", "finetune", "extract", "study"),
}
COMMANDS = tuple(command for group in _GROUPS.values() for command in group)


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h"):
        print("Usage: hiconcept COMMAND [--help] ...")
        for title, commands in _GROUPS.items():
            print(f"\n{title}:")
            for own in commands:
                print(f"  {own:<10}{importlib.import_module(f'hiconcept_jax.{own}').__doc__}")
        return 0
    if name not in COMMANDS:
        print(f"error: {unknown_choice('command', name, COMMANDS)}", file=sys.stderr)
        return 2
    return importlib.import_module(f"hiconcept_jax.{name}").main(arguments)
