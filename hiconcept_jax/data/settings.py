"""Settings under `data.`."""

import dataclasses

from hiconcept_jax.base.errors import UserError, require


@dataclasses.dataclass(frozen=True)
class DataSettings:
    source: str = ""  # A Hub id, a file, or "toy".
    text_column: str = ""  # Empty: the one column that clearly holds the texts.
    pair_column: str = ""  # The second text, for sentence pairs.
    # Empty: a column with a usual name for labels, if there is one. "none": ignore labels.
    label_column: str = ""
    label_map: str = ""  # Such as "neg=NEGATIVE,pos=POSITIVE,unsure=". No class: unlabelled.
    max_rows: int = 0  # Over all splits. 0: all.
    validation_share: float = 0.1
    test_share: float = 0.2
    # Apart from `seed`, so that runs with different seeds share their rows and their store.
    split_seed: int = 0
    hub_split: str = "train"  # Also for data sets that were saved with their splits.
    hub_config: str = ""
    # These settle what a file leaves open. Empty, or -1, works it out from the file.
    encoding: str = ""
    fallback_encoding: str = ""  # Of the files that are not UTF-8, UTF-16 or UTF-32.
    delimiter: str = ""  # One character, or "tab".
    header_line: int = -1  # The line of the column names, counted from 1. 0: there are none.
    sheet: str = ""
    p_cor: float = 0.5  # For "toy": how often a shape's presence copies its partner's.
    # The column that says train, validation or test. Empty: one named "split", if it says so.
    # "none": the rows are dealt by the shares.
    split_column: str = ""

    def __post_init__(self) -> None:
        require(self.max_rows >= 0, f"data.max_rows must be 0 or more, not {self.max_rows}.")
        require(self.split_seed >= 0, f"data.split_seed must be 0 or more, not {self.split_seed}.")
        require(0 <= self.p_cor <= 1, f"data.p_cor must be from 0 to 1, not {self.p_cor}.")
        for name in ("encoding", "fallback_encoding"):
            try:
                b"text".decode(encoding := getattr(self, name) or "utf-8", "ignore")
            except (LookupError, ValueError):
                raise UserError(f"Unknown data.{name} {encoding!r}. Try utf-8 or cp1252.") from None
        require(self.header_line >= -1, "data.header_line must be a line number, 0 or -1.")
        require(
            self.delimiter == "tab" or (len(self.delimiter) <= 1 and self.delimiter != '"'),
            f"data.delimiter must be one character or 'tab', not {self.delimiter!r}.",
        )
        require(
            min(self.validation_share, self.test_share) > 0
            and self.validation_share + self.test_share < 1,
            "data.validation_share and data.test_share must be above 0 and sum to less than 1.",
        )
