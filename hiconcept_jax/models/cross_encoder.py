"""A `CrossEncoder` of sentence-transformers, which scores pairs of texts."""

from typing import Any

from hiconcept_jax.base.errors import as_scores, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import Said
from hiconcept_jax.models.pretrained import PretrainedClassifier, evaluating, is_overridden
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.pairs import split_pair


class CrossEncoderClassifier(PretrainedClassifier):
    """One output is a probability after a sigmoid, and else a value. Several are classes."""

    def __init__(self, encoder: Any, names: Any, settings: ModelSettings) -> None:
        super().__init__(encoder.model, encoder.tokenizer, names, settings)
        self._encoder, self._activation = encoder, type(encoder.activation_fn).__name__
        if self._activation == "Sigmoid":
            self.problem_type = "multi_label_classification"
        elif encoder.num_labels == 1:
            self.problem_type = "regression"
        self.max_length = settings.max_length or encoder.max_seq_length or 0

    @property
    def has_own_code(self) -> bool:
        return super().has_own_code or is_overridden(self._encoder, "predict", "preprocess")

    def _call(self, texts: list[str]) -> Said:
        pairs = list(map(split_pair, texts))
        require(
            all(second is not None for _, second in pairs),
            "A CrossEncoder reads pairs of texts. Set data.text_column and data.pair_column, or "
            "give each pair as a tuple.",
        )
        cut = {"max_length": self.max_length, "truncation": True}
        options = {"processing_kwargs": {"text": cut}} if self._settings.max_length else {}
        with evaluating(self._encoder):
            found = self._encoder.predict(pairs, show_progress_bar=False, **options)
        scores = as_scores(found, len(texts), "The CrossEncoder", "pair", finite=False)
        is_final = self._activation in ("Sigmoid", "Softmax") or self.output is Output.REGRESSION
        return scores if is_final else self._activated(scores), None
