"""A classifier on one text, as a scoring function of which whole words are visible."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import Activations, one_position
from hiconcept_jax.core.batching import padded_length
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.scoring import classify, strongest_codes
from hiconcept_jax.explain.queries import in_batches, read_vectors
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.network import Network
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
        # It is a `Network` wherever it has tokens or a concept, and only then used as one.
        self.classifier = cast(Network, classifier)
        self.text, self.concept, self.calls, self.truncated = text, concept, 0, False
        self.skipped = frozenset[str]()  # Edited texts that the model could not score.
        self.all_words = split_words(text)
        self.read = slice(0, len(self.all_words))
        if classifier.can(Ability.TOKENS):
            self._tokenize()
        self.words = self.all_words[self.read]
        self.count = len(self.words)

    def _tokenize(self) -> None:
        inputs: Any = self.classifier.prepare([self.text])
        self.truncated, self._length = bool(inputs.truncated[0]), int(inputs.lengths[0])
        self.body, self.head = self.classifier.body, self.classifier.psi(LAST_LAYER)
        owners = overlaps(self.all_words, inputs.offsets(0))
        read = np.flatnonzero(owners.any(axis=1)).tolist() or [0, -1]
        self.read = slice(read[0], read[-1] + 1)
        length, self.pad_id = padded_length(max(self._length, 32)), inputs.pad_id
        self.tokens = inputs.batch(np.arange(1), length)
        padding = (0, 0), (0, length - self._length)
        self.owners: Bool[np.ndarray, "W P"] = np.pad(owners[self.read], padding)

    @functools.cached_property
    def answer(self) -> Answers:
        """What the model says of the whole text, as one row."""
        if not self.classifier.can(Ability.TOKENS):
            return self.classifier.predict([self.text])
        found = self._run(np.ones((1, self.count), bool), None)
        return Answers(found, self.classifier.decide(found))

    @property
    def probabilities(self) -> Float[np.ndarray, " C"]:
        return self.answer.probabilities[0]

    @functools.cached_property
    def target(self) -> int:
        """The class that is explained: the predicted one or, of several labels, the likeliest."""
        if self.classifier.output is Output.REGRESSION:
            return 1
        return int((self.probabilities + self.classifier.chosen(self.answer.decisions)[0]).argmax())

    def __call__(self, masks: Bool[np.ndarray, "M W"]) -> Float[np.ndarray, "M C"]:
        self.calls += len(masks)
        target = self.target
        found = self._run(masks, self.concept)
        if self.concept:
            return found[:, [self.concept.id]] * (-1 if self.code < 0 else 1)
        # Of several columns the methods explain the largest, which a threshold may overrule.
        plain_score = self.classifier.output.has_level or target != self.probabilities.argmax()
        return found[:, [target]] if plain_score else found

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
            if concept:
                return read_vectors(self.classifier, list(map(self._showing, masks)), read)
            return self._by_deleting(masks)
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

    def _showing(self, mask: Bool[np.ndarray, " W"]) -> str:
        return replace_words(self.text, [self.words[i] for i in np.flatnonzero(~mask)])

    def _by_deleting(self, masks: Bool[np.ndarray, "M W"]) -> Float[np.ndarray, "M C"]:
        """A text that can't be scored takes the mean of those that show one word more."""
        texts = list(map(self._showing, masks))
        found, scored = (answers := self._predict(texts)).probabilities, answers.scored
        for row in np.flatnonzero(~scored):
            self.skipped |= {texts[row]}
            wider = masks[row] | np.eye(self.count, dtype=bool)[~masks[row]]
            near = self._predict(list(map(self._showing, wider)))
            usable = near.probabilities[near.scored]
            found[row] = (usable if len(usable) else self._by_deleting(wider[:1])).mean(axis=0)
        return found

    def _predict(self, texts: list[str]) -> Answers:
        # Most methods measure words against the text without any.
        return self.classifier.predict_edits(texts, blank_too=True)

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
