"""Settings under `account.`, `scores.` and `phrases.`."""

import dataclasses
import math

from hiconcept_jax.base.errors import require, require_between, require_choice


@dataclasses.dataclass(frozen=True)
class AccountSettings:
    tokens: int = 56_000  # The size of the sample in which concepts are found. 0: no account.
    # The most concepts. 0: 40 of passages; of words 32, or one for each class, up to 128.
    count: int = 0
    unit: str = ""  # "passage" or "word". Empty: words where the texts are one clause long.
    # The sentence encoder: a Hub id, a folder, or "none" for the classifier's own states.
    # Empty: $HICONCEPT_ENCODER, or else one that suits the texts' language.
    encoder: str = ""
    layer: int = -1  # That of those states. -1: a third of the way up.
    seed: int = 0  # Draws the sample. The run's own seed doesn't, so that runs share an account.

    def __post_init__(self) -> None:
        require(self.tokens >= 0, "account.tokens must be 0 or more.")
        require(0 <= self.count <= 256, "account.count must be from 0 to 256.")
        require(self.layer >= -1, "account.layer must be -1 or a block's number.")
        require(self.seed >= 0, "account.seed must be 0 or more.")
        if self.unit:
            require_choice("account.unit", self.unit, ("passage", "word"))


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
