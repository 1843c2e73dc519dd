"""A classifier that shows its insides: f = ψ∘φ, split at a layer."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.heads import Head
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import BatchSizes
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import count_words

_ASSUMED_DEPTH = 12  # Of a model that does not tell its own.
_TOKENIZED_AT_ONCE = 4096

Batch = Any  # A pytree of arrays that only the classifier itself reads.
Phi = Callable[[Batch], tuple[Float[Array, "B P D"], Bool[Array, "B P"]]]


# For looking at how a model runs. The second is shorter than the first.
PROBE_TEXTS = ("the film was not very good, but the music was", "a film")


# A pytree that maps each text's last vector to the number that is to be explained.
Objective = Callable[[Float[Array, "B H"]], Float[Array, " B"]]


class Trace(NamedTuple):
    """What one forward and one backward pass give."""

    vectors: Float[Array, "B H"]  # φ at the last layer.
    states: Float[Array, "B P D"]
    relevance: Float[Array, "B P"]  # Each token's part of the objective, or a row of NaN.


class Inputs(Protocol):
    """Texts in the form that one classifier reads, without padding."""

    @property
    def lengths(self) -> Int[np.ndarray, " N"]:
        """The positions that each text has at a token-level split."""

    @property
    def truncated(self) -> Bool[np.ndarray, " N"]:
        """Which texts were too long and lost their end."""

    def offsets(self, row: int) -> Int[np.ndarray, "P 2"]:
        """Each position's character span in the text; empty for special and prompt tokens."""

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> Batch:
        """Those rows, padded on the right to `length`, which may exceed the model's limit."""


class Network(Classifier):
    """Opening one is cheap: the tokenizer and the weights load when they are first needed."""

    depth: int  # Token-level splits are 0 to depth - 1. Zero: only the last layer is offered.
    max_length = 0  # The tokens that it reads of a text.
    batch_tokens = 0  # model.batch_tokens
    reads_packed = False  # Whether φ at the last layer and `trace` take `PackedTokens`.
    abilities = frozenset({Ability.SPLIT})
    opaque = False
    body: Any = None  # A `Body`, where the model runs in Flax.

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, never the location, of all that decides the activations."""

    def as_stored(self, fingerprint: str) -> "Network | None":
        """Returns the network that a stored run explains, or None if this is another model."""
        return self if self.fingerprint == fingerprint else None

    @functools.cached_property
    def batches(self) -> BatchSizes:
        """Runs work on this model in batches that fit. Asking for it loads the weights."""
        return BatchSizes(self.batch_tokens, compiled=self.body is not None)

    def forward_cost(self, length: int) -> float:
        """Returns roughly the floating-point operations of one pass over `length` tokens."""
        width, depth = self.width, self.depth or _ASSUMED_DEPTH
        return float(depth * length * (24 * width**2 + 4 * length * width))

    @property
    def shape_cost(self) -> int:
        """How many tokens it could read in the time that compiling for a new shape takes."""
        # Roughly the operations that the device could do meanwhile. A head alone compiles sooner.
        operations = 1e11 if jax.default_backend() == "cpu" else 1e13
        return int(operations / (10 if self.body is None else 1) / max(self.forward_cost(1), 1))

    @abc.abstractmethod
    def prepare(self, texts: Sequence[str]) -> Inputs: ...

    def prepare_rows(self, texts: Sequence[str], source_rows: Int[np.ndarray, " N"]) -> Inputs:
        """The inputs for a run's own rows."""
        return self.prepare(texts)

    @abc.abstractmethod
    def phi(self, layer: int) -> Phi:
        """A compiled function from a batch to float32 activations and their mask; P is 1 at -1."""

    @abc.abstractmethod
    def psi(self, layer: int) -> Head:
        """The rest of the model. At the last layer it loads only the head's weights."""

    @abc.abstractmethod
    def logits(self, batch: Batch) -> Float[Array, "B L"]:
        """The whole model, without the shortcuts that φ takes, so that it can check ψ∘φ."""

    def trace(self, batch: Batch, layer: int, objective: Objective) -> Trace:
        """Shares the objective among the tokens, and keeps their states at that layer.

        It needs `Ability.TOKENS`.
        """
        raise NotImplementedError

    def predict(self, texts: Sequence[str]) -> Answers:
        from hiconcept_jax.networks.forward import activations_of

        return self._decided(activations_of(self, LAST_LAYER, texts).probabilities)

    def edit_logits(self, texts: Sequence[str]) -> tuple[Float[np.ndarray, "N C"], Answers]:
        """Takes them from the head, since a sure model's probabilities have lost their digits."""
        from hiconcept_jax.networks.forward import activations_of, head_outputs

        vectors = np.concatenate(list(activations_of(self, LAST_LAYER, texts).vectors()))
        logits, probabilities = head_outputs(self.psi(LAST_LAYER), vectors)
        return logits, self._decided(probabilities)

    def as_read(self, texts: Sequence[str]) -> tuple[list[str], Bool[np.ndarray, " N"]]:
        read, truncated = list(texts), []
        for start in range(0, len(read), _TOKENIZED_AT_ONCE):
            inputs = self.prepare(read[start : start + _TOKENIZED_AT_ONCE])
            truncated.append(inputs.truncated)
            for row in np.flatnonzero(inputs.truncated).tolist():
                read[start + row] = read_part(read[start + row], inputs.offsets(row)).text
        return read, np.concatenate(truncated)

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        return self.prepare(texts).lengths if self.can(Ability.TOKENS) else count_words(texts)

    def count_tokens(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        if not self.can(Ability.TOKENS):
            return count_words(texts)
        # After a word, since a byte-level tokenizer splits a text's first word differently.
        inputs = self.prepare([f"a {text}" for text in texts])
        return np.array([(inputs.offsets(row)[:, 1] > 1).sum() for row in range(len(texts))], int)

    def _decided(self, probabilities: Float[np.ndarray, "N C"]) -> Answers:
        return Answers(probabilities, self.decide(probabilities))

    def _require_layer(self, layer: int) -> None:
        require(
            LAST_LAYER <= layer < self.depth,
            f"model.layer is {layer}, but this model has no split there. Use "
            + f"0 to {self.depth - 1}, or " * bool(self.depth)
            + "-1 for the vector that feeds the last linear layer.",
        )


def network_of(classifier: Classifier, ability: Ability, purpose: str) -> Network:
    """Returns the classifier as a network, or says that the purpose needs one with that ability."""
    classifier.require(ability, purpose)
    assert isinstance(classifier, Network)
    return classifier


def word_layer(depth: int) -> int:
    """Picks a layer late enough for a word's sense, and early enough that it stays in the word."""
    return min(max(1, round(depth / 3)), depth - 1)


class ReadText(NamedTuple):
    text: str
    offsets: Int[np.ndarray, "P 2"]  # Each token's characters in that text.


def read_part(text: str, offsets: Int[np.ndarray, "P 2"]) -> ReadText:
    """Returns what the tokens cover. Truncation can cut either end of each sentence of a pair."""
    parts: list[str] = []
    moved, start = np.zeros_like(offsets), 0
    for sentence in text.split(PAIR_SEPARATOR):
        end = start + len(sentence)
        own = (offsets[:, 0] < offsets[:, 1]) & (start <= offsets[:, 0]) & (offsets[:, 0] < end)
        first, last = offsets[own].min(initial=end), min(offsets[own].max(initial=0), end)
        moved[own] = offsets[own] - first + sum(len(part) + 1 for part in parts)
        parts.append(text[first:last])
        start = end + 1
    return ReadText(PAIR_SEPARATOR.join(parts), moved)
