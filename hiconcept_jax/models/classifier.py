"""What every model offers: texts go in, and probabilities and decisions come out."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.words import count_words

UNSCORED = -1  # The decision on a text that the model could not score. Its probabilities are NaN.
_TINY = 1e-30  # Stands in for a probability of exactly zero.


class Answers(NamedTuple):
    """What a model says of some texts. Its own rule decides, which need not take the likeliest."""

    probabilities: Float[np.ndarray, "N C"]
    decisions: Int[np.ndarray, "N G"]

    @property
    def scored(self) -> Bool[np.ndarray, " N"]:
        return self.decisions[:, 0] != UNSCORED

    def take(self, rows: Int[np.ndarray, " n"] | Sequence[int] | slice) -> "Answers":
        return Answers(self.probabilities[rows], self.decisions[rows])

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def centred(self, middle: float) -> "Answers":
        """Subtracts a typical value from a regression, so that its decision is above or below."""
        if not middle:
            return self
        values = self.probabilities - np.array([-middle, middle], np.float32)
        decisions = Output.REGRESSION.decide(values, None)
        return Answers(values, np.where(self.scored[:, None], decisions, UNSCORED))


class Classifier(abc.ABC):
    """A model, as its owner runs it. A `Network` also shows its insides."""

    class_names: tuple[str, ...]  # One for each probability, so two for a one-logit head.
    output: Output
    threshold: float | None = None  # The probability from which it says yes, if it has one.
    abilities = frozenset({Ability.TEXT, Ability.WORDS})
    opaque = True  # Whether only its answers tell it from another model, as with a function.
    rounding = 0.0  # How far its probabilities may differ between batches.
    commit = ""  # Of a model from the Hub.
    # Of a model that is given its labels: the settings that say what it is asked.
    question: ModelSettings | None = None
    by_hypothesis = False  # Whether that is a hypothesis, and no instruction.
    depth = width = 0  # Its blocks and the size of a token state, where they are known.

    @abc.abstractmethod
    def predict(self, texts: Sequence[str]) -> Answers:
        """Answers the user's own texts. It refuses one that it can't score."""

    def predict_edits(self, texts: Sequence[str], blank_too: bool = False) -> Answers:
        """Answers texts that we have edited, of which some may come back unscored.

        A plain function is spared blank texts, unless `blank_too` says that they are needed.
        """
        return self.predict(texts)

    def edit_logits(self, texts: Sequence[str]) -> tuple[Float[np.ndarray, "N C"], Answers]:
        """Returns the logits of edited texts, beside the answers."""
        answers = self.predict_edits(texts)
        return self.logits_of(answers.probabilities), answers

    def logits_of(self, probabilities: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N C"]:
        """Returns a logit for each class. Those of a regression differ by its value."""
        if self.output is Output.REGRESSION:
            return probabilities / 2
        logs = np.log(np.maximum(probabilities, _TINY))
        if self.output is Output.MULTI_LABEL:
            return logs - np.log(np.maximum(1 - probabilities, _TINY))
        return logs

    @property
    def hurdles(self) -> Float[np.ndarray, " C"]:
        """What the threshold takes from each logit, so that a margin is zero at the border."""
        raised = (self.output is Output.MULTI_LABEL) | (np.arange(len(self.class_names)) == 1)
        threshold = self.threshold or 0.5
        return (raised * np.log(threshold / (1 - threshold))).astype(np.float32)

    def asking(self, question: ModelSettings) -> "Classifier":
        """Returns the same model with another question. Only one that has a `question` can."""
        raise NotImplementedError

    def tried_on(self, texts: Sequence[str]) -> "Classifier":
        """Returns the quickest way to run the model that gives its own answers on those texts."""
        return self

    def as_read(self, texts: Sequence[str]) -> tuple[list[str], Bool[np.ndarray, " N"]]:
        """Returns the texts without what truncation cuts off, and which of them it cuts."""
        return list(texts), np.zeros(len(texts), bool)

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        """Returns the tokens that it reads for each text or, without tokens, the words."""
        return count_words(texts)

    def count_tokens(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        """Returns the tokens that each text's own words become or, without tokens, the words."""
        return count_words(texts)

    def word_vectors(self, words: Sequence[str]) -> Float[np.ndarray, "W D"]:
        """Returns what the model makes of each word alone. D is 0 where that can't be seen."""
        return np.empty((len(words), 0))

    def decide(self, probabilities: Float[np.ndarray, "*rows C"]) -> Int[np.ndarray, "*rows G"]:
        return self.output.decide(probabilities, self.threshold)

    def chosen(self, decisions: Int[np.ndarray, "N G"]) -> Bool[np.ndarray, "N C"]:
        return self.output.chosen(decisions, len(self.class_names))

    def unscored(self, count: int) -> Answers:
        probabilities = np.full((count, len(self.class_names)), np.nan)
        return Answers(probabilities, np.full_like(self.decide(probabilities), UNSCORED))

    def name(self, decisions: Int[np.ndarray, " G"]) -> str:
        """Names one row's class, or its labels."""
        return self.output.name_decisions(decisions, self.class_names)

    def outcome(
        self, probabilities: Float[np.ndarray, " C"], decisions: Int[np.ndarray, " G"]
    ) -> tuple[str, dict[str, float]]:
        """Returns one text's prediction and its probabilities, or a regression's value twice."""
        if self.output is Output.REGRESSION:
            return f"{probabilities[1]:.6g}", {"value": float(probabilities[1])}
        by_name = dict(zip(self.class_names, probabilities.tolist(), strict=True))
        return self.name(decisions), by_name

    def use_threshold(self, setting: float) -> None:
        """Lets `model.threshold` decide, if it is set."""
        if setting > 0:
            options = self.output.gold_option_count(len(self.class_names))
            kind = "is a regression" if self.output is Output.REGRESSION else f"has {options}"
            require(
                options == 2 and self.output is not Output.REGRESSION,
                f"model.threshold is for two classes or several labels, and this model {kind}. "
                "Leave it out.",
            )
            self.threshold = setting

    def can(self, ability: Ability) -> bool:
        return ability in self.abilities

    def require(self, ability: Ability, purpose: str) -> None:
        require(self.can(ability), f"{purpose} needs {ability}, and this is not one.")
