"""The one exception for mistakes that a user can correct."""

import difflib
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hiconcept_jax.base.printing import printable

if TYPE_CHECKING:
    import numpy as np

_LONGEST_REASON = 1500


class UserError(ValueError):
    """Bad input. The message names the cause and the fix; commands exit with status 2."""

    def __str__(self) -> str:
        return printable(super().__str__())  # A traceback shows it in a terminal too.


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
    choices = list(dict.fromkeys(choices))
    close = difflib.get_close_matches(value, choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def reason_of(error: BaseException) -> str:
    """Returns a library's message as one line. Its advice often stands after the first."""
    return " ".join(str(error).split())[:_LONGEST_REASON]


def local_path(what: str, path: str | os.PathLike[str]) -> Path:
    """Returns a path with its ~ expanded. It refuses a URL, which would become a local folder."""
    # One slash is enough, since that is what a Path leaves of the two.
    url = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)", os.fspath(path))
    if url:
        raise UserError(
            f"{what} must be a path, and {url[1]}://{url[2]} is a URL. To keep results beyond this "
            "machine, give a folder on a persistent disk or an NFS share, or copy the folder "
            "afterwards, as with `gcloud storage rsync --recursive`."
        )
    return Path(path).expanduser()


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether an error is NumPy's, XLA's or PyTorch's way of running out of memory."""
    # By its words, since PyTorch's error may come wrapped in XLA's, from a callback.
    said = str(error).lower()
    exhausted = isinstance(error, RuntimeError | ValueError) and "resource_exhausted" in said
    worded = isinstance(error, RuntimeError) and any(
        words in said for words in ("out of memory", "can't allocate memory")
    )
    return not isinstance(error, UserError) and (
        isinstance(error, MemoryError) or exhausted or worded
    )


def as_scores(result: Any, count: int, source: str, unit: str, finite: bool = True) -> "np.ndarray":
    """Turns what a user's function returned into [count, C] numbers, or says why not."""
    import numpy as np

    wanted = f"{source} must give one row of finite numbers for each {unit}"
    result = result.detach().float().cpu() if hasattr(result, "detach") else result
    try:
        rows = np.asarray(result)
        if rows.dtype.kind in "US":
            raise ValueError  # The class names "0" and "1" must not pass for numbers.
        rows = rows.astype(float)
    except (TypeError, ValueError):
        raise UserError(
            f"{wanted}, such as class probabilities, but it gave {str(result)[:60]}. In "
            "scikit-learn, that is predict_proba and not predict."
        ) from None
    require(
        rows.ndim in (1, 2) and len(rows) == count and (np.isfinite(rows).all() or not finite),
        f"{wanted}. For {count} it gave NaN, infinity or the wrong shape: {rows.shape}.",
    )
    return rows.reshape(count, -1)
