"""Settings under `phrases.`."""

import dataclasses
import math

from hiconcept_jax.base.errors import require_between


@dataclasses.dataclass(frozen=True)
class PhraseSettings:
    method: str = ""  # What `compare` sets for a cell that scores a word method.
    max_calls: int = 3000  # HEDGE's budget for one text.
    samples: int = 1000  # The masks that a sampling method draws for one text.
    steps: int = 50  # Of integrated gradients.
    texts: int = 200  # The test texts that `compare` explains.
    max_words: int = 0  # `compare` cuts each text to this many words. 0: to what the model reads.

    def __post_init__(self) -> None:
        require_between("phrases.", self, 1, math.inf, "max_calls", "samples", "steps", "texts")
        require_between("phrases.", self, 0, math.inf, "max_words")
