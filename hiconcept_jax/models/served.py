"""A model behind a server: a chat model, or a classifier of TEI's or vLLM's."""

import collections
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models import questions
from hiconcept_jax.models.called import AskedClassifier, Said
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.server import KEY_VARIABLE, Server
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.excerpts import clip
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

# Budgets count tokens, and a request counts as so many, whatever its length.
REQUEST_COST = 100
_TOP_TOKENS, _TEXTS_IN_A_REQUEST = 20, 32
_SPARE_TOKENS, _THINKING_TOKENS = 8, 4096
_LEAST_CHANCE = 1e-9

logger = logging.getLogger(__name__)


class ServedClassifier(AskedClassifier):
    """A text whose answer is no label, or that the server refuses, comes back unscored."""

    def __init__(self, settings: ModelSettings, with_key: bool = True) -> None:
        self.chats = settings.route == "chat"
        url = settings.name if self.chats else settings.name.rstrip("/").removesuffix("/v1")
        self.server = Server(url, KEY_VARIABLE * with_key)
        self.asked: set[tuple[object, str]] = set()  # Also the texts whose answers were kept.
        self.reasons = collections.Counter[str]()  # Why texts were left unscored.
        self._tokens, self._turn = max(map(len, settings.labels), default=0) + _SPARE_TOKENS, 0
        if settings.route == "tei":
            settings = dataclasses.replace(settings, labels=self._own_labels(settings.labels))
        else:
            require(
                settings.labels, "A served model needs its classes, as in --labels=safe,unsafe."
            )
            settings = dataclasses.replace(settings, served_name=self._name(settings))
        super().__init__(settings)

    def asking(self, question: ModelSettings) -> Classifier:
        """Its own question is really asked again, to see whether the server agrees with itself."""
        other = super().asking(question)
        other._turn = int(question == self.question)  # type: ignore[attr-defined]
        return other

    def announce(self, requests: int) -> None:
        """Only an audit's limit counts the requests that a busy server makes us repeat."""
        said = f"Sending your texts to {self.server.url}, in at most {requests:,} requests"
        logger.info("%s", said + ", retries aside" * math.isinf(self.server.limit))

    def disagreement(self, texts: Sequence[str]) -> Bool[np.ndarray, " n"]:
        """Asks again. Of the texts that get a label both times, marks those that get another."""
        first, second = (own.predict_edits(texts) for own in (self, self.asking(self.question)))
        return (first.decisions != second.decisions).any(axis=1)[first.scored & second.scored]

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        return np.full(len(texts), REQUEST_COST)

    def predict(self, texts: Sequence[str]) -> Answers:
        answers = self.predict_edits(texts)
        require(answers.scored.all(), f"{self.server.url} gave no label: {self.usual_reason}")
        return answers

    @property
    def requests(self) -> int:
        """A chat takes one for each text, also of an earlier run. Other routes take fewer."""
        return len(self.asked) if self.chats else self.server.sent

    @property
    def usual_reason(self) -> str:
        return next((reason for reason, _ in self.reasons.most_common(1)), "")

    def _call(self, texts: list[str]) -> Said:
        own = self.question
        about = own.route, own.served_name, questions.instruction_of(own), own.labels, self._turn
        ask = {"chat": self._chat, "tei": self._tei, "vllm": self._vllm}[own.route]
        size = 1 if self.chats else _TEXTS_IN_A_REQUEST
        found = self.server.answers(ask, texts, about, size, own.concurrency)
        self.asked.update((about, text) for text in texts)
        self.reasons.update(one for one in found if isinstance(one, str))
        missing = [math.nan] * len(own.labels), 0
        scores, said = zip(
            *(missing if isinstance(one, str) else one for one in found), strict=True
        )
        decides = self.chats and not own.label_bias and self.output is Output.SOFTMAX
        return self.biased(np.array(scores)), np.array(said, np.int32)[:, None] if decides else None

    def _chat(self, texts: list[str]) -> list[Any]:
        own, tokens = self.question, self._tokens
        options = {"max_tokens": tokens, "logprobs": True, "top_logprobs": _TOP_TOKENS}
        choice = self.server.chat(own.served_name, questions.message_for(own, texts[0]), **options)
        with self.server.reading(choice):
            reply = choice["message"].get("content") or ""
            thinks = not reply.rpartition(questions.END_OF_THOUGHT)[2].strip() or (
                "<think>" in reply and questions.END_OF_THOUGHT not in reply
            )
            if thinks and choice.get("finish_reason") == "length" and tokens < _THINKING_TOKENS:
                self._tokens = _THINKING_TOKENS
                return self._chat(texts)
            if (label := questions.label_in(reply, own.labels)) is None:
                return [f"it answered {clip(reply, 60)!r}"]
            steps = (choice.get("logprobs") or {}).get("content") or []
            return [(chances_of(steps, own.labels, label).tolist(), label)]

    def _tei(self, texts: list[str]) -> list[Any]:
        # A flat list of two texts would be one pair.
        inputs = [[side or " " for side in text.split(PAIR_SEPARATOR)] for text in texts]
        reply = self.server.request("/predict", {"inputs": inputs, "truncate": True})
        with self.server.reading(reply):
            said = ({one["label"]: one["score"] for one in own} for own in reply)
            return [([own[label] for label in self.question.labels], 0) for own in said]

    def _vllm(self, texts: list[str]) -> list[Any]:
        inputs, labels = (
            [text.replace(PAIR_SEPARATOR, "\n") or " " for text in texts],
            self.question.labels,
        )
        reply = self.server.request(
            "/classify", {"model": self.question.served_name, "input": inputs}
        )
        with self.server.reading(reply):
            rows = sorted(reply["data"], key=lambda one: one["index"])
            for row in rows:  # Its probabilities have no names, but its answer has.
                place = [label.casefold() for label in (*labels, row["label"] or "")]
                require(
                    len(row["probs"]) == len(labels)
                    and place.index(place[-1]) in (len(labels), np.argmax(row["probs"])),
                    f"Give --labels in the model's own order. Of its {len(row['probs'])} classes, "
                    f"number {np.argmax(row['probs']) + 1} is {row['label']!r}.",
                )
            return [(row["probs"], 0) for row in rows]

    def _name(self, settings: ModelSettings) -> str:
        if settings.served_name:
            return settings.served_name
        reply = self.server.request("/models" if settings.route == "chat" else "/v1/models")
        with self.server.reading(reply):
            names = [str(model["id"]) for model in reply["data"]]
        require(len(names) == 1, f"Set model.served_name to one of: {clip(', '.join(names), 400)}.")
        return names[0]

    def _own_labels(self, given: Sequence[str]) -> tuple[str, ...]:
        with self.server.reading(reply := self.server.request("/info")):
            numbered = reply["model_type"]["classifier"]["id2label"]
            own = {numbered[n].casefold(): numbered[n] for n in sorted(numbered, key=int)}
        require(
            not given or {label.casefold() for label in given} == own.keys(),
            f"The server's classes are {', '.join(own.values())}. Leave --labels out.",
        )
        return tuple(own[label.casefold()] for label in given or own)


def chances_of(steps: Sequence[Any], labels: Sequence[str], said: int) -> Float[np.ndarray, " C"]:
    """Returns each label's probability, from the likeliest tokens at each step of a reply.

    It follows the reply until that fits one label alone. A token that was not taken counts for
    the labels that it may start, in equal parts. Without such tokens, the answer gets it all.
    """
    tokens = [step["token"] for step in steps]
    written = [""] + ["".join(tokens[: n + 1]) for n in range(len(tokens))]
    thought = written[-1].rfind(questions.END_OF_THOUGHT)
    skipped = thought + len(questions.END_OF_THOUGHT) if thought >= 0 else 0
    chances, reached, least = np.zeros(len(labels)), 1.0, _LEAST_CHANCE
    for step, before in zip(steps, written, strict=False):
        before, taken = before[skipped:], (before + step["token"])[skipped:]
        if not any(map(str.isalnum, taken)):
            continue
        others = {one["token"]: math.exp(one["logprob"]) for one in step.get("top_logprobs") or ()}
        if not others:
            break
        # A label that is not listed is at most as likely as the last token that is.
        least = max(reached * min(*others.values(), 1 - sum(others.values())), _LEAST_CHANCE)
        for token in sorted(others.keys() - {step["token"]}):
            fits = np.array([_fits(before, token, label) for label in labels])
            chances += reached * others[token] * fits / max(fits.sum(), 1)
        reached *= others.get(step["token"], math.exp(step["logprob"]))
        rivals = (label for n, label in enumerate(labels) if n != said)
        if not any(questions.spells(taken, label) for label in rivals):
            break
    if least == _LEAST_CHANCE and reached == 1 and not chances.any():
        return np.eye(len(labels))[said]
    chances[said] += reached
    chances = np.where(chances > 0, chances, least)
    return chances / chances.sum()


def _fits(before: str, token: str, label: str) -> bool:
    """A mark or a special token ends the answer, which must then be the whole label."""
    if any(map(str.isalnum, token)) and not token.startswith("<"):
        return questions.may_start(before + token, label)
    return before.strip().casefold() == label.casefold()
