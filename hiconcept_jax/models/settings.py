"""Settings under `model.`."""

import dataclasses

from hiconcept_jax.core.errors import require, require_choice

LAST_LAYER = -1


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    name: str = ""  # A Hub id or a folder.
    # -1: the vector that feeds the last linear layer. n >= 0: token states after n blocks.
    layer: int = LAST_LAYER
    max_length: int = 256  # In tokens. The model's own limit applies where it is lower.
    dtype: str = "float32"

    def __post_init__(self) -> None:
        require(self.layer >= LAST_LAYER, f"model.layer must be -1 or more, not {self.layer}.")
        require(self.max_length >= 4, f"model.max_length must be 4 or more, not {self.max_length}.")
        require_choice("model.dtype", self.dtype, ("float32", "bfloat16"))
