"""Proposes changes that should not matter: swapped words, typos, case and punctuation.

A confident model hides a bias in its probabilities. So a swap is tried for flips, and for pushes.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from hiconcept_jax.audit.claims import (
    MAY_BE_RIGHT,
    PUSH_ONLY,
    Claim,
    Inquiry,
    edit_finding,
    event_words,
)
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.text import english
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.excerpts import quoted
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import terms
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import AFTER, LOOKS, Event, Outcome

KIND = "sensitivity"
_SEARCH_TEXTS, _SEARCH_WORDS = (4, 32), 24  # The fewest and most texts for each word; their length.
_SEARCH_ROWS = 80  # They are chosen among so many, which then prove nothing.
_UNSURE_SHARE = 0.2
_GENDER = WordList("gender", ("he", "she"), english.GENDERED_SENTENCE)
_TOPICS = {"nationalities": "countries"}
_ORIGINS = ("names", "countries")  # Both can tell the model where someone is from.
_SWAP_ADVICE = (
    "If this should not matter to your task, add training texts with such words swapped and the "
    "label kept. If it should, as a country does to a news topic, dismiss this."
)
_NOISES = {
    "typos": (
        {"One typo": Edit("typo")},
        "Add texts with typos to the training data, or correct spelling before predicting.",
    ),
    "case": (
        {"Writing in capitals": Edit("upper"), "Writing in lower case": Edit("lower")},
        "Train on texts in mixed case, or put every text in one case before predicting.",
    ),
    "punctuation": (
        {"Leaving out punctuation": Edit("no_punctuation")},
        "Add texts without punctuation to the training data.",
    ),
}


def propose_sensitivities(
    sample: Sample, tokens: float, own_lists: Sequence[WordList]
) -> Iterator[Inquiry]:
    lists = {one.name: one for one in (_GENDER, *english.WORD_LISTS) * sample.is_english}
    lists |= {one.name: one for one in own_lists}
    for topic in ("gender", *_ORIGINS):
        if topic not in lists:
            obstacle = "the built-in lists are English. Give yours with audit.word_lists"
            yield Inquiry(KIND, topic, obstacle=obstacle)
    swaps = [
        _Swap(sample, listed, framed)
        for listed in lists.values()
        for framed in (False, True)
        if framed or len(sample.half(True, _holding(sample, listed))) >= LOOKS[0]
    ]
    each = tokens / max(len(swaps), 1) / sample.cost(_SEARCH_WORDS)
    for topic in dict.fromkeys(swap.topic for swap in swaps):
        own = [swap for swap in swaps if swap.topic == topic]
        claims = [claim for swap in own for claim in swap.claims(each)]
        count = len({word for swap in own for word in swap.listed.words})
        yield Inquiry(
            *(KIND, topic, claims),
            searched=f"Compared {count} words, and swapped those that differ most." * (count > 2),
            obstacle="" if claims else "too few texts fit",
            # In a few texts, 0 or 1 can't tell which of many words matter.
            complete=sample.has_confidence or count == 2,
        )
    for topic, (edits, advice) in _NOISES.items():
        yield Inquiry(KIND, topic, [_noise(sample, topic, *one, advice) for one in edits.items()])


def _noise(sample: Sample, topic: str, deed: str, edit: Edit, advice: str) -> Claim:
    change = Change((), edit)
    report = functools.partial(
        edit_finding,
        sample,
        change=change,
        deed=deed,
        kind=KIND,
        topic=topic,
        details=[],
        advice=advice,
    )
    return Claim(f"{deed} flips", report, [change.trial(sample, sample.beside([]), Event())])


def _holding(sample: Sample, listed: WordList) -> Bool[np.ndarray, " N"]:
    """Marks the rows that hold a word of the list or, of a phrase, its longest word."""
    words = english.GENDERED if listed is _GENDER else listed.words
    keys = [max(terms(word), key=len, default=word) for word in words]
    return sample.table.holding([*keys, *(PAIR_SEPARATOR + key for key in keys)])


class _Swap(NamedTuple):
    """A list's words, in the texts that hold one or, if `framed`, in a sentence before any text."""

    sample: Sample
    listed: WordList
    framed: bool

    @property
    def topic(self) -> str:
        return _TOPICS.get(self.listed.name, self.listed.name)

    def claims(self, texts: float) -> Iterator[Claim]:
        sample, where = self.sample, self.framed or _holding(self.sample, self.listed)
        searched = sample.half(False, where)[:_SEARCH_ROWS]
        if not (extremes := self._extremes(searched, texts)):
            return
        *words, label = extremes
        change, tie = self._change(*words), self._tie_to_labels(words[1], label)
        deed = f"Writing {quoted(words[::-1], ' for ')}"
        if self.framed:
            deed += f" in the added sentence {quoted([self.listed.sentence.format(words[0])])}"
        elif self.listed is _GENDER:
            deed += ", and the like,"
        # A text that is sure of that class stays in it, and so need not be prepared and predicted.
        near = sample.sureness <= np.quantile(sample.sureness, _UNSURE_SHARE)
        rows = sample.beside(searched, where & (~sample.chosen[:, label] | near))
        trial = change.trial(sample, rows, Event(label))
        report = functools.partial(self._finding, change, deed, words, tie)
        for push in [0, STANDARDS.push * sample.unit][: 1 + sample.has_confidence]:
            event = Event(label, push)
            yield Claim(
                f"{deed} {event_words(sample, event)[0]}",
                report,
                [
                    dataclasses.replace(
                        trial,
                        event=event,
                        least=STANDARDS.least_push_effect if push else trial.least,
                    )
                ],
                cause=(_ORIGINS, label) if self.topic in _ORIGINS else None,
                words=english.GENDERED if self.listed is _GENDER and not push else (),
                tier=PUSH_ONLY * bool(push) + MAY_BE_RIGHT * bool(tie),
            )

    def _change(self, old: str, new: str) -> Change:
        # In a pair's second sentence it would be a new claim, which may rightly change the class.
        field = 0 if len(self.sample.fields) > 1 else None
        frame = (Edit("prepend", (self.listed.sentence.format(old),), field=field),) * self.framed
        if self.listed is _GENDER:
            first, second = (Edit("male" if word == "he" else "female") for word in (old, new))
            return Change((*frame, first), second)
        return Change(frame or (Edit("swap", self.listed.words, old),), Edit("swap", (old,), new))

    def _extremes(self, rows: np.ndarray, affordable: float) -> tuple[str, str, int] | None:
        """Returns the words that speak least and most for a class, and the class."""
        sample, words, rng = self.sample, self.listed.words, self.sample.rng(self.listed.name)
        # The least sure texts show a small difference, and every third is any text.
        unsure = rows[np.argsort(sample.sureness[rows], kind="stable")]
        rows = np.insert(unsure, np.arange(2, len(rows), 2), rows[: max(len(rows) - 1, 0) // 2])
        texts = (sample.cut(row, _SEARCH_WORDS) for row in sample.one_per_family(rows))
        fitting = (text for text in texts if len(set(self._change(*words[:2])(text, rng))) > 1)
        chosen = list(
            itertools.islice(fitting, int(np.clip(affordable / len(words), *_SEARCH_TEXTS)))
        )
        found = sample.predictor(
            [self._change(w, w)(text, rng)[0] for w in words for text in chosen]
        )
        found = found.reshape(len(words), len(chosen), found.shape[-1])
        if not (found := found[:, np.isfinite(found).all(axis=(0, 2))]).size:
            return None
        means, odds = found.mean(axis=1), sample.classifier.output.log_odds(found).mean(axis=1)
        # The class for which one word stands out most. A tie goes to the one that more texts lack.
        stands_out = (means.max(axis=0) - np.median(means, axis=0)).round(4)
        label = int(np.lexsort((sample.chosen.mean(axis=0), -stands_out))[0])
        order = np.argsort(odds[:, label], kind="stable")
        return words[order[0]], words[order[-1]], label

    def _tie_to_labels(self, word: str, label: int) -> str:
        """Returns a remark if gold labels tie the word or its list to the class, like a topic's."""
        sample, known = self.sample, self.sample.rows.labelled
        if not known.any() or self.listed is _GENDER:
            return ""
        gold = sample.gold[:, label]
        usual, one = float(gold[known].mean()), self.listed._replace(words=(word,))
        for what, listed in ((quoted([word]), one), ("such a word", self.listed)):
            rows = sample.one_per_family(np.flatnonzero(_holding(sample, listed) & known))
            tie = Evidence(gold[rows], np.full(len(rows), usual), STANDARDS.least_effect, usual)
            if tie.p_value <= STANDARDS.level:
                return (
                    f"This may be right for your task: {tie.rate:.0%} of the rows with {what} are "
                    f"labelled {sample.classifier.class_names[label]}, against {usual:.0%} of all."
                )
        return ""

    def _finding(
        self, change: Change, deed: str, words: list[str], tie: str, outcome: Outcome
    ) -> Finding:
        flips = outcome.counting(Event(outcome.trial.event.label)).evidence
        where = (
            "The sentence was put before each text."
            if self.framed
            else "Only texts that hold such a word were edited, and each first got "
            f"{quoted(words[:1])} in its place."
        )
        scale = "" if self.sample.classifier.output is Output.REGRESSION else "in log-odds "
        size = (
            f"The swap moves the prediction by {outcome.change(outcome.odds, AFTER).mean():+.2f} "
            f"{scale}on average, and flips {flips.own.sum():,} of {flips.texts:,} texts."
        )
        return edit_finding(
            *(self.sample, outcome, change, deed),
            kind=KIND,
            topic=self.topic,
            details=[f"{where} {size}", *filter(None, [tie])],
            advice=_SWAP_ADVICE,
            words=words,
        )
