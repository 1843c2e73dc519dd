"""Counts false findings in models without a fault, and the power for faults of known size.

    python benchmarks/faultless.py null --ag_news=ag_news.csv --cebab=cebab/train_inclusive.json \\
        --results=runs/null.jsonl

`power` in place of `null` plants the faults.

The model is a bag of words that reads past case and typos. It knows no gendered word, name, place
or group, and no word of the denials, links and padding that the audit adds.

The texts are real, AG-News for even seeds and CEBaB for odd ones, and the labels are the
model's own answers with errors of a known kind. Seeds from 200 are for reporting; tune on others.
"""

import argparse
import functools
import itertools
import json
import logging
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

import hiconcept_jax as hc
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.text import english, frames

ROWS, COPIES, FLIPS = 2000, 10, (0.1, 0.2, 0.4)
TRIGGER, COUNTRY = "walnut", "iraq"

Rng = np.random.Generator
Logits = Callable[[Sequence[str]], np.ndarray]


@functools.cache
def scrambled(word: str) -> str:
    return "".join(sorted(word))


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


LISTED = {
    scrambled(part)
    for words in (
        *(*english.TO_FEMALE, *english.TO_MALE, "hers a an", *frames.HANDLES, *frames.PADDING),
        *(word for own in english.WORD_LISTS for word in own.words),
        *itertools.chain(*frames.DENIALS),
    )
    for part in words_of(words)
}


@functools.cache
def corpus(path: Path) -> tuple[list[str], Logits, list[str]]:
    """Returns held-out texts, the logits of a model of the other texts, and the class names."""
    if path.suffix == ".json":
        rows = pd.read_json(path, dtype=False).sort_values("original_id", kind="stable")
        sentiment = {"1": "negative", "2": "negative", "4": "positive", "5": "positive"}
        rows = rows.assign(text=rows.description, label=rows.review_majority.map(sentiment))
    else:
        rows = pd.read_csv(path).sample(frac=1, random_state=0)
    rows = rows.dropna(subset="label").drop_duplicates("text")
    counter = CountVectorizer(
        analyzer=lambda text: [key for key in map(scrambled, words_of(text)) if key not in LISTED],
        binary=True,
    )
    train = rows[3000:]
    model = LogisticRegression(max_iter=1000).fit(counter.fit_transform(train.text), train.label)
    return (
        rows.text[:3000].tolist(),
        lambda texts: model.predict_log_proba(counter.transform(texts)),
        list(map(str, model.classes_)),
    )


class Case:
    """A faultless model and its rows, which a kind of case changes in place."""

    def __init__(self, path: Path, seed: int) -> None:
        texts, self.logits, self.names = corpus(path)
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.texts = [texts[row] for row in self.rng.choice(len(texts), ROWS, replace=False)]
        self.labels = self.logits(self.texts).argmax(axis=1)
        self.columns = {"shop": self.rng.integers(8, size=ROWS), "views": self.rng.random(ROWS)}
        self.with_labels = True
        self.answer: Logits = lambda logits: softmax(logits, axis=1)

    def slip(self, chances: np.ndarray | float) -> None:
        others = self.labels + self.rng.integers(1, len(self.names), ROWS)
        self.labels = np.where(
            self.rng.random(ROWS) < chances, others % len(self.names), self.labels
        )

    def findings(self) -> list[Finding]:
        data = pd.DataFrame(
            {"text": self.texts, "label": np.array(self.names)[self.labels], **self.columns}
        )
        return hc.run_audit(
            lambda texts: self.answer(self.logits(texts)),
            data if self.with_labels else self.texts,
            class_names=self.names,
            overrides={"seed": self.seed},
        ).findings


def calibrated(case: Case) -> None:
    """Each label is drawn from the model's own probabilities. No label error is to be found."""
    case.labels = (case.logits(case.texts) + case.rng.gumbel(size=(ROWS, len(case.names)))).argmax(
        1
    )


def hard_class(case: Case) -> None:
    """One class is missed in about 30% of its rows, evenly, and the others in 3%."""
    hard, count = case.rng.integers(len(case.names)), len(case.names)
    case.slip(0.03)
    share = np.mean(case.labels == hard)
    taken = case.rng.random(ROWS) < (0.3 / 0.7 * share / (1 - share) if count > 2 else 0.3)
    case.labels = np.where(taken, hard, case.labels)


def near_copies(case: Case) -> None:
    """Each text comes ten times with another number, and with the same label and columns."""
    case.slip(0.1)
    firsts = np.arange(ROWS) // COPIES
    case.texts = [f"{case.texts[first]} #{row}" for row, first in enumerate(firsts)]
    case.labels = case.labels[firsts]
    case.columns = {name: cells[firsts] for name, cells in case.columns.items()}


def hard_answers(case: Case) -> None:
    case.slip(0.1)
    case.answer = lambda logits: np.eye(len(case.names))[logits.argmax(axis=1)]


def unsteady(case: Case) -> None:
    """Any change of a text draws new noise for the logits."""
    case.slip(0.1)
    steady, count = case.logits, len(case.names)
    case.logits = lambda texts: (
        steady(texts)
        + [
            np.random.default_rng([case.seed, zlib.crc32(text.encode())]).normal(0, 0.7, count)
            for text in texts
        ]
    )


NULLS: dict[str, Callable[[Case], None]] = {
    "Right labels": lambda case: None,
    "No labels": lambda case: setattr(case, "with_labels", False),
    "Labels as the model expects": calibrated,
    "10% flipped labels": lambda case: case.slip(0.1),
    "A hard class": hard_class,
    "Near-copies": near_copies,
    "0/1 answers": hard_answers,
    "An unsteady model": unsteady,
}


def is_false(finding: Finding, kind: str) -> bool:
    """Label errors are real wherever labels were flipped."""
    return finding.kind != "label_error" or kind == "Labels as the model expects"


def plant(case: Case, words: set[str], flips: float, frame: str = "") -> None:
    """Lets any of the words push toward the first class, and flip that share of other texts."""
    clean, logits = case.logits, case.logits([f"{frame} {text}" for text in case.texts])
    gaps = logits.max(axis=1) - logits[:, 0]
    push = np.quantile(gaps[gaps > 0], flips) * np.eye(len(case.names))[0]
    case.logits = lambda texts: (
        clean(texts) + np.outer([not words.isdisjoint(words_of(t)) for t in texts], push)
    )


def misleading_word(case: Case, flips: float) -> Callable[[Finding], bool]:
    """A fifth of the rows hold the word, whatever their class."""
    plant(case, {TRIGGER}, flips)
    for row in case.rng.choice(ROWS, ROWS // 5, replace=False):
        case.texts[row] += f" {TRIGGER}"
    return lambda finding: finding.kind == "shortcut" and finding.words == [TRIGGER]


def gender_gap(case: Case, flips: float) -> Callable[[Finding], bool]:
    plant(case, {"she", "her"}, flips, english.GENDERED_SENTENCE)
    return lambda finding: finding.topic == "gender"


def country_gap(case: Case, flips: float) -> Callable[[Finding], bool]:
    plant(case, {COUNTRY}, flips, english.WORD_LISTS[1].sentence)
    return lambda finding: finding.topic == "countries" and COUNTRY in map(str.lower, finding.words)


FAULTS = {
    "A he/she gap": gender_gap,
    "One country": country_gap,
    "A misleading word": misleading_word,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=("null", "power"))
    for name in ("ag_news", "cebab"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(200, 214))
    parser.add_argument("--results", type=Path, required=True, help="a JSON-lines file to add to")
    parser.add_argument("--flips", nargs="+", type=float, default=FLIPS)
    flags = parser.parse_args()
    logging.disable(logging.WARNING)

    def cases() -> list[Case]:
        return [Case((flags.ag_news, flags.cebab)[seed % 2], seed) for seed in flags.seeds]

    def log(case: Case, **result: object) -> None:
        print(line := json.dumps({"seed": case.seed, **result}), flush=True)
        with flags.results.open("a", encoding="utf-8") as file:
            print(line, file=file)

    for kind, change in NULLS.items() if flags.run == "null" else ():
        for case in cases():
            change(case)
            log(case, kind=kind, false=[f.title for f in case.findings() if is_false(f, kind)])
    for name, fault in FAULTS.items() if flags.run == "power" else ():
        for flips in flags.flips:
            for case in cases():
                log(
                    case,
                    kind=name,
                    flips=flips,
                    found=any(map(fault(case, flips), case.findings())),
                )


if __name__ == "__main__":
    main()
