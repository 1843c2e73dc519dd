"""Explains new texts by their words and phrases. It needs a classifier, and no fitted concepts."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hiconcept_jax.attribution.phrases.game import Span
from hiconcept_jax.attribution.phrases.masking import Concept, MaskedText
from hiconcept_jax.attribution.phrases.methods import PHRASE_METHODS, attribute, require_applicable
from hiconcept_jax.core.errors import require, require_choice
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.pipeline.config_files import load_settings
from hiconcept_jax.pipeline.saved_run import Run, load_run
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import open_classifier
from hiconcept_jax.report.word_explanation import SideBySide, WordExplanation
from hiconcept_jax.text.pairs import whole_characters


@dataclasses.dataclass(frozen=True, repr=False)
class Explainer:
    settings: Settings
    classifier: Classifier
    run: Run | None = None

    def explain(
        self, text: str, method: str = "hedge", concept: int | None = None
    ) -> WordExplanation:
        """Explains the predicted class or, with a run, the score of the concept with that id."""
        return self.side_by_side(text, [method], concept).explanations[0]

    def side_by_side(
        self, text: str, methods: Sequence[str], concept: int | None = None
    ) -> SideBySide:
        require(methods and not isinstance(methods, str), "Give a list of one or more methods.")
        for method in methods:
            require_applicable(method, self.classifier, concept is not None)
        return SideBySide([self._explain(self.masked(text, concept), name) for name in methods])

    def masked(self, text: str, concept: int | None = None) -> MaskedText:
        """The scoring function that the methods use."""
        require(isinstance(text, str), "Give one text at a time.")
        text = whole_characters(text)
        if concept is None:
            return MaskedText(self.classifier, text)
        require(self.run, "Only a run has concepts. Give its workdir in place of a config.")
        assert self.run
        require_choice("live concept", str(concept), [str(live["id"]) for live in self.run.live])
        chosen = Concept(self.run.concepts, self.settings.model.layer, int(concept))
        return MaskedText(self.classifier, text, chosen)

    def _explain(self, text: MaskedText, method: str) -> WordExplanation:
        output, names = self.classifier.output, self.classifier.class_names
        found = attribute(method, text, self.settings.phrases, self.settings.seed)
        scores, first = np.zeros(len(text.all_words)), text.read.start
        scores[text.read] = found.scores
        notes = []
        if text.truncated:
            notes.append("The text is too long: the classifier read only part of it.")
        if not found.complete:
            notes.append(
                f"The budget of {self.settings.phrases.max_calls} model calls left some spans "
                "undivided. Raise phrases.max_calls to divide them."
            )
        if text.concept and not text.code:
            notes.append(f"Concept {text.concept.id} is absent from the whole text.")

        def placed(spans: Sequence[Span]) -> list[Span] | None:
            return [Span(a + first, b + first, _short(score)) for a, b, score in spans] or None

        return WordExplanation(
            text=text.text,
            predicted=output.name_decisions(output.decide(text.probabilities), names),
            probabilities=dict(zip(names, text.probabilities.tolist(), strict=True)),
            words=[word.text for word in text.all_words],
            offsets=[(word.start, word.end) for word in text.all_words],
            method=method,
            target=f"concept {text.concept.id}" if text.concept else names[text.target],
            scores=[_short(score) for score in scores],
            spans=placed(found.spans) or ([] if PHRASE_METHODS[method].is_hierarchy else None),
            phrases=placed(found.phrases),
            calls=text.calls,
            truncated=text.truncated,
            notes=notes,
        )


def load_explainer(
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    workdir: str | os.PathLike[str] | None = None,
) -> Explainer:
    """Opens the classifier of a config file or preset, or of the finished run in `workdir`."""
    require((config is None) != (workdir is None), "Give either a config or a workdir.")
    changes = dict(overrides or {})
    if workdir is None:
        settings = load_settings(str(config), changes)
        return Explainer(settings, open_classifier(settings))
    own = {key: changes.pop(key) for key in list(changes) if key.startswith(("phrases.", "seed"))}
    run = load_run(workdir, changes)
    return Explainer(run.settings.replace(own), run.classifier, run)


def _short(score: float) -> float:
    """Significant digits, not decimals: a sure model's gradients are tiny."""
    return float(f"{score:.6g}")
