"""Settings under `scores.`, `verify.` and `audit.`."""

import dataclasses
import functools
import math

from hiconcept_jax.base.errors import require, require_between, require_choice


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    # Masks for the concepts' Shapley values, which are exact from 2^K on. 0: none.
    # -1: 1,024 where ψ is one linear layer, and none where it costs more.
    shapley_masks: int = -1
    coherence: bool = True
    text_edits: bool = False  # In compare: also test each fit as verify does.

    def __post_init__(self) -> None:
        require(-1 <= self.shapley_masks <= 2**16, "scores.shapley_masks must be from -1 to 65536.")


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
    # The most tokens that edited texts may hold in all. 0: those of 5,000 texts, and for a small
    # model up to four times as many.
    budget: int = 0
    rows: int = 10_000  # The sample in which findings are sought. Other rows are only predicted.
    word_lists: str = ""  # A table in which each column lists words that should not matter.

    def __post_init__(self) -> None:
        require_between("audit.", self, 0, math.inf, "budget")
        require_between("audit.", self, 30, math.inf, "rows")
