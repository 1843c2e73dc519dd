"""A scikit-learn estimator that takes texts. Its `predict` decides, whatever is likeliest."""

from typing import Any

import numpy as np
from jaxtyping import Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import CalledClassifier, Said
from hiconcept_jax.models.settings import ModelSettings


class ScikitClassifier(CalledClassifier):
    def __init__(
        self, estimator: Any, names: Any, output: str | None, settings: ModelSettings
    ) -> None:
        super().__init__(names, output, settings)
        self._estimator = estimator
        self._classes: Any = getattr(estimator, "classes_", None)
        self.threshold = own_threshold(estimator)

    def _call(self, texts: list[str]) -> Said:
        return self._read(self._estimator.predict_proba(texts), self._estimator.predict(texts))

    def _read(self, found: Any, predicted: Any) -> Said:
        """Takes what `predict_proba` and `predict` gave."""
        predicted = np.asarray(predicted.toarray() if hasattr(predicted, "toarray") else predicted)
        each_own = isinstance(self._classes, list) and predicted.ndim == 2  # One set an output.
        if isinstance(found, list) and each_own:
            found = np.stack(list(map(_chance_of_yes, found, self._classes)), axis=1)
        scores = np.asarray(found.toarray() if hasattr(found, "toarray") else found, float)
        if not self.class_names:
            self._kind = Output.MULTI_LABEL if predicted.ndim == 2 else self._kind
            self.settle(scores.shape[1], self._classes if predicted.ndim == 1 else None)
        if predicted.ndim == 2:
            yes = [_yes_of(classes) for classes in self._classes] if each_own else 1
            return scores, (predicted == np.array(yes)).astype(np.int32)
        if self.output.has_level:
            return scores, None
        places = {name: place for place, name in enumerate(np.asarray(self._classes).tolist())}
        require(
            set(predicted.tolist()) <= places.keys(),
            "The estimator's predict gives answers that are not among its classes_. Pass a "
            "function from texts to probabilities.",
        )
        return scores, np.array([[places[name]] for name in predicted.tolist()], np.int32)


def _yes_of(classes: Any) -> Any:
    return classes[1] if len(classes) == 2 else 1


def _chance_of_yes(found: Float[np.ndarray, "n O"], classes: Any) -> Float[np.ndarray, " n"]:
    require(
        len(classes) <= 2,
        f"One output of the estimator has {len(classes)} classes, and each of several must be yes "
        "or no. Pass a function that returns the probabilities of one output.",
    )
    return found @ (np.asarray(classes) == _yes_of(classes))


def own_threshold(estimator: Any) -> float | None:
    """Returns where a thresholded estimator's second class begins. Margins count from there."""
    if hasattr(estimator, "steps"):
        return own_threshold(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return own_threshold(estimator.best_estimator_)
    threshold = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", None))
    method = getattr(estimator, "response_method", None)
    if not (isinstance(threshold, float) and 0 < threshold < 1) or method == "decision_function":
        return None
    positive = getattr(estimator, "pos_label", None)
    is_first = positive is not None and positive == estimator.classes_[0]
    return 1 - threshold if is_first else threshold
