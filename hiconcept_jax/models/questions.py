"""What a language model is asked, and how its answer is read as a label."""

import functools
from collections.abc import Iterable, Sequence

import regex

from hiconcept_jax.models.settings import LABELS, PLACEHOLDER, ModelSettings
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

INSTRUCTION = "Text: {text}\n\nWhich of these fits the text: {labels}? Answer with the label alone."
HYPOTHESIS = "This example is {}."  # As in transformers.
END_OF_THOUGHT = "</think>"
_SHORTEST_START = 3
# What the common chat templates write between turns. A server would take it for its own.
_MARKUP = (
    r"<[|｜][^<>\n]{1,60}[|｜]>|</?(?:s|bos|eos|think)>|\[/?[A-Z_]{3,}\]|<</?SYS>>|<\w+_of_\w+>"
)
_LEAD_IN = regex.compile(r"""^[\s"'“‘„«*_`(\[]+""")


def listed(labels: Sequence[str]) -> str:
    return f"{', '.join(labels[:-1])} or {labels[-1]}"


def instruction_of(settings: ModelSettings) -> str:
    """Returns the message with its labels written out, and with the gap for the text."""
    return (settings.instruction or INSTRUCTION).replace(LABELS, listed(settings.labels))


def message_for(settings: ModelSettings, text: str) -> str:
    before, _, after = instruction_of(settings).partition(PLACEHOLDER)
    return before + as_plain_text(text) + after


def as_plain_text(text: str, special_tokens: tuple[str, ...] = ()) -> str:
    """Changes the first character of any chat markup, so that it stays text of the same length."""
    plain = text.replace(PAIR_SEPARATOR, "\n")
    return _markup(special_tokens).sub(lambda found: f"‹{found[0][1:]}", plain)


@functools.cache
def _markup(special_tokens: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile("|".join([_MARKUP, *map(regex.escape, special_tokens)]))


def spellings(label: str) -> list[str]:
    """Returns the label as it is given, and then as a model might write it."""
    return list(dict.fromkeys([label, label[0].upper() + label[1:], label.lower(), label.upper()]))


def may_start(piece: str, label: str) -> bool:
    """Whether an answer that begins so is on its way to the label. "I" is not, to "insult"."""
    piece = _LEAD_IN.sub("", piece)
    whole = piece.rstrip(" .").casefold() == label.casefold()
    as_given = label.startswith(piece) and (len(piece) > 1 or not piece.isascii())
    long = len(piece) >= _SHORTEST_START and label.casefold().startswith(piece.casefold())
    return whole or as_given or long


def label_in(reply: str, labels: Sequence[str]) -> int | None:
    """Returns the label that a reply starts with, unless its first line goes on to another."""
    line = _LEAD_IN.sub("", reply.rpartition(END_OF_THOUGHT)[2]).partition("\n")[0]
    found = list(any_of(labels).finditer(line))
    named = {match[0].casefold() for match in found}
    if len(named) != 1 or found[0].start():
        return None
    # "A" starts many a sentence.
    if len(found[0][0]) == 1 and regex.match(r" \p{Ll}{2}", line[1:]):
        return None
    return [label.casefold() for label in labels].index(named.pop())


def any_of(labels: Iterable[str]) -> regex.Pattern[str]:
    """Matches a whole label, in any case unless it is one letter, and the longer of two first."""
    options = "|".join(
        regex.escape(label) if len(label) > 1 else f"(?-i:{regex.escape(label)})"
        for label in sorted(labels, key=len, reverse=True)
    )
    return regex.compile(rf"(?<![\w-])(?:{options})(?![\p{{L}}\d-])", regex.IGNORECASE)
