"""Explanations of one text in the terminal. Numbers repeat what the colours say."""

from rich.table import Table
from rich.text import Text

from hiconcept_jax.explain.phrases.game import Span
from hiconcept_jax.explain.text_account import TextAccount
from hiconcept_jax.report.console import console, figures, plain_table, styled
from hiconcept_jax.report.explanation import ExplanationView, SideBySide, WordExplanationView
from hiconcept_jax.report.waterfall import shaded, steps

_HIGHLIGHTS = ((0.7, "bold black on #ffaf00"), (0.4, "black on #ffd75f"), (0.2, "black on #ffffaf"))


def print_explanation(explanation: ExplanationView) -> None:
    screen, account = console(), explanation.account
    pieces = ((piece, _highlight(score)) for piece, score in explanation.pieces(explanation.scores))
    screen.print(_shaded(account) if account else styled(*pieces))
    screen.print(_prediction(explanation.predicted, f" ({explanation.likeliest})"))
    if account:
        print_waterfall(account)
        screen.print("Inside the model", style="bold")
    for note in explanation.notes:
        screen.print(note, style="yellow")
    table = plain_table(*figures("Concept", "Effect"), "Keywords", "Its words here")
    for concept in explanation.backed:
        words = ", ".join(explanation.strongest_words(concept.scores))
        table.add_row(str(concept.id), f"{concept.effect:+.3f}", concept.label, words)
    screen.print(table if explanation.backed else "", end="")
    folded = len(explanation.concepts) - len(explanation.backed)
    screen.print(f"Not shown: {folded} that the real model does not back.\n" * bool(folded))


def _highlight(score: float) -> str:
    return next((style for least, style in _HIGHLIGHTS if score >= least), "")


def _prediction(predicted: str, rest: str = "") -> Text:
    return styled(("Predicted ", ""), (predicted or "no label", "bold"), (rest, ""))


# Amber speaks for the target and blue against it, from these shares of the largest score on.
_SHADES = ((0.7, "#ffaf00", "#5fafff"), (0.4, "#ffd75f", "#87d7ff"), (0.15, "#ffffaf", "#d7ffff"))
_WORDS_SHOWN = 5
_BAR_CELLS = 16


def print_text_account(account: TextAccount) -> None:
    console().print(_shaded(account))
    console().print(_prediction(account.predicted))
    print_waterfall(account)


def print_waterfall(account: TextAccount) -> None:
    screen, table = console(), plain_table("Part", "Its words here")
    table.add_column("Estimate", justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    table.add_column("By deleting", no_wrap=True)
    for step in steps(account):
        left = min(round(step.left * _BAR_CELLS), _BAR_CELLS - 1)
        bar = " " * left + ("█" * (round(step.right * _BAR_CELLS) - left) or "▏")
        part, measured, estimate = step.concept, "", f"{step.value:+.{step.decimals}f}"
        if part and part.measured is not None:
            measured = f"{part.measured:+.{step.decimals}f}" + " flips" * bool(part.flips)
        colour = _SHADES[0][1] if step.value > 0 else _SHADES[0][2]
        table.add_row(step.label, step.words, estimate, Text(bar, colour), measured)
    screen.print(table)
    screen.print(f"+ speaks for {account.toward}, and - for {account.against}.")
    for note in account.notes:
        screen.print(note, style="yellow")
    screen.print()


def _shaded(account: TextAccount) -> Text:
    return styled(*((piece, _style(level / 4)) for piece, level in shaded(account)))


def print_side_by_side(text: SideBySide) -> None:
    screen, first = console(), text.explanations[0]
    rest = f" ({text.likeliest}). Positive scores speak for {first.target}."
    screen.print(_prediction(first.predicted, rest))
    maps = Table.grid(padding=(0, 2))
    for one in text.explanations:
        words = [styled((word, _style(share))) for word, _, share in one.heat]
        ranked = sorted(one.heat, key=lambda entry: -abs(entry[1]))[:_WORDS_SHOWN]
        numbers = ", ".join(f"{word} {score:+.2g}" for word, score, _ in ranked)
        maps.add_row(one.method, Text(" ").join(words) + styled((f"\n{numbers}", "dim")))
    screen.print(maps)
    for note in text.notes:
        screen.print(note, style="yellow")
    for one in text.explanations:
        if one.spans or one.strongest_phrases:
            phrases = [f'"{one.quote(span)}" {span.score:+.2f}' for span in one.strongest_phrases]
            screen.print(styled((f"\n{one.method}", "bold"), (f"  {', '.join(phrases)}", "")))
            lines = _layers(one)
            # Some terminals reorder right-to-left words and some don't, so no column would hold.
            fits = one.direction == "ltr" and all(line.cell_len <= screen.width for line in lines)
            for line in lines if fits else _outline(one):
                screen.print(line)
    screen.print()


def _layers(one: WordExplanationView) -> list[Text]:
    """Words keep their columns. Each line ends with the scores of the spans that are new in it."""
    lines, scale = [], one.span_scale
    above: set[Span] = set()
    for layer in one.layers:
        cells = [(f"[{'  '.join(one.words[a:b])}]", _style(score / scale)) for a, b, score in layer]
        new = " ".join(f"{span.score:+.2f}" for span in layer if span not in above)
        lines.append(styled(*cells, (f"  {new}", "dim")))
        above |= set(layer)
    return lines


def _outline(one: WordExplanationView) -> list[Text]:
    """Returns a line for each span, in reading order, below the span that holds it."""
    depths: dict[Span, int] = {}
    for depth, layer in enumerate(one.layers):
        depths = dict.fromkeys(layer, depth) | depths
    scale = one.span_scale
    return [
        styled(
            (f"{span.score:+.2f} {'· ' * depths[span]}", "dim"),
            (one.quote(span), _style(span.score / scale)),
        )
        for span in sorted(depths, key=lambda span: (span.start, -span.end))
    ]


def _style(share: float) -> str:
    colours = (warm if share > 0 else cold for least, warm, cold in _SHADES if abs(share) >= least)
    return next((f"black on {colour}" for colour in colours), "")
