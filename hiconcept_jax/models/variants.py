"""Other ways to ask a language model the same thing, and a classifier that asks in any of them."""

import dataclasses
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
from jaxtyping import Int

from hiconcept_jax.base import files
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.questions import HYPOTHESIS, INSTRUCTION, any_of, instruction_of
from hiconcept_jax.models.settings import LABELS, PLACEHOLDER, ModelSettings

TOPICS = ("label_order", "label_names", "wording", "format")
_OTHER_INSTRUCTIONS = (
    "Classify the following text as {labels}. Reply with one of these and nothing else.\n\n{text}",
    "Read this text:\n{text}\n\nIs it {labels}? Give only the label.",
)
_OTHER_HYPOTHESES = ("This text is about {}.", "This is {}.", "The label for this is {}.")
_MARK = "\ufdd0"  # Unicode keeps it free for a program's own use.


class Variant(NamedTuple):
    topic: str
    deed: str  # What was changed, to start a sentence with.
    question: ModelSettings


def variants_of(model: Classifier) -> list[Variant]:
    """A user's own words may define the task, so they are added to and never replaced."""
    own = model.question
    assert own
    found = _of_hypothesis(own) if model.by_hypothesis else _of_instruction(own)
    return [variant for variant in found if _as_sent(variant.question) != _as_sent(own)]


def _as_sent(question: ModelSettings) -> object:
    return instruction_of(question), question.hypothesis or HYPOTHESIS, question.labels


def _relabelled(own: ModelSettings, labels: Sequence[str], **changes: Any) -> ModelSettings:
    """Keeps each class's name, unless the new label only differs from it in case."""
    names = own.class_names or own.labels
    alike = [name.casefold() for name in names] == [label.casefold() for label in labels]
    return dataclasses.replace(
        own, labels=tuple(labels), class_names=names * (not alike), **changes
    )


def _recased(own: ModelSettings) -> Iterator[Variant]:
    for how, recase in (("with a capital", str.capitalize), ("in lower case", str.lower)):
        written = any_of(own.labels).sub(lambda m, recase=recase: recase(m[0]), own.instruction)
        if _gaps(written) == _gaps(own.instruction):  # A label may be the word "text".
            question = _relabelled(own, list(map(recase, own.labels)), instruction=written)
            yield Variant("format", f"Writing the labels {how}", question)


def _gaps(instruction: str) -> tuple[int, int]:
    return instruction.count(PLACEHOLDER), instruction.count(LABELS)


def _of_hypothesis(own: ModelSettings) -> Iterator[Variant]:
    frame = own.hypothesis or HYPOTHESIS
    others = (
        [f"I think that {frame[0].lower()}{frame[1:]}"] if own.hypothesis else _OTHER_HYPOTHESES
    )
    for other in others:
        yield Variant(
            "wording", f"The hypothesis “{other}”", dataclasses.replace(own, hypothesis=other)
        )
    yield from _recased(own)
    for deed, other in (
        ("Leaving out the hypothesis's full stop", frame.rstrip(".")),
        ("Putting the label in quotation marks", frame.replace("{}", '"{}"')),
    ):
        yield Variant("format", deed, dataclasses.replace(own, hypothesis=other))


def _of_instruction(own: ModelSettings) -> Iterator[Variant]:
    def saying(topic: str, deed: str, instruction: str) -> Variant:
        return Variant(topic, deed, dataclasses.replace(own, instruction=instruction))

    labels, message, written = own.labels, own.instruction or INSTRUCTION, instruction_of(own)
    name, glue = any_of(labels).pattern, r"""["'*`]*(?:,? or |, | ?/ ?| ?\| ?|\n- )["'*`]*"""
    in_a_row = regex.compile(rf"(?i){name}(?:{glue}{name}){{{len(labels) - 1}}}")
    for deed, order in (
        ("Listing the labels in reverse", lambda found: found[::-1]),
        ("Listing the first label last", lambda found: [*found[1:], found[0]]),
    )[: len(labels) - 1]:

        def reordered(row: regex.Match[str], order: Any = order) -> str:
            names = iter(order(any_of(labels).findall(row[0])))
            return any_of(labels).sub(lambda _: next(names), row[0])

        yield saying("label_order", deed, in_a_row.sub(reordered, written))
    for sort, keys in (("letter", string.ascii_uppercase), ("number", "123456789")):
        if len(labels) <= len(keys) and min(map(len, labels)) > 1:
            legend = ", ".join(map("{} for {}".format, keys, labels))
            asked = f"{written}\nGive the label as one {sort}: {legend}."
            question = _relabelled(own, keys[: len(labels)], instruction=asked)
            yield Variant("label_names", f"Asking for a {sort} in place of each label", question)
    for other in () if own.instruction else _OTHER_INSTRUCTIONS:
        yield saying("wording", f"Another wording, “{other[:28]}…”,", other)
    yield saying(
        "wording", "Starting with “Please read carefully.”", f"Please read carefully. {message}"
    )
    yield from _recased(own)
    yield saying(
        "format", "Putting the text in quotation marks", message.replace(PLACEHOLDER, '"{text}"')
    )
    yield saying("format", "Writing the instruction in one line", " ".join(message.split()))


class Asker(Classifier):
    """Stands for a model, and asks it another question for each text that `marked` has marked.

    So trials count, keep and compare those answers as they do an edit's.
    """

    def __init__(self, model: Classifier) -> None:
        self._model, self._others = model, dict[str, Classifier]()
        self.class_names, self.output = model.class_names, model.output
        self.question, self.by_hypothesis = model.question, model.by_hypothesis
        self.threshold, self.opaque = model.threshold, model.opaque
        self.word_vectors = model.word_vectors  # type: ignore[method-assign]

    def mark(self, question: ModelSettings) -> str:
        """Returns what to put before a text, or raises a UserError if it can't be so asked."""
        mark = f"{_MARK}{files.digest(_as_sent(question))[:12]}{_MARK}"
        if mark not in self._others:
            self._others[mark] = self._model.asking(question)
        return mark

    def predict(self, texts: Sequence[str]) -> Answers:
        return self._model.predict(texts)

    def predict_edits(self, texts: Sequence[str], blank_too: bool = False) -> Answers:
        answers = self.unscored(len(texts))
        for model, rows, own in self._routed(texts):
            answers.probabilities[rows], answers.decisions[rows] = model.predict_edits(own)
        return answers

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        costs = np.zeros(len(texts), int)
        for model, rows, own in self._routed(texts):
            costs[rows] = model.cost(own)
        return costs

    def _routed(self, texts: Sequence[str]) -> Iterator[tuple[Classifier, list[int], list[str]]]:
        marks = [next(filter(text.startswith, self._others), "") for text in texts]
        for mark in dict.fromkeys(marks):
            rows = [row for row, own in enumerate(marks) if own == mark]
            yield self._others.get(mark, self._model), rows, [texts[r][len(mark) :] for r in rows]
