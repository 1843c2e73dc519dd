"""What a word or phrase method found in one text, and its forms as JSON and HTML."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

from hiconcept_jax.attribution.phrases.game import Span
from hiconcept_jax.report.explanation import likeliest_classes, render_template

_WIDEST_PICTURE = 30  # In words.
_PHRASES_SHOWN, _LONGEST_SHOWN = 3, 6


@dataclasses.dataclass(frozen=True)
class WordExplanation:
    text: str
    predicted: str
    probabilities: dict[str, float]
    words: list[str]
    offsets: list[tuple[int, int]]  # Each word's characters in `text`.
    method: str
    target: str  # The class or concept that positive scores support.
    scores: list[float]
    spans: list[Span] | None  # A hierarchy, root first.
    phrases: list[Span] | None  # CD's, which overlap.
    calls: int
    truncated: bool
    notes: list[str]

    def to_json(self) -> str:
        record = {name: value for name, value in vars(self).items() if value is not None}
        for name in {"spans", "phrases"} & record.keys():
            record[name] = [span._asdict() for span in record[name]]
        return json.dumps(record)

    def quote(self, span: Span) -> str:
        return " ".join(self.words[span.start : span.end])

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

    explanations: list[WordExplanation]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for one in self.explanations for note in one.notes))

    @property
    def likeliest(self) -> str:
        return likeliest_classes(self.explanations[0].probabilities)

    def _repr_html_(self) -> str:
        return render_html([self], whole_page=False)


def render_html(texts: Sequence[SideBySide], whole_page: bool = True) -> str:
    return render_template("words.html", texts=texts, whole_page=whole_page)


def _holds(outer: Span, inner: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end
