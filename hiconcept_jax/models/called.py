"""A user's own object as a `Classifier`. It is called on whole texts, and has the last word."""

import abc
import copy
import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output, output_kind
from hiconcept_jax.data.class_matching import renamed
from hiconcept_jax.models.classifier import UNSCORED, Answers, Classifier
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.excerpts import clip
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

REGRESSION_CLASSES = ("lower", "higher")
# What a call gives: its scores, and its decisions where it has a rule of its own.
Said = tuple[Float[np.ndarray, "n L"], Int[np.ndarray, "n G"] | None]

_TEXTS_AT_ONCE, _TRIED_TEXTS = 256, 16
_PARITY = 5e-4  # The share by which a probability may differ between two float32 programs.

logger = logging.getLogger(__name__)


class CalledClassifier(Classifier):
    """It never gets a text that we made up, so its classes may be unknown until its first call."""

    class_names: tuple[str, ...] = ()
    reads_blank = True  # Whether an edit that leaves nothing may be put to it.

    def __init__(self, names: Any, output: str | None, settings: ModelSettings) -> None:
        self.given_names, self._settings = names, settings
        self._kind = output or settings.output or None
        # Networks that may run in its place, the quickest first.
        self.stand_ins: Sequence[Classifier] = ()
        self._sound_text = ""  # One that it has scored.

    @abc.abstractmethod
    def _call(self, texts: list[str]) -> Said:
        """Returns probabilities or a regression's values. Of two classes, the second's will do."""

    def settle(self, columns: int, own_names: Sequence[object] | None = None) -> None:
        """Fixes the kind of output and the classes, from how many scores a text gets."""
        self.output = output_kind(self._kind, columns)
        if own_names is None:
            count = 2 if self.output.has_one_logit else columns
            usual = REGRESSION_CLASSES if self.output is Output.REGRESSION else range(count)
            # Without names of its own, the given ones have nothing to be matched to.
            own_names = usual if self.given_names is None else [f"#{n}" for n in range(count)]
        self.class_names = renamed(list(map(str, own_names)), self.given_names)
        self.use_threshold(self._settings.threshold)

    def tried_on(self, texts: Sequence[str]) -> Classifier:
        if self.class_names and not self.stand_ins:
            return self
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        places = np.linspace(0, len(texts) - 1, _TRIED_TEXTS).astype(int)
        tried = [texts[row] for row in np.unique(by_length[places]).tolist()]
        own = functools.cache(lambda: self.predict(tried))
        for stand_in in self.stand_ins:
            # It runs first, since it names the cause where the library would only crash.
            found, expected = stand_in.predict(tried), own()
            stand_in.class_names, stand_in.threshold = self.class_names, self.threshold
            if stand_in.output is self.output and _agree(stand_in, found, expected):
                return stand_in
        own()
        if self.stand_ins:
            logger.info("The bare network gives other answers, so your object itself is called.")
        return self

    def predict(self, texts: Sequence[str]) -> Answers:
        answers = Answers.joined([self._ask(some) for some in self._batches(texts)])
        first = texts[int(answers.scored.argmin())]
        require(
            answers.scored.all(),
            f"The model gives NaN or infinity for your text {clip(first)!r}. Leave out the rows "
            "that it can't score.",
        )
        self._sound_text = first
        return answers

    def predict_edits(self, texts: Sequence[str], blank_too: bool = False) -> Answers:
        answers, reads_blank = self.unscored(len(texts)), self.reads_blank or blank_too
        rows = [row for row, text in enumerate(texts) if reads_blank or not _is_blank(text)]
        if rows:
            parts = map(self._ask_around_failures, self._batches([texts[row] for row in rows]))
            answers.probabilities[rows], answers.decisions[rows] = Answers.joined(list(parts))
        return answers

    def _batches(self, texts: Sequence[str]) -> list[list[str]]:
        size = self._settings.batch_tokens or _TEXTS_AT_ONCE
        return [list(texts[start : start + size]) for start in range(0, len(texts), size)]

    def _ask_around_failures(self, texts: list[str]) -> Answers:
        """Halves a batch that raises, until the texts that cause it are found."""
        try:
            return self._ask(texts)
        except Exception:  # The user's code may raise any kind.
            if len(texts) == 1:
                self._ask([self._sound_text])  # If this fails too, the text is not to blame.
                return self.unscored(1)
            halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
            answers = Answers.joined(list(map(self._ask_around_failures, halves)))
            if answers.scored.all():
                raise
            return answers

    def _ask(self, texts: list[str]) -> Answers:
        scores, decisions = self._call(texts)
        if not self.class_names:
            self.settle(scores.shape[1])
        finite = np.asarray(np.isfinite(scores).all(axis=1, keepdims=True))
        if not finite.any():
            return self.unscored(len(texts))
        if self.output.has_one_logit:
            scores = np.hstack([(self.output is Output.ONE_LOGIT) - scores, scores])
        self._require_probabilities(scores[finite[:, 0]])
        if decisions is None or self._settings.threshold > 0:
            decisions = self.decide(scores)
        return Answers(np.where(finite, scores, np.nan), np.where(finite, decisions, UNSCORED))

    def _require_probabilities(self, scores: Float[np.ndarray, "n C"]) -> None:
        require(
            scores.shape[1] == len(self.class_names),
            f"The model gave {scores.shape[1]} scores for {len(self.class_names)} classes.",
        )
        one_choice = self.output.has_level or np.allclose(scores.sum(axis=1), 1, atol=2e-2)
        require(
            self.output is Output.REGRESSION or (one_choice and np.abs(scores - 0.5).max() < 0.501),
            f"The model gave {scores[0].round(3).tolist()[:8]}, which are not the probabilities of "
            "one choice. Apply a softmax, or pass output='multi_label' or output='regression'.",
        )


class AskedClassifier(CalledClassifier):
    """A language model that is given its labels, and asked which of them fits."""

    question: ModelSettings

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(None, None, settings)
        self.question = settings
        self.settle(len(settings.labels), settings.class_names or settings.labels)

    def asking(self, question: ModelSettings) -> Classifier:
        other = copy.copy(self)
        AskedClassifier.__init__(other, question)
        return other

    def predict_edits(self, texts: Sequence[str], blank_too: bool = False) -> Answers:
        """No text of ours makes it raise, so an error ends the job."""
        return Answers.joined([self.unscored(0), *map(self._ask, self._batches(texts))])

    def biased(self, scores: Float[np.ndarray, "n C"]) -> Float[np.ndarray, "n C"]:
        """Adds `model.label_bias` to the logits of those probabilities."""
        weighed = scores * np.exp(self.question.label_offsets or 0)
        if self.output is Output.MULTI_LABEL:
            return weighed / (weighed + 1 - scores)
        return weighed / weighed.sum(axis=1, keepdims=True)


def _agree(stand_in: Classifier, found: Answers, own: Answers) -> bool:
    """Compares by ratio, since a confident model's probabilities are all near 0 or 1."""
    scale = np.abs(own.probabilities).max() if stand_in.output is Output.REGRESSION else 0
    noise = stand_in.rounding * max(scale, 1) + _PARITY * scale + 1e-7
    if found.probabilities.shape != own.probabilities.shape:
        return False
    # Where the object only takes the likeliest, rounding may decide a near tie.
    same_rule = (stand_in.decide(own.probabilities) == own.decisions).all()
    return bool(same_rule and np.allclose(found.probabilities, own.probabilities, _PARITY, noise))


def _is_blank(text: str) -> bool:
    return not all(side.strip() for side in text.split(PAIR_SEPARATOR))
