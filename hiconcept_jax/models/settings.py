"""Settings under `model.`."""

import dataclasses

from hiconcept_jax.core.errors import require, require_choice

LAST_LAYER = -1
PLACEHOLDER = "{text}"
OTHER = "Other"  # The class of all tokens but the label words.


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    name: str = ""  # A Hub id or a folder.
    # -1: the vector that feeds the last linear layer. n >= 0: token states after n blocks.
    layer: int = LAST_LAYER
    max_length: int = 256  # In tokens. The model's own limit applies where it is lower.
    dtype: str = "float32"
    trust_remote_code: bool = False  # Lets the PyTorch adapter run code that comes with a model.
    # For generative models. Each text goes in the place of {text}; other braces are literal.
    prompt: str = ""
    label_words: tuple[str, ...] = ()  # The answers that stand for classes.
    class_names: tuple[str, ...] = ()  # One for each label word. Empty: the words themselves.

    def __post_init__(self) -> None:
        require(self.layer >= LAST_LAYER, f"model.layer must be -1 or more, not {self.layer}.")
        require(self.max_length >= 4, f"model.max_length must be 4 or more, not {self.max_length}.")
        require_choice("model.dtype", self.dtype, ("float32", "bfloat16"))
        require(
            not self.prompt or self.prompt.count(PLACEHOLDER) == 1,
            f"model.prompt must hold {PLACEHOLDER} exactly once, where each text goes.",
        )
        require(
            len(self.class_names) in (0, len(self.label_words)),
            "model.class_names must give one name for each of model.label_words.",
        )
        require(
            all(word.strip() for word in (*self.label_words, *self.class_names)),
            "model.label_words and model.class_names must not hold an empty entry.",
        )
        names = [name.casefold() for name in (*(self.class_names or self.label_words), OTHER)]
        require(
            len(set(names)) == len(names),
            f"The classes need different names, and {OTHER!r} is kept for the rest of the "
            "vocabulary. Change model.label_words, or set model.class_names.",
        )
