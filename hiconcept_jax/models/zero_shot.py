"""Zero-shot classification: an NLI model judges, for each label, a sentence that names it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.special import expit, softmax

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import AskedClassifier, Said
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.pretrained import evaluating
from hiconcept_jax.models.questions import HYPOTHESIS
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, join_pair


class ZeroShotClassifier(AskedClassifier):
    """Gives the scores of transformers' zero-shot pipeline."""

    by_hypothesis = True

    def __init__(self, inference: Classifier, settings: ModelSettings) -> None:
        names = inference.class_names
        entailing = [n for n, name in enumerate(names) if name.lower().startswith("entail")]
        require(
            entailing,
            f"{settings.name} has its own classes ({', '.join(names[:8])}), and none is "
            "entailment. Leave --labels out, or give an NLI or a chat model.",
        )
        super().__init__(settings)
        self._inference, self._entails, self.commit = inference, entailing[0], inference.commit

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        return self._inference.cost(self._pairs(texts)).reshape(-1, len(self.class_names)).sum(1)

    def _call(self, texts: list[str]) -> Said:
        logits = self._inference.edit_logits(self._pairs(texts))[0].astype(float)
        logits = logits.reshape(len(texts), len(self.class_names), -1)
        own = logits[..., self._entails] + (self.question.label_offsets or 0)
        if self.output is Output.MULTI_LABEL:  # Contradiction is at the other end.
            return expit(own - logits[..., 0 if self._entails else -1]), None
        return softmax(own, axis=1), None

    def _pairs(self, texts: Sequence[str]) -> list[str]:
        frame = self.question.hypothesis or HYPOTHESIS
        return [
            join_pair(text.replace(PAIR_SEPARATOR, " "), frame.replace("{}", label))
            for text in texts
            for label in self.question.labels
        ]


class ZeroShotPipeline(AskedClassifier):
    """Calls a pipeline itself. What the settings leave out, it takes from the pipeline."""

    by_hypothesis = True

    def __init__(self, pipeline: Any, settings: ModelSettings) -> None:
        own = pipeline._preprocess_params
        several = pipeline._postprocess_params.get("multi_label")
        settings = dataclasses.replace(
            settings,
            labels=settings.labels or tuple(own.get("candidate_labels", ())),
            hypothesis=settings.hypothesis or own.get("hypothesis_template", ""),
            output=settings.output or (Output.MULTI_LABEL if several else ""),
        )
        require(settings.labels, "A zero-shot pipeline needs its classes. Pass labels=[...].")
        super().__init__(settings)
        self._pipeline = pipeline

    def _call(self, texts: list[str]) -> Said:
        labels, several = list(self.question.labels), self.output is Output.MULTI_LABEL
        frame = self.question.hypothesis or HYPOTHESIS
        with evaluating(self._pipeline.model):
            found = self._pipeline(
                [text.replace(PAIR_SEPARATOR, " ") or " " for text in texts],
                candidate_labels=labels,
                hypothesis_template=frame,
                multi_label=several,
            )
        said = (dict(zip(one["labels"], one["scores"], strict=True)) for one in found)
        return self.biased(np.array([[own[label] for label in labels] for own in said])), None
