"""Models that are called on whole texts: a plain function, a scikit-learn pipeline, or SetFit."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import UserError, as_scores, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.heads import Head, LinearHead, output_kind
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import PROBE_TEXTS, Classifier, Phi, checked_names
from hiconcept_jax.networks.loading.config import REGRESSION_CLASSES

Predict = Callable[[list[str]], Any]
_TEXTS_AT_ONCE = 256
_TINY = 1e-30  # Stands in for a probability of exactly zero.


@dataclasses.dataclass(frozen=True)
class WholeTexts:
    """The `Inputs` of such a model. A text is one position, and a batch holds its vector."""

    texts: Sequence[str]
    encode: Callable[[list[str]], Float[np.ndarray, "n D"]]

    @property
    def lengths(self) -> Int[np.ndarray, " N"]:
        return np.ones(len(self.texts), np.int32)

    @property
    def truncated(self) -> Bool[np.ndarray, " N"]:
        return np.zeros(len(self.texts), bool)

    def offsets(self, row: int) -> Int[np.ndarray, "1 2"]:
        return np.array([[0, len(self.texts[row])]], np.int32)

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> Float[np.ndarray, "B D"]:
        distinct, places = np.unique(rows, return_inverse=True)  # Batches are filled with repeats.
        parts = np.array_split(distinct, -(-len(distinct) // _TEXTS_AT_ONCE))
        vectors = [self.encode([self.texts[row] for row in part.tolist()]) for part in parts]
        return np.concatenate(vectors).astype(np.float32)[places]


class FunctionClassifier(Classifier):
    """A function from a list of texts to probabilities. Its one vector is their logits."""

    depth = 0
    abilities = frozenset({Ability.TEXT, Ability.WORDS})

    def __init__(
        self, predict: Predict, class_names: Sequence[object] | None, output: str | None
    ) -> None:
        self._predict, self._regression = predict, output == Output.REGRESSION
        columns = self._call(list(PROBE_TEXTS)).shape[1]
        self.output, self.width = output_kind(output, columns), columns
        count = 2 if self.output.has_one_logit else columns
        usual = REGRESSION_CLASSES if self.output is Output.REGRESSION else range(count)
        self.class_names = checked_names(usual if class_names is None else class_names, count)
        self._head = LinearHead(np.eye(columns), None, self.output)
        self._encode: Callable[[list[str]], np.ndarray] = self._logits
        self._logits(list(PROBE_TEXTS))  # Refuses what are no probabilities, before any work.

    @property
    def fingerprint(self) -> str:
        raise UserError("A function has no content to name a saved run by.")

    def prepare(self, texts: Sequence[str]) -> WholeTexts:
        return WholeTexts(texts, self._encode)

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)
        return lambda vectors: one_position(jnp.asarray(vectors))

    def psi(self, layer: int) -> Head:
        return self._head

    def logits(self, batch: Float[np.ndarray, "B D"]) -> Float[Array, "B L"]:
        return self._head(*one_position(jnp.asarray(batch)))

    def _call(self, texts: list[str]) -> Float[np.ndarray, "n C"]:
        result = self._predict(texts)
        found = as_scores(result, len(texts), "The model's function", "text")
        require(
            self._regression or found.shape[1] > 1 or not _holds_whole_numbers(result),
            "The model's function gives class numbers. Pass one that gives probabilities, such as "
            "predict_proba.",
        )
        return found

    def _logits(self, texts: list[str]) -> Float[np.ndarray, "n L"]:
        found = self._call(texts)
        if self.output is Output.REGRESSION:
            return found
        sums_to_one = self.output is not Output.SOFTMAX or np.allclose(
            found.sum(axis=1), 1, atol=2e-2
        )
        require(
            sums_to_one and found.min() >= 0 and found.max() <= 1 + 1e-6,
            f"The model's function gave {found[0].round(3).tolist()[:8]}, which are not the "
            "probabilities of "
            "one choice. Apply a softmax, or pass output='multi_label' or output='regression'.",
        )
        logs = np.log(np.maximum(found, _TINY))
        return (
            logs if self.output is Output.SOFTMAX else logs - np.log(np.maximum(1 - found, _TINY))
        )


class SetFitClassifier(FunctionClassifier):
    """A SetFit model. Where its head is linear, concepts are found in its sentence embeddings."""

    def __init__(self, model: Any, class_names: Sequence[object] | None) -> None:
        self._model, output = model, "multi_label" if model.multi_target_strategy else None
        predict, names = self._unchanged(model.predict_proba), model.labels or None
        if not output and (classes := getattr(model.model_head, "classes_", None)) is not None:
            # The columns follow the head's classes, which are names or indexes into the labels.
            names = [names[int(c)] if names and not isinstance(c, str) else c for c in classes]

        def probabilities(texts: list[str]) -> Any:
            found = predict(texts)
            return found[..., 1] if found.ndim == 3 else found  # Both outcomes of each label.

        super().__init__(probabilities, names if class_names is None else class_names, output)
        encode, texts = self._unchanged(model.encode), list(PROBE_TEXTS)
        if (head := self._linear_head(model.model_head)) is None:
            return
        vectors = as_scores(encode(texts), len(texts), "The SetFit body", "text")
        through_head = head.output.probabilities(head(*one_position(jnp.asarray(vectors))))
        if np.allclose(through_head, self._call(texts), atol=1e-3):
            self._head, self.width = head, vectors.shape[1]
            self._encode = lambda texts: as_scores(
                encode(texts), len(texts), "The SetFit body", "text"
            )
            self.abilities |= {Ability.SPLIT}

    @functools.cached_property
    def fingerprint(self) -> str:
        arrays = [t.float().cpu().numpy() for t in self._model.model_body.state_dict().values()]
        arrays += [np.asarray(self._head.weight), np.asarray(self._head.bias)]
        digests = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
        return hashing.fingerprint(
            [], None, digests, self._encode(list(PROBE_TEXTS)).round(3).tolist()
        )

    def _linear_head(self, head: Any) -> LinearHead | None:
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
        if len(weight) == 1 and self.output is Output.SOFTMAX:  # A binary logistic regression.
            weight, bias = np.pad(weight, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
        return LinearHead(weight.T, bias, self.output) if len(weight) == self.width else None

    def _unchanged(self, method: Callable[..., Any]) -> Predict:
        """Wraps a method of the model, which would leave it in evaluation mode."""

        def call(texts: list[str]) -> Any:
            modules = [
                p for p in (self._model.model_body, self._model.model_head) if hasattr(p, "modules")
            ]
            modes = [(part, part.training) for module in modules for part in module.modules()]
            try:
                return method(texts, show_progress_bar=False)
            finally:
                for part, mode in modes:
                    part.training = mode

        return call


def _holds_whole_numbers(result: Any) -> bool:
    return not hasattr(result, "detach") and np.asarray(result).dtype.kind in "iub"
