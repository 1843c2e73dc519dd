"""What a language model is asked, and how its answer is read as a label."""

import functools
from collections.abc import Iterable, Sequence

import regex

from hiconcept_jax.models.settings import LABELS, PLACEHOLDER, ModelSettings
from hiconcept_jax.text.english import FUNCTION_WORDS
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

INSTRUCTION = "Text: {text}\n\nWhich of these fits the text: {labels}? Answer with the label alone."
HYPOTHESIS = "This example is {}."  # As in transformers.
END_OF_THOUGHT = "</think>"
# What the common chat templates write between turns. A server would take it for its own.
_MARKUP = (
    r"<[|｜][^<>\n]{1,60}[|｜]>|</?(?:s|bos|eos|think)>|<</?SYS>>|<(?:start|end)_of_\w+>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|THINK|AVAILABLE_TOOLS|TOOL_[A-Z]+)\]"
)
_LEAD_IN = regex.compile(r"""^[\s"'“‘„«*_`(\[]+""")
# What may follow a label. "No idea" and "Toxic? No." only start with one, and so does "0.9".
_AFTER_A_LABEL = regex.compile(
    r"""["'”’»*_`)\]]*(?:\s*$|[.,;!](?!\d)|[。，！]| [-–—(]| because\b)"""
)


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
    """Returns the label as it is given, and then as a model might write it, short of shouting."""
    return list(dict.fromkeys([label, label[0].upper() + label[1:], label.lower()]))


def spells(piece: str, label: str) -> bool:
    """Whether the piece is the label, or its beginning."""
    piece, label = _LEAD_IN.sub("", piece).casefold(), label.casefold()
    return bool(piece) and (label.startswith(piece) or piece.rstrip(" .") == label)


def may_start(piece: str, label: str) -> bool:
    """Whether an answer that begins so is on its way to the label.

    "Un" is, to "unsafe". "In" is not, to "insult", since it begins many a sentence.
    """
    word = _LEAD_IN.sub("", piece).rstrip(" .").casefold()
    return spells(piece, label) and (
        word not in FUNCTION_WORDS or word == label.casefold().split()[0]
    )


def label_in(reply: str, labels: Sequence[str]) -> int | None:
    """Returns the label that a reply opens with, unless its first line goes on to another."""
    line = _LEAD_IN.sub("", reply.rpartition(END_OF_THOUGHT)[2]).partition("\n")[0]
    found = list(any_of(labels).finditer(line))
    named = {match[0].casefold() for match in found}
    if len(named) != 1 or found[0].start() or not _AFTER_A_LABEL.match(line, found[0].end()):
        return None
    return [label.casefold() for label in labels].index(named.pop())


def any_of(labels: Iterable[str]) -> regex.Pattern[str]:
    """Matches a whole label, in any case unless it is one letter, and the longer of two first."""
    options = "|".join(
        regex.escape(label) if len(label) > 1 else f"(?-i:{regex.escape(label)})"
        for label in sorted(labels, key=len, reverse=True)
    )
    return regex.compile(rf"(?<![\w-])(?:{options})(?![\p{{L}}\d-])", regex.IGNORECASE)
