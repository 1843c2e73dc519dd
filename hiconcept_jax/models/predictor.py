"""The real classifier as a function of texts, which remembers its answers."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.evidence.mistakes import chosen_classes
from hiconcept_jax.text.words import count_words

_TEXTS_AT_ONCE = 1024


class OverBudget(Exception):
    """The texts that were asked for cost more than is left. None of them was run."""


class Predictor:
    """Classifies texts, each distinct one once, within a budget of tokens."""

    def __init__(
        self,
        classify: Callable[[Sequence[str]], Float[np.ndarray, "N C"]],
        output: Output,
        classes: int,
        cost: Callable[[Sequence[str]], Int[np.ndarray, " N"]] = count_words,
        budget: float = math.inf,
    ) -> None:
        self._classify, self.output, self._classes = classify, output, classes
        self.cost, self.budget, self.spent = cost, budget, 0
        self.watch: Callable[[int], object] = lambda tokens: None  # Hears of what is spent.
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "N C"]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            costs = self.cost(new)
            self._afford(int(costs.sum()))
            for start in range(0, len(new), _TEXTS_AT_ONCE):
                some = slice(start, start + _TEXTS_AT_ONCE)
                self.remember(new[some], self._classify(new[some]))
                self.spend(int(costs[some].sum()))
        return np.array([self._known[text] for text in texts]).reshape(-1, self._classes)

    def is_new(self, texts: Sequence[str]) -> Bool[np.ndarray, " N"]:
        return np.array([text not in self._known for text in texts], bool)

    def spend(self, tokens: int) -> None:
        self._afford(tokens)
        self.spent += tokens
        self.watch(tokens)

    def _afford(self, tokens: int) -> None:
        if self.spent + tokens > self.budget:
            raise OverBudget

    def remember(self, texts: Sequence[str], probabilities: Float[np.ndarray, "N C"]) -> None:
        self._known.update(zip(texts, probabilities, strict=True))

    def chosen(self, probabilities: Float[np.ndarray, "N C"]) -> Bool[np.ndarray, "N C"]:
        return chosen_classes(self.output, self.output.decide(probabilities), self._classes)

    def log_odds(self, probabilities: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N C"]:
        return self.output.log_odds(probabilities)

    def flips(
        self, before: Float[np.ndarray, "N C"], after: Float[np.ndarray, "N C"]
    ) -> Bool[np.ndarray, " N"]:
        return (self.chosen(before) != self.chosen(after)).any(axis=1)

    def support(
        self, original: Float[np.ndarray, "N C"], other: Float[np.ndarray, "N C"]
    ) -> Float[np.ndarray, "N 2"]:
        """The log-odds and the probability, in `other`, of what was decided in `original`.

        With several labels, each is a mean over them.
        """
        if self.output is Output.REGRESSION:
            return np.take_along_axis(other, self.output.decide(original), axis=-1).repeat(2, -1)
        options = np.asarray(self.output.options(other), np.float64)  # type: ignore[arg-type]
        decided = self.output.decide(original)[..., None] == np.arange(options.shape[-1])
        own, rest = (np.sum(options, -1, where=side) + 1e-9 for side in (decided, ~decided))
        return np.stack([np.log(own / rest), own], axis=-1).mean(axis=-2)


def movement(
    before: Float[np.ndarray, "N C"], after: Float[np.ndarray, "N C"]
) -> Float[np.ndarray, " N"]:
    """The largest change in any class's probability."""
    return np.abs(after - before).max(axis=-1)
