"""The one exception for mistakes that a user can correct."""

import difflib
import math
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and the fix; commands exit with status 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_between(section: str, settings: object, low: float, high: float, *names: str) -> None:
    """Requires those fields of a settings class to lie from `low` to `high`."""
    wanted = f"{low} or more" if high == math.inf else f"from {low} to {high}"
    for name in names:
        value = getattr(settings, name)
        require(low <= value <= high, f"{section}{name} must be {wanted}, not {value}.")


def require_choice(what: str, value: str, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise unknown_choice(what, value, choices)


def unknown_choice(what: str, value: str, choices: Iterable[str]) -> UserError:
    choices = list(choices)
    close = difflib.get_close_matches(value, choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")
