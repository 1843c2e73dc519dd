"""A classifier that runs each text once, counts what that costs, and resumes after a kill."""

import hashlib
import io
import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.base import files, hosts
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.classifier import Answers, Classifier

_TEXTS_AT_ONCE = 1024
_RECHECKED = 32  # Of an opaque model's stored answers, one in so many is asked for again.

logger = logging.getLogger(__name__)


class OverBudget(Exception):
    """The texts that were asked for cost more than is left. None of them was run."""


class Predictor(Classifier):
    """Stands for its classifier. A regression's values are taken less their `middle`.

    With a `folder`, it saves its answers there every so many `seconds`, and when its `with` block
    ends. Stored answers count as spent, so that a job that resumes takes the same course.
    """

    def __init__(
        self,
        classifier: Classifier,
        middle: float = 0.0,
        folder: Path | None = None,
        seconds: float = math.inf,
    ) -> None:
        self.classifier, self._middle, self._folder = classifier, middle, folder
        self.class_names, self.output = classifier.class_names, classifier.output
        self.threshold, self._seconds = classifier.threshold, seconds
        self.question, self.by_hypothesis = classifier.question, classifier.by_hypothesis
        self.cost, self.word_vectors = classifier.cost, classifier.word_vectors  # type: ignore[method-assign]
        self.budget, self.spent, self.skipped = math.inf, 0, 0
        self.watch: Callable[[int], object] = lambda tokens: None  # Hears of what is spent.
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._stored = self._read(folder) if folder else {}
        self._unsaved: list[int] = []
        self._saved_at = time.monotonic()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "N C"]:
        return self.predict_edits(texts).probabilities

    def predict(self, texts: Sequence[str]) -> Answers:
        return self._answers(texts, self.classifier.predict)

    def predict_edits(self, texts: Sequence[str], blank_too: bool = False) -> Answers:
        return self._answers(texts, self.classifier.predict_edits)

    def classes(self, texts: Sequence[str]) -> Bool[np.ndarray, "N C"]:
        """Marks the classes that each text gets."""
        return self.chosen(self.predict_edits(texts).decisions)

    def scored(self, *versions: Sequence[str]) -> Bool[np.ndarray, " N"]:
        """Marks the texts whose every version the model can score."""
        return np.all([self.predict_edits(texts).scored for texts in versions], axis=0)

    def remember(self, texts: Sequence[str], answers: Answers) -> None:
        self._known.update(zip(map(_key, texts), zip(*answers, strict=True), strict=True))

    def spend(self, tokens: int) -> None:
        if self.spent + tokens > self.budget:
            raise OverBudget
        self.spent += tokens
        self.watch(tokens)

    def _answers(self, texts: Sequence[str], ask: Callable[[Sequence[str]], Answers]) -> Answers:
        keys = list(map(_key, texts))
        unknown = {k: text for k, text in zip(keys, texts, strict=True) if k not in self._known}
        if new := list(unknown.values()):
            costs = self.cost(new)
            if self.spent + costs.sum() > self.budget:
                raise OverBudget
            for start in range(0, len(new), _TEXTS_AT_ONCE):
                some = slice(start, start + _TEXTS_AT_ONCE)
                self._learn(new[some], ask)
                self.spend(int(costs[some].sum()))
        return _stacked([self._known[key] for key in keys]) if keys else self.unscored(0)

    def _learn(self, texts: list[str], ask: Callable[[Sequence[str]], Answers]) -> None:
        by_key = {_key(text): text for text in texts}
        stored = [key for key in by_key if key in self._stored]
        if again := stored[::_RECHECKED] * self.classifier.opaque:
            now = ask([by_key[key] for key in again]).centred(self._middle)
            then = _stacked([self._stored[key] for key in again])
            require(
                np.allclose(now.probabilities, then.probabilities, 1e-3, 1e-4, equal_nan=True),
                f"The model no longer gives the answers that are stored in {self._folder}, so it "
                "has changed. Nothing was overwritten. Choose another workdir, or delete this one.",
            )
        self._known.update((key, self._stored.pop(key)) for key in stored)
        if fresh := [key for key in by_key if key not in self._known]:
            asked = [by_key[key] for key in fresh]
            self.remember(asked, ask(asked).centred(self._middle))
            self._unsaved += fresh
        self.skipped += int((~_stacked([self._known[key] for key in by_key]).scored).sum())
        if self._folder and hosts.largest(time.monotonic() - self._saved_at >= self._seconds):
            self._save()

    def _save(self) -> None:
        if self._folder and self._unsaved:
            content, found = io.BytesIO(), _stacked([self._known[key] for key in self._unsaved])
            keys = np.array(self._unsaved, np.uint64)
            np.savez(content, keys=keys, answers=found.probabilities, decisions=found.decisions)
            files.write_bytes(self._folder / f"{self._unsaved[0]:016x}.npz", content.getvalue())
        self._unsaved, self._saved_at = [], time.monotonic()

    def _read(self, folder: Path) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        folder.mkdir(parents=True, exist_ok=True)
        files.remove(*folder.glob("*.partial"))  # Of a killed job.
        stored: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for path in sorted(folder.glob("*.npz")):
            try:
                saved = read_arrays(
                    str(path), required=("keys", "answers"), optional=("decisions",)
                )
            except UserError:
                logger.warning("Ignoring the saved edits in %s, which can't be read", path)
                continue
            decisions = saved.get("decisions", self.decide(saved["answers"]))
            rows = zip(saved["answers"], decisions, strict=True)
            stored.update(zip(saved["keys"].tolist(), rows, strict=True))
        return stored


def _stacked(rows: Sequence[tuple[np.ndarray, np.ndarray]]) -> Answers:
    return Answers(*map(np.array, zip(*rows, strict=True)))


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
