"""What a pretrained architecture must describe in order to run in Flax."""

import abc
import dataclasses
import math
from collections.abc import Callable, Container, Mapping
from typing import Any

from jaxtyping import Array, Float

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.networks.body import Body


class Layout(abc.ABC):
    """Reads a config, and builds networks that hold a `Stored` in the place of each array."""

    width: int
    depth: int
    vocabulary_size: int
    max_length: float = math.inf  # In tokens.
    segment_count = 0  # Of token types. Zero: the model reads none.
    unused_weights: str  # Matches the names that a checkpoint may hold, and that nothing reads.

    @abc.abstractmethod
    def body(self) -> Body:
        """Returns the network up to the vector that feeds its head."""

    def classifier(self, logit_count: int) -> Affine:
        """Returns the linear head of a model that was trained to classify."""
        raise NotImplementedError

    def unembedding(self) -> Float[Array, "V D"]:
        """Returns the vocabulary head of a model that generates text."""
        raise NotImplementedError

    def trainable(self, head: Any) -> Any:
        """Returns the body and that head as one network, called as `network(batch, dropout)`."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Family:
    """One model_type of transformers."""

    # From the config, the checkpoint's weight names and the dtype of the matrices.
    layout: Callable[[Mapping[str, Any], Container[str], str], Layout]
    class_prefix: str  # How transformers' class names start.
    classifies: bool = False  # Whether its layout has a `classifier`.
    generates: bool = False  # Whether it has an `unembedding`, and so can be prompted.
    causal: bool = False  # Whether it continues the prompt. Its body then has `read_prefix`.
    trainable: bool = False
