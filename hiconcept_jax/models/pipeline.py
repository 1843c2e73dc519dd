"""A text-classification pipeline, with its own cleaning, truncation and final function."""

from typing import Any

import numpy as np

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import Said
from hiconcept_jax.models.pretrained import PretrainedClassifier, evaluating, is_overridden
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.pairs import split_pair

_UNCUT = 10**9  # The network's positions are then the only limit.


def is_pipeline(model: Any, kind: str = "Pipeline") -> bool:
    """Looks at the class, since a pipeline that was built from one has no task."""
    bases = type(model).__mro__
    return any(c.__name__ == kind and c.__module__.startswith("transformers.") for c in bases)


class PipelineClassifier(PretrainedClassifier):
    def __init__(self, pipeline: Any, names: Any, settings: ModelSettings) -> None:
        require(
            is_pipeline(pipeline, "TextClassificationPipeline"),
            f"A {pipeline.task or type(pipeline).__name__} pipeline is no text classifier. Pass a "
            "function from texts to probabilities.",
        )
        super().__init__(pipeline.model, pipeline.tokenizer, names, settings)
        self._pipeline, options = pipeline, pipeline._preprocess_params
        applied = pipeline._postprocess_params.get("function_to_apply")
        self._applied, several = getattr(applied, "value", None), self.module.config.num_labels > 1
        self.problem_type = {
            "softmax": "single_label_classification",
            "sigmoid": "multi_label_classification",
            "none": "single_label_classification" if several else "regression",
        }.get(self._applied or "")
        # A max_length alone turns truncation on, unless padding is asked for.
        cuts = options.get("truncation", "max_length" in options and not options.get("padding"))
        own = options.get("max_length") or 0 if cuts not in (False, "do_not_truncate") else _UNCUT
        self.max_length = settings.max_length or own

    @property
    def has_own_code(self) -> bool:
        steps = ("__call__", "preprocess", "_forward", "forward", "postprocess")
        return super().has_own_code or is_overridden(self._pipeline, *steps)

    def _call(self, texts: list[str]) -> Said:
        with evaluating(self.module):
            answers = list(map(self._answer, texts))
        labels = list(self.module.config.id2label.values())
        said = [{one["label"]: one["score"] for one in answer} for answer in answers]
        for own in said:
            if len(own) == 1 and len(labels) == 2 and self.output is Output.SOFTMAX:
                own |= {name: 1 - sum(own.values()) for name in labels if name not in own}
            require(
                own.keys() == set(labels),
                f"The pipeline answers {list(own)[:8]}, and not with a score for each of "
                f"{labels[:8]}. Pass a function from texts to probabilities.",
            )
        scores = np.array([[own[name] for name in labels] for own in said])
        # Its first answer is its decision, which a postprocess of the user's own may have made.
        first = np.array([[labels.index(answer[0]["label"])] for answer in answers], np.int32)
        return (
            self._activated(scores) if self._applied == "none" else scores,
            first if self.output is Output.SOFTMAX else None,
        )

    def _answer(self, text: str) -> list[dict[str, Any]]:
        first, second = split_pair(text)
        given = text if second is None else {"text": first, "text_pair": second}
        cut = {"truncation": True, "max_length": self.max_length}
        try:
            answer = self._pipeline(given, top_k=None, **(cut if self._settings.max_length else {}))
        except (RuntimeError, IndexError):  # It has no position for a token, or no token at all.
            answer = self._pipeline(given or " ", top_k=None, **cut)
        return [answer] if isinstance(answer, dict) else answer
