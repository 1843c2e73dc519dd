"""Heat maps and hierarchies in the terminal. Numbers repeat what the colours say."""

from rich.table import Table
from rich.text import Text

from hiconcept_jax.attribution.phrases.game import Span
from hiconcept_jax.report.explanation_terminal import printable
from hiconcept_jax.report.terminal import console
from hiconcept_jax.report.word_explanation import SideBySide, WordExplanation

# Amber speaks for the target and blue against it, from these shares of the largest score on.
_SHADES = ((0.7, "#ffaf00", "#5fafff"), (0.4, "#ffd75f", "#87d7ff"), (0.15, "#ffffaf", "#d7ffff"))
_WORDS_SHOWN = 5


def print_side_by_side(text: SideBySide) -> None:
    screen, first = console(), text.explanations[0]
    predicted = (printable(first.predicted or "no label"), "bold")
    rest = printable(f" ({text.likeliest}). Positive scores speak for {first.target}.")
    screen.print(Text.assemble("Predicted ", predicted, rest))
    maps = Table.grid(padding=(0, 2))
    for one in text.explanations:
        words = [Text(printable(word), _style(share)) for word, _, share in one.heat]
        ranked = sorted(one.heat, key=lambda entry: -abs(entry[1]))[:_WORDS_SHOWN]
        numbers = printable(", ".join(f"{word} {score:+.2g}" for word, score, _ in ranked))
        maps.add_row(one.method, Text.assemble(Text(" ").join(words), "\n", (numbers, "dim")))
    screen.print(maps)
    for note in text.notes:
        screen.print(Text(printable(note), "yellow"))
    for one in text.explanations:
        if one.spans or one.strongest_phrases:
            phrases = [f'"{one.quote(span)}" {span.score:+.2f}' for span in one.strongest_phrases]
            screen.print(
                Text.assemble("\n", (one.method, "bold"), "  ", printable(", ".join(phrases)))
            )
            lines = _layers(one)
            for line in _outline(one) if any(x.cell_len > screen.width for x in lines) else lines:
                screen.print(line)
    screen.print()


def _layers(one: WordExplanation) -> list[Text]:
    """Words keep their columns. Each line ends with the scores of the spans that are new in it."""
    lines, scale = [], one.span_scale
    above: set[Span] = set()
    for layer in one.layers:
        line = Text()
        for span in layer:
            words = printable("  ".join(one.words[span.start : span.end]))
            line.append(f"[{words}]", _style(span.score / scale))
        new = " ".join(f"{span.score:+.2f}" for span in layer if span not in above)
        lines.append(line.append(f"  {new}", "dim"))
        above |= set(layer)
    return lines


def _outline(one: WordExplanation) -> list[Text]:
    """For a screen too narrow for layers: each span below the one that holds it."""
    depths: dict[Span, int] = {}
    for depth, layer in enumerate(one.layers):
        depths = dict.fromkeys(layer, depth) | depths
    scale = one.span_scale
    return [
        Text.assemble(
            (f"{span.score:+.2f} {'· ' * depths[span]}", "dim"),
            (printable(one.quote(span)), _style(span.score / scale)),
        )
        for span in sorted(depths, key=lambda span: (span.start, -span.end))
    ]


def _style(share: float) -> str:
    colours = (warm if share > 0 else cold for least, warm, cold in _SHADES if abs(share) >= least)
    return next((f"black on {colour}" for colour in colours), "")
