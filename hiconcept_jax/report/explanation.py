"""Lays out one text's explanation, by concepts or by words and phrases."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hiconcept_jax.base.files import FORMAT_VERSION
from hiconcept_jax.explain.fitted.explaining import Explanation, PresentConcept
from hiconcept_jax.explain.phrases.explaining import WordExplanation
from hiconcept_jax.explain.phrases.game import Span
from hiconcept_jax.explain.text_account import TextAccount
from hiconcept_jax.report.pages import render_fragment
from hiconcept_jax.text.edits import join_words
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.scripts import direction

_WORDS_SHOWN, _CLASSES_SHOWN = 4, 4


class ExplanationView(Explanation):
    """An `Explanation` that lays itself out for a page, a terminal or a notebook."""

    @property
    def direction(self) -> str:
        return direction(self.words)

    def pieces(self, scores: Sequence[float]) -> Iterator[tuple[str, float]]:
        """The whole text in order: each word with its score, and what lies between with 0."""
        done = 0
        for (start, end), score in zip(self.offsets, scores, strict=True):
            yield self.text[done:start].replace(PAIR_SEPARATOR, "\n"), 0.0
            yield self.text[start:end], score
            done = end
        yield self.text[done:].replace(PAIR_SEPARATOR, "\n"), 0.0

    @property
    def backed(self) -> list[PresentConcept]:
        return [concept for concept in self.concepts if concept.backed]

    def strongest_words(self, scores: Sequence[float]) -> list[str]:
        ranked = sorted(zip(scores, self.words, strict=True), key=lambda pair: -pair[0])
        return list(dict.fromkeys(word for score, word in ranked if score >= 0.25))[:_WORDS_SHOWN]

    @property
    def likeliest(self) -> str:
        return likeliest_classes(self.probabilities)

    def _repr_html_(self) -> str:
        return render_html([self], whole_page=False)


def render_html(explanations: Sequence[ExplanationView], whole_page: bool = True) -> str:
    return render_fragment("explanation.html", explanations=explanations, whole_page=whole_page)


class AccountView(TextAccount):
    """A `TextAccount` that lays itself out for a notebook or a pipe."""

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def _repr_html_(self) -> str:
        return render_accounts([self], whole_page=False)


def render_accounts(accounts: Sequence[TextAccount], whole_page: bool = True) -> str:
    return render_fragment("accounts.html", accounts=accounts, whole_page=whole_page)


def likeliest_classes(probabilities: dict[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {p:.3f}" for name, p in ranked[:_CLASSES_SHOWN])


_WIDEST_PICTURE = 30  # In words.
_PHRASES_SHOWN, _LONGEST_SHOWN = 3, 6


class WordExplanationView(WordExplanation):
    """A `WordExplanation` that lays itself out for a page, a terminal or a notebook."""

    @property
    def direction(self) -> str:
        return direction(self.words)

    def quote(self, span: Span) -> str:
        return join_words(self.words[span.start : span.end])

    @property
    def heat(self) -> list[tuple[str, float, float]]:
        """Each word, its score, and that score as a share of the largest."""
        largest = max(map(abs, self.scores), default=0) or 1
        return [(w, s, s / largest) for w, s in zip(self.words, self.scores, strict=True)]

    @property
    def layers(self) -> list[list[Span]]:
        """The hierarchy by depth, or a long text's strongest part. A leaf repeats below itself."""
        spans = sorted(self.spans or [], key=lambda span: span.start - span.end)
        fitting = [span for span in spans if span.end - span.start <= _WIDEST_PICTURE]
        outermost = [span for span in fitting if sum(_holds(o, span) for o in fitting) == 1]
        if not outermost:
            return []
        divided = [root for root in outermost if sum(_holds(root, span) for span in fitting) > 1]
        root = max(divided or outermost, key=lambda span: span.score)
        chains = [
            [span for span in fitting if span.start <= word < span.end]
            for word in range(root.start, root.end)
        ]
        return [
            list(dict.fromkeys(chain[min(depth, len(chain) - 1)] for chain in chains))
            for depth in range(max(map(len, chains)))
        ]

    @property
    def span_scale(self) -> float:
        return max((abs(span.score) for span in itertools.chain(*self.layers)), default=0) or 1

    @property
    def strongest_phrases(self) -> list[Span]:
        """The short phrases that speak most for the target and against it, without overlaps."""
        found = self.phrases or self.spans or []
        short = [span for span in found if 1 < span.end - span.start <= _LONGEST_SHOWN]
        shown: list[Span] = []
        for sign in (1, -1):
            side: list[Span] = []
            for span in sorted(short, key=lambda span: -sign * span.score):
                apart = all(span.end <= other.start or other.end <= span.start for other in side)
                if apart and sign * span.score > 0 and len(side) < _PHRASES_SHOWN:
                    side.append(span)
            shown += side
        return shown

    def _repr_html_(self) -> str:
        return SideBySide([self])._repr_html_()


class SideBySide(NamedTuple):
    """Several methods' explanations of one text."""

    explanations: list[WordExplanationView]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for one in self.explanations for note in one.notes))

    @property
    def likeliest(self) -> str:
        return likeliest_classes(self.explanations[0].probabilities)

    def _repr_html_(self) -> str:
        return render_words([self], whole_page=False)


def render_words(texts: Sequence[SideBySide], whole_page: bool = True) -> str:
    return render_fragment("words.html", texts=texts, whole_page=whole_page)


def _holds(outer: Span, inner: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end
