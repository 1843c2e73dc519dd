"""Settings under `finetune.`."""

import dataclasses

from hiconcept_jax.core.errors import require


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The shape of a network trained from scratch. Each architecture reads the fields it needs."""

    width: int = 200  # Of a token state; a CNN's channels.
    depth: int = 6  # Blocks, or convolutions.
    hidden_width: int = 200
    heads: int = 2
    vocabulary: int = 20_000  # At most this many words, the most frequent in the train split.
    first_kernel: int = 5
    kernel: int = 5  # Of the later convolutions.
    pool: int = 2
    canvas: int = 32  # A toy picture's side, in pixels.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(value >= 1, f"finetune.sizes.{name} must be 1 or more, not {value}.")


@dataclasses.dataclass(frozen=True)
class FinetuneSettings:
    base: str = ""  # A pretrained model's Hub id or folder.
    architecture: str = ""  # In place of a base: the network to train from scratch.
    multi_label: bool = False  # Whether a new head may give a text several classes.
    # Apart from `seed`, so that runs with different seeds explain the same classifier.
    seed: int = 0
    max_rows: int = 0  # Over all splits. 0: as data.max_rows.
    epochs: float = 3.0
    batch_size: int = 32
    learning_rate: float = 1e-4
    warmup_share: float = 0.1  # Of all steps.
    final_rate_share: float = 0.0  # The rate falls linearly to this share of itself.
    clip_norm: float = 1.0  # 0: no clipping.
    dropout: float = 0.1  # On the states that enter the first block.
    sizes: Sizes = dataclasses.field(default_factory=Sizes)

    def __post_init__(self) -> None:
        require(
            not (self.base and self.architecture),
            "finetune.base and finetune.architecture are both set. Empty one of them.",
        )
        rules = {
            "seed": (0 <= self.seed < 2**31, f"from 0 to {2**31 - 1}"),
            "max_rows": (self.max_rows >= 0, "0 or more"),
            "epochs": (self.epochs > 0, "above 0"),
            "batch_size": (self.batch_size >= 1, "1 or more"),
            "learning_rate": (self.learning_rate > 0, "above 0"),
            "warmup_share": (0 <= self.warmup_share < 1, "0 or more, and below 1"),
            "final_rate_share": (0 <= self.final_rate_share <= 1, "from 0 to 1"),
            "clip_norm": (self.clip_norm >= 0, "0 or more"),
            "dropout": (0 <= self.dropout < 1, "0 or more, and below 1"),
        }
        for name, (holds, wanted) in rules.items():
            require(holds, f"finetune.{name} must be {wanted}, not {getattr(self, name)}.")
