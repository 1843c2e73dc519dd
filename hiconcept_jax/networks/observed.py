"""Networks whose φ runs elsewhere: a user's object that reads whole texts, or saved arrays."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base import hashing
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.arrays import as_head, as_set
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.networks.network import Inputs, Network, Phi

Encode = Callable[[list[str]], Float[np.ndarray, "n D"]]


@dataclasses.dataclass(frozen=True)
class _ReadyInputs:
    """The `Inputs` of such a network. A batch is its activations, which point at no words."""

    lengths: Int[np.ndarray, " N"]
    take: Callable[[Int[np.ndarray, " B"], int], Activations]

    @property
    def truncated(self) -> Bool[np.ndarray, " N"]:
        return np.zeros(len(self.lengths), bool)

    def offsets(self, row: int) -> Int[np.ndarray, "P 2"]:
        return np.zeros((self.lengths[row], 2), np.int32)

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> Activations:
        return self.take(rows, length)


class _HeadAlone(Network):
    """Only its last linear layer runs here."""

    def __init__(self, head: LinearHead) -> None:
        self._head, self.output, self.width = head, head.output, len(head.weight)

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return lambda batch: batch

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        return self._head

    def logits(self, batch: Activations) -> Float[Array, "B L"]:
        return self._head(*batch)


class ObservedNetwork(_HeadAlone):
    """`encode` runs the owner on texts, and `encode_words` its bare network on single words.

    `content` hashes the model. Without it, only the model's answers identify it.
    """

    abilities = frozenset({Ability.TEXT, Ability.WORDS, Ability.SPLIT})

    def __init__(
        self,
        owner: Classifier,
        head: LinearHead,
        encode: Encode,
        encode_words: Encode,
        content: Callable[[], str] | None = None,
    ) -> None:
        super().__init__(head)
        self._owner, self._content, self.opaque = owner, content, content is None
        self._encode, self._encode_words = encode, encode_words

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

    def prepare(self, texts: Sequence[str]) -> Inputs:
        def take(rows: Int[np.ndarray, " B"], length: int) -> Activations:
            distinct, places = np.unique(rows, return_inverse=True)  # Repeats fill a batch.
            vectors = self._encode([texts[row] for row in distinct.tolist()])
            return Activations(vectors.astype("f4")[places, None], np.ones((len(rows), 1), bool))  # type: ignore[arg-type]

        return _ReadyInputs(np.ones(len(texts), np.int32), take)


class ArrayClassifier(_HeadAlone):
    """φ is a look-up, so it knows the file's own rows and can read no other text."""

    def __init__(self, head_file: str, activation_file: str, cache_dir: Path | None) -> None:
        self._paths = [Path(head_file).expanduser(), Path(activation_file).expanduser()]
        self._cache_dir = cache_dir
        head = read_arrays(
            head_file, required=("weight",), optional=("bias", "class_names", "output")
        )
        output = str(head["output"]) if "output" in head else None
        super().__init__(LinearHead(head["weight"], head.get("bias"), output))
        count = 2 if self.output.has_one_logit else self._head.weight.shape[1]
        self.class_names = tuple(map(str, head.get("class_names", range(count))))
        require(
            len(set(self.class_names)) == len(self.class_names) == count,
            f"class_names in {head_file} must hold {count} different names.",
        )
        arrays = read_arrays(activation_file, required=("activations",), optional=("mask",))
        values = arrays["activations"]
        given = Activations(values, arrays["mask"]) if "mask" in arrays else values  # type: ignore[arg-type]
        self.rows = as_set(given, as_head(self._head, given, None))

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashing.fingerprint(self._paths, self._cache_dir)

    def prepare(self, texts: Sequence[str]) -> Inputs:
        raise UserError("This run was made from saved arrays, so it has no model to read a text.")

    def prepare_rows(self, texts: Sequence[str], source_rows: Int[np.ndarray, " N"]) -> Inputs:
        rows = self.rows.subset(source_rows)
        return _ReadyInputs(rows.lengths, rows.take)
