"""A user's object as a `Network`: it reads whole texts itself, and we see what feeds its head."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.networks.network import Network, Phi

Encode = Callable[[list[str]], Float[np.ndarray, "n D"]]


@dataclasses.dataclass(frozen=True)
class WholeTexts:
    """The `Inputs` of such a model. A text is one position, and a batch holds its vector."""

    texts: Sequence[str]
    encode: Encode

    @property
    def lengths(self) -> Int[np.ndarray, " N"]:
        return np.ones(len(self.texts), np.int32)

    @property
    def truncated(self) -> Bool[np.ndarray, " N"]:
        return np.zeros(len(self.texts), bool)

    def offsets(self, row: int) -> Int[np.ndarray, "1 2"]:
        return np.array([[0, len(self.texts[row])]], np.int32)

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> Float[np.ndarray, "B D"]:
        distinct, places = np.unique(rows, return_inverse=True)  # Batches are filled with repeats.
        return self.encode([self.texts[row] for row in distinct.tolist()]).astype("f4")[places]


class ObservedNetwork(Network):
    """`encode` runs the owner on texts, and `encode_words` its bare network on single words.

    `content` hashes the model. Without it, only the model's answers identify it.
    """

    depth = 0
    abilities = frozenset({Ability.TEXT, Ability.WORDS, Ability.SPLIT})

    def __init__(
        self,
        owner: Classifier,
        head: LinearHead,
        encode: Encode,
        encode_words: Encode,
        content: Callable[[], str] | None = None,
    ) -> None:
        self._owner, self._head, self._content = owner, head, content
        self._encode, self._encode_words = encode, encode_words
        self.output, self.width, self.opaque = head.output, len(head.weight), content is None

    @functools.cached_property
    def fingerprint(self) -> str:
        assert self._content
        return self._content()

    def predict_edits(self, texts: Sequence[str], blank_too: bool = False) -> Answers:
        return self._owner.predict_edits(texts, blank_too)

    def edit_logits(self, texts: Sequence[str]) -> tuple[Float[np.ndarray, "N C"], Answers]:
        return self._owner.edit_logits(texts)

    def word_vectors(self, words: Sequence[str]) -> Float[np.ndarray, "W D"]:
        return self._encode_words(list(words)) if words else np.empty((0, self.width))

    def prepare(self, texts: Sequence[str]) -> WholeTexts:
        return WholeTexts(texts, self._encode)

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return lambda vectors: one_position(jnp.asarray(vectors))

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        return self._head

    def logits(self, batch: Float[np.ndarray, "B D"]) -> Float[Array, "B L"]:
        return self._head(*one_position(jnp.asarray(batch)))
