"""Settings under `verify.`."""

import dataclasses

from hiconcept_jax.core.errors import require, require_choice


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
        for name, least in (
            ("texts", 1),
            ("carriers", 1),
            ("max_pairs", 3),
            ("candidates", 0),
            ("seeds", 0),
        ):
            require(getattr(self, name) >= least, f"verify.{name} must be {least} or more.")
