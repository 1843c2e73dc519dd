"""A model as a caller in Python gives it, and the `Classifier` that calls it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hiconcept_jax.base.errors import require
from hiconcept_jax.models.called import CalledClassifier
from hiconcept_jax.models.cross_encoder import CrossEncoderClassifier
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.models.pipeline import PipelineClassifier, is_pipeline
from hiconcept_jax.models.pretrained import PretrainedClassifier
from hiconcept_jax.models.scikit import ScikitClassifier
from hiconcept_jax.models.setfit import SetFitClassifier
from hiconcept_jax.models.settings import ModelSettings


@dataclasses.dataclass(frozen=True)
class GivenModel:
    """The model, with what it may lack."""

    model: Any
    tokenizer: Any = None
    class_names: Sequence[object] | None = None
    output: str | None = None
    with_key: bool = True  # Whether a server at this URL gets the user's key.

    @property
    def network(self) -> Any:
        """The transformers or PEFT model that it is or that it wraps, if there is one."""
        wraps = is_pipeline(self.model) or self._is_cross_encoder
        inner = self.model.model if wraps else self.model
        has_config = hasattr(getattr(inner, "config", None), "to_json_string")
        return inner if has_config and hasattr(inner, "state_dict") else None

    @property
    def title(self) -> str:
        if (network := self.network) is not None:
            return network.config.name_or_path or type(network).__name__
        return getattr(self.model, "__name__", type(self.model).__name__)

    def called(self, settings: ModelSettings) -> CalledClassifier:
        """Returns the classifier that calls the object itself."""
        model, names = self.model, self.class_names
        if self.network is not None:
            require(self.output is None, "output= is for a function. This model tells its own.")
            if self._is_cross_encoder:
                return CrossEncoderClassifier(model, names, settings)
            if model is self.network or is_pipeline(model, "TextGenerationPipeline"):
                tokenizer = self.tokenizer or getattr(model, "tokenizer", None)
                return PretrainedClassifier(self.network, tokenizer, names, settings)
            return PipelineClassifier(model, names, settings)
        if hasattr(model, "model_body") and hasattr(model, "model_head"):
            return SetFitClassifier(model, names, settings)
        predict = getattr(model, "predict_proba", model)
        require(
            callable(predict) or not hasattr(model, "decision_function"),
            f"This {type(model).__name__} has no predict_proba. Pass its decision_function with "
            "output='regression' if it has two classes, or calibrate it with "
            "CalibratedClassifierCV.",
        )
        require(
            callable(predict) and not isinstance(model, type) and not hasattr(model, "state_dict"),
            f"A {type(model).__name__} is no model that can be explained. Pass a Hub id, a folder, "
            "a transformers model with tokenizer=, a pipeline, a SetFit model, or a function from "
            "a list of texts to their probabilities.",
        )
        estimator = getattr(predict, "__self__", None)
        is_scikit = hasattr(estimator, "classes_") and hasattr(estimator, "predict")
        if is_scikit and predict.__name__ == "predict_proba":
            return ScikitClassifier(estimator, names, self.output, settings)
        return FunctionClassifier(predict, names, self.output, settings)

    @property
    def _is_cross_encoder(self) -> bool:
        return any(base.__name__ == "CrossEncoder" for base in type(self.model).__mro__)
