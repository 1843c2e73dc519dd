"""Settings under `verify.` and `audit.`."""

import dataclasses
import functools
import math

from hiconcept_jax.base.errors import require_between, require_choice


@dataclasses.dataclass(frozen=True)
class VerifySettings:
    texts: int = 100  # Test texts to edit.
    edit: str = "delete"  # Or "replace", by words of like frequency.
    carriers: int = 40  # Texts that each concept's words, and each shortcut, are inserted into.
    candidates: int = 1000  # Words and pairs of words to screen for shortcuts. 0: no audit.
    seeds: int = 2  # Further fits, to see which concepts recur.
    pairs: str = ""  # A file of original and edited texts, as for --pairs.
    max_pairs: int = 1000

    def __post_init__(self) -> None:
        require_choice("verify.edit", self.edit, ("delete", "replace"))
        between = functools.partial(require_between, "verify.", self)
        between(1, math.inf, "texts", "carriers")
        between(3, math.inf, "max_pairs")
        between(0, math.inf, "candidates", "seeds")


@dataclasses.dataclass(frozen=True)
class AuditSettings:
    # The most tokens that edited texts may hold in all. 0: those of 8,000 texts, and for a small
    # model up to three times as many.
    budget: int = 0
    calls: int = 5000  # The most requests to a server. There it takes the budget's place.
    rows: int = 10_000  # The sample in which findings are sought. Other rows are only predicted.
    word_lists: str = ""  # A table in which each column lists words that should not matter.

    def __post_init__(self) -> None:
        require_between("audit.", self, 0, math.inf, "budget")
        require_between("audit.", self, 500, math.inf, "calls")
        require_between("audit.", self, 30, math.inf, "rows")
