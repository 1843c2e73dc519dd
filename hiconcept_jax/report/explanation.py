"""One text's explanation, and its forms as JSON and HTML."""

import dataclasses
import json
from collections.abc import Iterator, Sequence

from hiconcept_jax.text.pairs import PAIR_SEPARATOR

_KEYWORDS_SHOWN, _WORDS_SHOWN, _CLASSES_SHOWN = 5, 4, 4


@dataclasses.dataclass(frozen=True)
class PresentConcept:
    id: int
    name: str | None  # Model-labelled.
    keywords: list[str]
    score: float  # Its code in this text.
    effect: float  # How far its removal lowers the probability of the prediction.
    scores: list[float]  # Each word's relevance to it, from 0 to 1.

    @property
    def label(self) -> str:
        keywords = ", ".join(self.keywords[:_KEYWORDS_SHOWN])
        return f"{self.name} (model-labelled): {keywords}" if self.name else keywords


@dataclasses.dataclass(frozen=True)
class Explanation:
    text: str
    predicted: str
    probabilities: dict[str, float]
    words: list[str]
    offsets: list[tuple[int, int]]  # Each word's characters in `text`.
    scores: list[float]  # Each word's highlight, from 0 to 1.
    concepts: list[PresentConcept]  # By falling effect.
    recovered: bool  # Whether the concepts alone give the classifier's prediction.
    truncated: bool
    notes: list[str]

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def pieces(self, scores: Sequence[float]) -> Iterator[tuple[str, float]]:
        """The whole text in order: each word with its score, and what lies between with 0."""
        done = 0
        for (start, end), score in zip(self.offsets, scores, strict=True):
            yield self.text[done:start].replace(PAIR_SEPARATOR, "\n"), 0.0
            yield self.text[start:end], score
            done = end
        yield self.text[done:].replace(PAIR_SEPARATOR, "\n"), 0.0

    def strongest_words(self, scores: Sequence[float]) -> list[str]:
        ranked = sorted(zip(scores, self.words, strict=True), key=lambda pair: -pair[0])
        return list(dict.fromkeys(word for score, word in ranked if score >= 0.25))[:_WORDS_SHOWN]

    @property
    def likeliest(self) -> str:
        return likeliest_classes(self.probabilities)

    def _repr_html_(self) -> str:
        return render_html([self], whole_page=False)


def render_html(explanations: Sequence[Explanation], whole_page: bool = True) -> str:
    return render_template("explanation.html", explanations=explanations, whole_page=whole_page)


def likeliest_classes(probabilities: dict[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {p:.3f}" for name, p in ranked[:_CLASSES_SHOWN])


def render_template(name: str, **values: object) -> str:
    import jinja2

    loader = jinja2.PackageLoader("hiconcept_jax.report")
    return jinja2.Environment(loader=loader, autoescape=True).get_template(name).render(values)
