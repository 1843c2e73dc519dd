"""The real classifier as a function of texts, which remembers its answers."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.core.outputs import Output
from hiconcept_jax.evidence.mistakes import chosen_classes


class Predictor:
    """Classifies texts, each distinct one once."""

    def __init__(
        self,
        classify: Callable[[Sequence[str]], Float[np.ndarray, "N C"]],
        output: Output,
        classes: int,
    ) -> None:
        self._classify, self.output, self._classes = classify, output, classes
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "N C"]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self.remember(new, self._classify(new))
        return np.array([self._known[text] for text in texts]).reshape(-1, self._classes)

    def remember(self, texts: Sequence[str], probabilities: Float[np.ndarray, "N C"]) -> None:
        self._known.update(zip(texts, probabilities, strict=True))

    def chosen(self, probabilities: Float[np.ndarray, "N C"]) -> Bool[np.ndarray, "N C"]:
        return chosen_classes(self.output, self.output.decide(probabilities), self._classes)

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
