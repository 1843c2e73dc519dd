"""A classifier on one text, as a scoring function of which whole words are visible."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.attribution.queries import in_batches, read_vectors
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import Activations, one_position
from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.scoring import classify, strongest_codes
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.transformer_layers import Mask
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import overlaps, split_words

_SENTENCE_ENDS = frozenset(".!?…。！？")


class Concept(NamedTuple):
    """A concept whose code is explained in place of the predicted class."""

    model: ConceptModel
    layer: int
    id: int


class MaskedText:
    """Call it with masks over `words`, which are the words that the classifier reads.

    A hidden word's tokens become masked pad tokens, and all others keep their positions. A token
    that straddles words is hidden with any of them. Prompts, markup and the special tokens that
    the tokenizer adds stay. For a model without a tokenizer, a hidden word is deleted.
    """

    count: int  # Of those words.

    def __init__(self, classifier: Classifier, text: str, concept: Concept | None = None) -> None:
        classifier.require(Ability.WORDS, "A word method")
        inputs: Any = classifier.prepare([text])
        self.classifier, self.text, self.concept, self.calls = classifier, text, concept, 0
        self.truncated, self._length = bool(inputs.truncated[0]), int(inputs.lengths[0])
        self.body, self.head = classifier.body, classifier.psi(LAST_LAYER)
        self.all_words = split_words(text)
        owners = overlaps(self.all_words, inputs.offsets(0))
        read = np.flatnonzero(owners.any(axis=1)).tolist() or [0, -1]
        self.read = slice(read[0], read[-1] + 1)
        self.words, self.count = self.all_words[self.read], read[-1] + 1 - read[0]
        if classifier.can(Ability.TOKENS):
            length, self.pad_id = padded_length(max(self._length, 32)), inputs.pad_id
            self.tokens = inputs.batch(np.arange(1), length)
            padding = (0, 0), (0, length - self._length)
            self.owners: Bool[np.ndarray, "W P"] = np.pad(owners[self.read], padding)

    @functools.cached_property
    def probabilities(self) -> Float[np.ndarray, " C"]:
        return self._run(np.ones((1, self.count), bool), None)[0]

    @functools.cached_property
    def target(self) -> int:
        """The class that is explained. Of several labels, it is the likeliest."""
        return 1 if self.head.output is Output.REGRESSION else int(self.probabilities.argmax())

    def __call__(self, masks: Bool[np.ndarray, "M W"]) -> Float[np.ndarray, "M C"]:
        self.calls += len(masks)
        found = self._run(masks, self.concept)
        if self.concept:
            return found[:, [self.concept.id]] * (-1 if self.code < 0 else 1)
        plain_score = self.head.output in (Output.MULTI_LABEL, Output.REGRESSION)
        return found[:, [self.target]] if plain_score else found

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
                (set(before.text) <= _SENTENCE_ENDS and word.text[0].isalnum())
                and (before.text != "." or word.start > before.end)
            )  # Not inside "a.com".
            or {"\n", PAIR_SEPARATOR} & set(self.text[before.end : word.start])
        ]

    def per_word(self, scores: Float[Array | np.ndarray, " P"]) -> Float[np.ndarray, " W"]:
        """Sums each word's tokens. Words that share a token share its score."""
        return self.owners @ (np.asarray(scores, float) / np.maximum(self.owners.sum(axis=0), 1))

    @functools.cached_property
    def _embedded(self) -> Float[Array, "P D"]:
        return _embed(self.body, self.tokens)

    def _run(self, masks: Bool[np.ndarray, "M W"], concept: Concept | None) -> np.ndarray:
        read = functools.partial(strongest_codes, concept.model) if concept else self._classify
        if not self.classifier.can(Ability.TOKENS):
            hidden = ([self.words[i] for i in np.flatnonzero(~mask)] for mask in masks)
            return read_vectors(
                self.classifier, [replace_words(self.text, w) for w in hidden], read
            )
        real = np.asarray(self.tokens.mask)
        visible = real & ((~masks).astype(np.float32) @ self.owners.astype(np.float32) == 0)
        layer = concept.layer if concept else LAST_LAYER
        drops = layer == LAST_LAYER and self.body and self.body.embeds_positions
        lengths = visible.sum(axis=1) if drops else np.full(len(masks), self._length)

        def compute(rows: Int[np.ndarray, " B"], length: int) -> Array:
            shown = visible[rows]
            if drops:
                places = np.argsort(~shown, axis=1, kind="stable")[:, :length].astype(np.int32)
                mask = np.arange(length) < lengths[rows, None]
                return read(_pool_visible(self.body, self._embedded, places, mask))
            mask = real if self.body and self.body.reads_pads else shown
            ids = np.where(shown, self.tokens.ids, self.pad_id)
            parts = np.broadcast_arrays(ids, mask, self.tokens.segments)
            tokens = Tokens(*(x[:, :length] for x in parts))
            return read(Activations(*self.classifier.phi(layer)(tokens)))

        return in_batches(compute, lengths, self.classifier.width)

    def _classify(self, batch: Activations) -> Float[Array, "B C"]:
        return classify(self.head, batch)[0]


@quick_jit
def _embed(body: Body, tokens: Tokens) -> Float[Array, "P D"]:
    return body.embed(tokens)[0][0]


@quick_jit
def _pool_visible(
    body: Body, embedded: Float[Array, "P D"], places: Int[Array, "B L"], mask: Mask
) -> Activations:
    return one_position(body.pool(embedded[places], mask))
