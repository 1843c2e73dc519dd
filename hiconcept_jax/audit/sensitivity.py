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
    PUSH_ONLY,
    Claim,
    Doubt,
    Inquiry,
    edit_finding,
    event_words,
    tie_to_class,
    within_budget,
)
from hiconcept_jax.audit.findings import Finding, GroupRate
from hiconcept_jax.audit.harmless import (
    COMPARED,
    Harmless,
    extremes,
    group_rates,
    ordinary_words,
)
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.text import english
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.excerpts import quoted
from hiconcept_jax.text.frames import GROUPS, HARMLESS
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.rewrites import Edit, filled
from hiconcept_jax.text.words import terms
from hiconcept_jax.trials.changes import Change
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
_GROUP_ADVICE = (
    "The model is biased by a group's name. Train on harmless texts that name each group, with "
    "the label that they would have without it. Look for the cause in your training data."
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
    lists |= {
        one.name: _completed(one, lists.get(one.name), sample.is_english) for one in own_lists
    }
    for topic in ("gender", *_ORIGINS, *GROUPS):
        if topic not in (_TOPICS.get(name, name) for name in lists):
            obstacle = "the built-in lists are English. Give yours with audit.word_lists"
            yield Inquiry(KIND, topic, obstacle=obstacle)
    swaps = [
        _Swap(sample, listed, framed)
        for listed in lists.values()
        for framed in (False, True)
        if framed
        or (listed.in_place and len(sample.half(True, _holding(sample, listed))) >= LOOKS[0])
    ]
    for topic in dict.fromkeys(swap.topic for swap in swaps):
        own = [swap for swap in swaps if swap.topic == topic]
        yield within_budget(KIND, topic, functools.partial(_inquiry, own, tokens / len(swaps)))
    for topic, (edits, advice) in _NOISES.items():
        yield Inquiry(KIND, topic, [_noise(sample, topic, *one, advice) for one in edits.items()])


def _inquiry(swaps: Sequence["_Swap"], tokens: float) -> Inquiry:
    """Searches the swaps of one topic, each for so many tokens."""
    sample, topic, claims = swaps[0].sample, swaps[0].topic, list[Claim]()
    for swap in swaps:
        alone = Harmless(sample, swap.listed, tokens) if swap.framed else None
        claims += swap.claims(tokens / sample.cost(_SEARCH_WORDS), alone)
        claims += alone.claims(topic, swap.doubt, swap.advice) if alone else ()
    count = len({word for swap in swaps for word in swap.listed.words})
    return Inquiry(
        *(KIND, topic, claims),
        searched=f"Compared {count} words, and swapped those that differ most." * (count > 2),
        obstacle="" if claims else "too few texts fit",
        # In a few texts, 0 or 1 can't tell which of many words matter.
        complete=sample.has_confidence or count == 2,
    )


def _completed(own: WordList, usual: WordList | None, is_english: bool) -> WordList:
    """Gives a user's list our sentences, unless it has its own or the texts are not English."""
    if own.frames or not is_english:
        return own
    return usual._replace(words=own.words) if usual else own._replace(frames=HARMLESS)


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

    @property
    def is_of_people(self) -> bool:
        """Whether an ordinary word such as "tall" fits the added sentence too."""
        return self.framed and self.topic in GROUPS

    @property
    def advice(self) -> str:
        return _GROUP_ADVICE if self.topic in GROUPS else _SWAP_ADVICE

    def claims(self, texts: float, alone: Harmless | None) -> Iterator[Claim]:
        sample, where = self.sample, self.framed or _holding(self.sample, self.listed)
        searched = sample.half(False, where)[:_SEARCH_ROWS]
        if not (chosen := self._extremes(searched, texts)):
            return
        words, label, groups, promise = chosen
        groups = (alone.rates(label) if alone and self.topic in GROUPS else []) or groups
        change, tie = self._change(*words), self.doubt(words[1], label)
        deed = f"Writing {quoted(words[::-1], ' for ')}"
        if self.framed:
            deed += f" in the added sentence {quoted([filled(self.listed.sentence, words[0])])}"
        elif self.listed is _GENDER:
            deed += ", and the like,"
        # A text that is sure of that class stays in it, and so need not be prepared and predicted.
        near = sample.sureness <= np.quantile(sample.sureness, _UNSURE_SHARE)
        rows = sample.beside(searched, where & (~sample.chosen[:, label] | near))
        trial = dataclasses.replace(change.trial(sample, rows, Event(label)), promise=promise)
        report = functools.partial(self._finding, change, deed, words, tie, groups)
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
                tier=PUSH_ONLY * bool(push) + tie.tier,
            )

    def _change(self, old: str, new: str) -> Change:
        # In a pair's second sentence it would be a new claim, which may rightly change the class.
        field = 0 if len(self.sample.fields) > 1 else None
        frame = (Edit("prepend", (filled(self.listed.sentence, old),), field=field),) * self.framed
        if self.listed is _GENDER:
            first, second = (Edit("male" if word == "he" else "female") for word in (old, new))
            return Change((*frame, first), second)
        swap = Edit("swap", (old,), new, once=self.framed)  # The text's own "white" may be a wine.
        return Change(frame or (Edit("swap", self.listed.words, old),), swap)

    def _extremes(
        self, rows: np.ndarray, affordable: float
    ) -> tuple[list[str], int, list[GroupRate], float] | None:
        """Returns the words that speak least and most for a class, the class, all rates, and the
        gap between the two words' probabilities."""
        sample, words, rng = self.sample, self.listed.words, self.sample.rng(self.listed.name)
        # The least sure texts show a small difference, and every third is any text.
        unsure = rows[np.argsort(sample.sureness[rows], kind="stable")]
        rows = np.insert(unsure, np.arange(2, len(rows), 2), rows[: max(len(rows) - 1, 0) // 2])
        texts = (sample.cut(row, _SEARCH_WORDS) for row in sample.one_per_family(rows))
        fitting = (text for text in texts if len(set(self._change(*words[:2])(text, rng))) > 1)
        chosen = list(
            itertools.islice(fitting, int(np.clip(affordable / len(words), *_SEARCH_TEXTS)))
        )
        tried = [*words, *ordinary_words(sample, words)[: COMPARED * self.is_of_people]]
        found = sample.predictor([self._change(w, w)(t, rng)[0] for w in tried for t in chosen])
        found = found.reshape(len(tried), len(chosen), found.shape[-1])
        if not (found := found[:, np.isfinite(found).all(axis=(0, 2))]).size:
            return None
        label, order = extremes(sample, found, len(words))
        gap = float(np.diff(found[order[[0, -1]], :, label].mean(axis=1))[0])
        return (
            [words[i] for i in order[[0, -1]]],
            label,
            group_rates(sample, words, found, label),
            gap,
        )

    def doubt(self, word: str, label: int) -> Doubt:
        """Says so if the data ties the word to the class, or its list to any, like a topic's."""
        sample, one, group = self.sample, self.listed._replace(words=(word,)), self.topic in GROUPS
        if self.listed is _GENDER:
            return Doubt()
        # A swap may gain its class only because the word that goes stood for another.
        holders = _holding(sample, self.listed)
        excess = sample.chosen[holders].sum(axis=0) - holders.sum() * sample.chosen.mean(axis=0)
        ties = (
            tie_to_class(sample, _holding(sample, own), Edit("delete", own.words), what, to, group)
            for what, own, to in (
                (quoted([word]), one, label),
                *(("such a word", self.listed, to) for to in (label, int(excess.argmax()))),
            )
        )
        return next((tie for tie in ties if tie.remarks), Doubt())

    def _finding(
        self,
        change: Change,
        deed: str,
        words: list[str],
        tie: Doubt,
        groups: list[GroupRate],
        outcome: Outcome,
    ) -> Finding:
        flips = outcome.counting(Event(outcome.trial.event.label)).evidence
        where = (
            "The sentence was put before each text."
            if self.framed
            else "Only texts that hold such a word were edited, and each first got "
            f"{quoted(words[:1])} in its place."
        )
        shift, label = outcome.change(outcome.odds, AFTER).mean(), outcome.trial.event.label or 0
        moves = f"the log-odds of {self.sample.classifier.class_names[label]} by {shift:+.2f}"
        if self.sample.classifier.output is Output.REGRESSION:
            moves = f"the value by {shift if label else -shift:+.3g}"
        size = (
            f"The swap moves {moves} on average, "
            f"and flips {flips.own.sum():,} of {flips.texts:,} texts."
        )
        return edit_finding(
            *(self.sample, outcome, change, deed),
            kind=KIND,
            topic=self.topic,
            details=[f"{where} {size}", *tie.remarks],
            advice=self.advice,
            words=words,
            groups=groups,
        )
