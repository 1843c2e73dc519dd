"""What a pretrained architecture must describe in order to run in Flax."""

import abc
import math
from collections.abc import Container, Mapping
from typing import Any, ClassVar

from jaxtyping import Array, Float

from hiconcept_jax.core.layers import Affine
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.loading.weights import stored, stored_linear


class Layout(abc.ABC):
    """Reads a config, and builds networks that hold a `Stored` in the place of each array.

    Each subclass is a family: one model_type of transformers.
    """

    class_prefix: ClassVar[str]  # How transformers' class names start.
    classifies: ClassVar[bool] = False  # Whether it has a `classifier`.
    generates: ClassVar[bool] = False  # Whether it has an `unembedding`, and so can be prompted.
    causal: ClassVar[bool] = False  # Whether it continues the prompt. Its body has `read_prefix`.
    trains: ClassVar[bool] = False  # Whether it has a `trainable` network.
    defaults: ClassVar[Mapping[str, Any]]  # transformers' own, for what config.json leaves out.
    fixed: ClassVar[Mapping[str, Any]] = {}  # The fields that config.json cannot change.
    unused_weights: ClassVar[str]  # Matches the weights that a checkpoint may hold in vain.

    width: int
    depth: int
    max_length: float = math.inf  # In tokens.
    segment_count = 0  # Of token types. Zero: the model reads none.

    def __init__(self, config: Mapping[str, Any], saved: Container[str], dtype: str) -> None:
        """Takes the config, the checkpoint's weight names and the dtype of the matrices."""
        self._fields, self._dtype = {**self.defaults, **config, **self.fixed}, dtype
        self._saved = saved
        self.vocabulary_size: int = self._fields["vocab_size"]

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

    def _linear(self, name: str, inputs: int, outputs: int, bias: bool = False) -> Affine:
        return stored_linear(name, inputs, outputs, self._dtype, bias)

    def _table(self, name: str) -> Any:
        return stored(name, (self.vocabulary_size, self.width), dtype=self._dtype)
