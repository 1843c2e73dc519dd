"""A classifier on one text, as a scoring function of which whole words are visible."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.attribution.queries import in_batches
from hiconcept_jax.attribution.stacks import network_of
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.errors import UserError
from hiconcept_jax.core.outputs import Output
from hiconcept_jax.core.scoring import classify, strongest_codes
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.encoder import Encoder, Mask, States
from hiconcept_jax.models.lstm import LSTM
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.models.text_cnn import TextCNN
from hiconcept_jax.models.tokens import TokenizedTexts, Tokens
from hiconcept_jax.models.transformer import Transformer
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import overlaps, split_words

# These have no attention to mask: they read the pad token in a hidden word's place.
_READ_PADS = (LSTM, TextCNN)
# Here positions enter with the embeddings, so hidden tokens need not be computed at all.
_POOL_VISIBLE: dict[type, Callable[[Any, States, Mask], Float[Array, "B D"]]] = {
    Encoder: lambda network, x, mask: network.pooler(network.blocks.first_token(x, mask)),
    Transformer: lambda network, x, mask: network.pool(x, mask, 0),
}
_SENTENCE_ENDS = frozenset(".!?…。！？")


class Concept(NamedTuple):
    """A concept whose code is explained in place of the predicted class."""

    model: ConceptModel
    layer: int
    id: int


class MaskedText:
    """Call it with masks over `words`, which are the words that the classifier reads.

    A hidden word's tokens become masked pad tokens, and all others keep their positions. Special
    tokens, prompts and markup stay.
    """

    count: int  # Of those words.

    def __init__(self, classifier: Classifier, text: str, concept: Concept | None = None) -> None:
        inputs = classifier.prepare([text]) if classifier.reads_text else None
        if not isinstance(inputs, TokenizedTexts):
            raise UserError("Word methods need a classifier that reads words. This one does not.")
        self.classifier, self.text, self.concept, self.calls = classifier, text, concept, 0
        self.truncated, self.pad_id = bool(inputs.truncated[0]), inputs.pad_id
        self.network = network_of(classifier)
        self.head = classifier.psi(LAST_LAYER)
        self._length = int(inputs.lengths[0])
        self.tokens = inputs.batch(np.arange(1), padded_length(max(self._length, 32)))
        self.all_words = split_words(text)
        owners = overlaps(self.all_words, inputs.offsets(0))
        read = np.flatnonzero(owners.any(axis=1)).tolist() or [0, -1]
        self.read = slice(read[0], read[-1] + 1)
        self.words, self.count = self.all_words[self.read], read[-1] + 1 - read[0]
        padding = self.tokens.ids.shape[1] - self._length
        self.owners: Bool[np.ndarray, "W P"] = np.pad(owners[self.read], ((0, 0), (0, padding)))

    @functools.cached_property
    def probabilities(self) -> Float[np.ndarray, " C"]:
        return self._run(np.ones((1, self.count), bool), None)[0]

    @functools.cached_property
    def target(self) -> int:
        """The class that is explained. Of several labels, it is the likeliest."""
        return int(self.probabilities.argmax())

    def __call__(self, masks: Bool[np.ndarray, "M W"]) -> Float[np.ndarray, "M C"]:
        self.calls += len(masks)
        found = self._run(masks, self.concept)
        if self.concept:
            return found[:, [self.concept.id]] * (-1 if self.code < 0 else 1)
        return found[:, [self.target]] if self.head.output is Output.MULTI_LABEL else found

    @functools.cached_property
    def code(self) -> float:
        """The concept's strongest code in the whole text."""
        assert self.concept
        return float(self._run(np.ones((1, self.count), bool), self.concept)[0, self.concept.id])

    def sentence_starts(self) -> list[int]:
        return [
            index
            for index, (before, word) in enumerate(zip(self.words, self.words[1:], strict=False), 1)
            if (
                (before.text in _SENTENCE_ENDS and word.text[0].isalnum())
                and (before.text != "." or word.start > before.end)
            )  # Not inside "8.5" or "a.com".
            or {"\n", PAIR_SEPARATOR} & set(self.text[before.end : word.start])
        ]

    def per_word(self, scores: Float[Array | np.ndarray, " P"]) -> Float[np.ndarray, " W"]:
        """Sums each word's tokens. Words that share a token share its score."""
        return self.owners @ (np.asarray(scores, float) / np.maximum(self.owners.sum(axis=0), 1))

    @functools.cached_property
    def _embedded(self) -> Float[Array, "P D"]:
        return _embed(self.network, self.tokens)

    def _run(self, masks: Bool[np.ndarray, "M W"], concept: Concept | None) -> np.ndarray:
        real = np.asarray(self.tokens.mask)
        visible = real & ((~masks).astype(np.float32) @ self.owners.astype(np.float32) == 0)
        layer = concept.layer if concept else LAST_LAYER
        drops = layer == LAST_LAYER and type(self.network) in _POOL_VISIBLE
        lengths = visible.sum(axis=1) if drops else np.full(len(masks), self._length)
        read = functools.partial(strongest_codes, concept.model) if concept else self._classify

        def compute(rows: Int[np.ndarray, " B"], length: int) -> Array:
            shown = visible[rows]
            if drops:
                places = np.argsort(~shown, axis=1, kind="stable")[:, :length].astype(np.int32)
                mask = np.arange(length) < lengths[rows, None]
                return read(_pool_visible(self.network, self._embedded, places, mask))
            mask = real if isinstance(self.network, _READ_PADS) else shown
            ids = np.where(shown, self.tokens.ids, self.pad_id)
            parts = np.broadcast_arrays(ids, mask, self.tokens.segments)
            tokens = Tokens(*(x[:, :length] for x in parts))
            return read(Activations(*self.classifier.phi(layer)(tokens)))

        return in_batches(compute, lengths, self.classifier.width)

    def _classify(self, batch: Activations) -> Float[Array, "B C"]:
        return classify(self.head, batch)[0]


@jax.jit
def _embed(network: Any, tokens: Tokens) -> Float[Array, "P D"]:
    states = network.states(tokens, 0)
    return (states[0] if isinstance(states, tuple) else states)[0]


@jax.jit
def _pool_visible(
    network: Any, embedded: Float[Array, "P D"], places: Int[Array, "B L"], mask: Mask
) -> Activations:
    pooled = _POOL_VISIBLE[type(network)](network, embedded[places], mask)
    return Activations(pooled[:, None], jnp.ones((len(pooled), 1), bool))
