"""The rows that a run works on."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

SPLITS = ("train", "validation", "test")
UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Examples:
    texts: Sequence[str]  # Read from the disk on demand.
    source_rows: Int[np.ndarray, " N"]  # 0-based among the source's data rows.
    splits: Int[np.ndarray, " N"]  # Indexes into SPLITS.
    # The gold option of each decision (see `Output`), or UNLABELLED. None without a label column.
    labels: Int[np.ndarray, "N G"] | None
    origin: str  # Where the rows really came from, in words, for the run's record.
    # The classes that `labels` refers to: the classifier's or, before there is one, the data's.
    class_names: tuple[str, ...]

    def rows_of(self, split: str) -> Int[np.ndarray, " n"]:
        return np.flatnonzero(self.splits == SPLITS.index(split))
