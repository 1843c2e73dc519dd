"""A plain function from a list of texts to their probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hiconcept_jax.base.errors import as_scores, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import CalledClassifier, Said
from hiconcept_jax.models.settings import ModelSettings


class FunctionClassifier(CalledClassifier):
    reads_blank = False

    def __init__(
        self,
        function: Callable[[list[str]], Any],
        names: Any = None,
        output: str | None = None,
        settings: ModelSettings = ModelSettings(),  # noqa: B008
    ) -> None:
        super().__init__(names, output, settings)
        self._function = function

    def _call(self, texts: list[str]) -> Said:
        result = self._function(texts)
        scores = as_scores(result, len(texts), "The model's function", "text", finite=False)
        if not self.class_names:
            require(
                self._kind == Output.REGRESSION or scores.shape[1] > 1 or not _is_whole(result),
                "The model's function gives class numbers. Pass one that gives probabilities, "
                "such as predict_proba.",
            )
            # A DataFrame names its classes.
            columns = list(getattr(result, "columns", ()))
            named = len(columns) > 1 and all(isinstance(name, str) for name in columns)
            self.settle(scores.shape[1], columns if named else None)
        return scores, None


def _is_whole(result: Any) -> bool:
    return not hasattr(result, "detach") and np.asarray(result).dtype.kind in "iub"
