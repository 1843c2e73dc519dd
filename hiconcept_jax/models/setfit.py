"""A SetFit model: a sentence encoder with a head from scikit-learn or PyTorch."""

from typing import Any

import numpy as np
from jaxtyping import Float

from hiconcept_jax.base.errors import as_scores
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import Said
from hiconcept_jax.models.pretrained import evaluating
from hiconcept_jax.models.scikit import ScikitClassifier
from hiconcept_jax.models.settings import ModelSettings


class SetFitClassifier(ScikitClassifier):
    def __init__(self, model: Any, names: Any, settings: ModelSettings) -> None:
        output = Output.MULTI_LABEL if model.multi_target_strategy else None
        super().__init__(model.model_head, names, output, settings)
        self.model, own = model, model.labels or None
        if not output and self._classes is not None:
            # The columns follow the head's classes, which are names or indexes into the labels.
            own = [own[int(c)] if own and not isinstance(c, str) else c for c in self._classes]
        self._own_names = own

    def _call(self, texts: list[str]) -> Said:
        found = self._run(self.model.predict_proba, texts)
        found = found[..., 1] if found.ndim == 3 else found  # Both outcomes of each label.
        scores = as_scores(found, len(texts), "The SetFit model", "text", finite=False)
        if not self.class_names:
            self.settle(scores.shape[1], self._own_names)
        # These take the likeliest, and asking them would encode every text again.
        if self._classes is None or type(self._estimator).__name__ == "LogisticRegression":
            return scores, None
        return self._read(scores, self._run(self.model.predict, texts, use_labels=False))

    def encode(self, texts: list[str]) -> Float[np.ndarray, "n D"]:
        return as_scores(self._run(self.model.encode, texts), len(texts), "The SetFit body", "text")

    def linear_head(self) -> tuple[Float[np.ndarray, "D L"], Float[np.ndarray, " L"]] | None:
        """Returns the head's weight and bias, if it is one linear layer."""
        head = self._estimator
        parts = getattr(head, "estimators_", [head])
        if hasattr(head, "linear"):
            weight, bias = (
                x.detach().float().cpu().numpy() / head.temperature
                for x in (head.linear.weight, head.linear.bias)
            )
        elif len({getattr(p, "n_features_in_", 0) for p in parts}) == 1 and all(
            hasattr(part, "coef_") for part in parts
        ):  # In a chain, each part also reads the labels before it.
            weight, bias = (
                np.concatenate([getattr(p, name) for p in parts])
                for name in ("coef_", "intercept_")
            )
        else:
            return None
        if len(weight) == 1 and not self._kind:  # A binary logistic regression.
            weight, bias = np.pad(weight, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
        return weight.T, bias

    def _run(self, method: Any, texts: list[str], **options: Any) -> Any:
        parts = (self.model.model_body, self._estimator)
        with evaluating(*(part for part in parts if hasattr(part, "modules"))):
            return method(texts, show_progress_bar=False, **options)
