"""The settings of the account."""

import dataclasses

from hiconcept_jax.base.errors import require


@dataclasses.dataclass(frozen=True)
class AccountSettings:
    tokens: int = 56_000  # The size of the sample in which word concepts are found. 0: no account.
    count: int = 0  # The most word concepts. 0: 32, or one for each class, up to 128.
    layer: int = -1  # That of the words' states. -1: a third of the way up.
    seed: int = 0  # Draws the sample. The run's own seed doesn't, so that runs share an account.

    def __post_init__(self) -> None:
        require(self.tokens >= 0, "account.tokens must be 0 or more.")
        require(0 <= self.count <= 256, "account.count must be from 0 to 256.")
        require(self.layer >= -1, "account.layer must be -1 or a block's number.")
        require(self.seed >= 0, "account.seed must be 0 or more.")


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    # Masks for the concepts' Shapley values, which are exact from 2^K on. 0: none.
    # -1: 1,024 where ψ is one linear layer, and none where it costs more.
    shapley_masks: int = -1
    coherence: bool = True
    text_edits: bool = False  # In compare: also test each fit as verify does.

    def __post_init__(self) -> None:
        require(-1 <= self.shapley_masks <= 2**16, "scores.shapley_masks must be from -1 to 65536.")
