"""Settings under `data.`."""

import dataclasses

from hiconcept_jax.core.errors import require


@dataclasses.dataclass(frozen=True)
class DataSettings:
    source: str = ""  # A Hub id or a file.
    text_column: str = ""  # Empty: the one column that clearly holds the texts.
    pair_column: str = ""  # The second text, for sentence pairs.
    label_column: str = ""  # Empty: a column with a usual name for labels, if there is one.
    max_rows: int = 0  # Over all splits. 0: all.
    validation_share: float = 0.1
    test_share: float = 0.2
    # Apart from `seed`, so that runs with different seeds share their rows and their store.
    split_seed: int = 0

    def __post_init__(self) -> None:
        require(self.max_rows >= 0, f"data.max_rows must be 0 or more, not {self.max_rows}.")
        require(
            min(self.validation_share, self.test_share) > 0
            and self.validation_share + self.test_share < 1,
            "data.validation_share and data.test_share must be above 0 and sum to less than 1.",
        )
