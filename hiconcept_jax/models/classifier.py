"""What every model offers to the rest of the package: f = ψ∘φ, split at a layer."""

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.heads import Head
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.batch_sizes import BatchSizes, compiling_cost
from hiconcept_jax.text.words import count_words

_ASSUMED_DEPTH = 12  # Of a model that does not tell its own.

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
    relevance: Float[Array, "B P"]  # Each token's part of the objective.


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


class Classifier(abc.ABC):
    """Opening one is cheap: the tokenizer and the weights load when they are first needed."""

    class_names: tuple[str, ...]  # One for each probability, so two for a one-logit head.
    output: Output
    depth: int  # Token-level splits are 0 to depth - 1. Zero: only the last layer is offered.
    width: int  # The size of a token state, for estimates of work and memory.
    batch_tokens = 0  # model.batch_tokens
    reads_packed = False  # Whether φ at the last layer also takes `PackedTokens`.
    abilities: frozenset[Ability] = frozenset({Ability.SPLIT})
    rounding = 0.0  # How far its probabilities may differ between batches, beyond model.dtype.
    commit = ""  # Of a model from the Hub.
    body: Any = None  # A `Body`, where the model runs in Flax.

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, never the location, of all that decides the activations."""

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
        return int(compiling_cost(self.body is not None) / max(self.forward_cost(1), 1))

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

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        """Returns the tokens that it reads for each text or, without tokens, the words."""
        return self.prepare(texts).lengths if self.can(Ability.TOKENS) else count_words(texts)

    def count_tokens(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        """Returns the tokens that each text's own words become or, without tokens, the words."""
        if not self.can(Ability.TOKENS):
            return count_words(texts)
        # After a word, since a byte-level tokenizer splits a text's first word differently.
        inputs = self.prepare([f"a {text}" for text in texts])
        return np.array([(inputs.offsets(row)[:, 1] > 1).sum() for row in range(len(texts))], int)

    def name(self, decisions: Int[np.ndarray, " G"]) -> str:
        """Names one row's class, or its labels."""
        return self.output.name_decisions(decisions, self.class_names)

    def outcome(self, probabilities: Float[np.ndarray, " C"]) -> tuple[str, dict[str, float]]:
        """Returns one text's prediction and its probabilities, or a regression's value twice."""
        if self.output is Output.REGRESSION:
            return f"{probabilities[1]:.6g}", {"value": float(probabilities[1])}
        by_name = dict(zip(self.class_names, probabilities.tolist(), strict=True))
        return self.name(self.output.decide(probabilities)), by_name

    def can(self, ability: Ability) -> bool:
        return ability in self.abilities

    def require(self, ability: Ability, purpose: str) -> None:
        require(self.can(ability), f"{purpose} needs {ability}, and this is not one.")

    def _require_layer(self, layer: int) -> None:
        require(
            LAST_LAYER <= layer < self.depth,
            f"model.layer is {layer}, but this model has no split there. Use "
            + f"0 to {self.depth - 1}, or " * bool(self.depth)
            + "-1 for the vector that feeds the last linear layer.",
        )


def word_layer(depth: int) -> int:
    """Picks a layer late enough for a word's sense, and early enough that it stays in the word."""
    return min(max(1, round(depth / 3)), depth - 1)


def checked_names(names: Iterable[object], count: int) -> tuple[str, ...]:
    found = () if isinstance(names, str) else tuple(map(str, names))
    require(
        len(set(found)) == len(found) == count,
        f"class_names must be a list of {count} different names.",
    )
    return found
