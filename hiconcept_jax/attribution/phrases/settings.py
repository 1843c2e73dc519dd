"""Settings under `phrases.`."""

import dataclasses

from hiconcept_jax.core.errors import require


@dataclasses.dataclass(frozen=True)
class PhraseSettings:
    method: str = ""  # What `compare` sets for a cell that scores a word method.
    max_calls: int = 3000  # HEDGE's budget for one text.
    samples: int = 1000  # The masks that a sampling method draws for one text.
    steps: int = 50  # Of integrated gradients.
    texts: int = 200  # The test texts that `compare` explains.
    max_words: int = 0  # `compare` cuts each text to this many words. 0: to what the model reads.

    def __post_init__(self) -> None:
        for name in ("max_calls", "samples", "steps", "texts"):
            require(getattr(self, name) >= 1, f"phrases.{name} must be 1 or more.")
        require(self.max_words >= 0, "phrases.max_words must be 0 or more.")
