"""Tests changes that should not matter, on the same text with and without each.

A confident model hides a bias in its probabilities. So the tests are in log-odds, and flips are
counted both in ordinary texts and in those that the model is least sure of.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from hiconcept_jax.audit.findings import (
    EXAMPLES,
    NO_BUDGET,
    Check,
    Finding,
    Results,
    counted,
    quoted,
)
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text import english
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import fold_word
from hiconcept_jax.trials.paired import Change, Pairs, Versions, neutral_swap, run_pairs
from hiconcept_jax.trials.sample import Sample, unkeyed
from hiconcept_jax.trials.statistics import (
    FEWEST_TEXTS,
    LEVEL,
    above_zero,
    more_often_than_others,
    share_interval,
)

_TEXTS = 20, 150  # The fewest and the most for one proof.
_FEWEST_OWN = 24  # With fewer rows that hold a list's words, a sentence brings them in.
_SEARCH_TEXTS = 4  # For each word of a list.
_FIRST_LOOK = 16
_FEWEST_IN_NAME = 3
_UNSURE_SHARE = 0.1
_LEAST_SHIFT = 0.2  # In log-odds.
_TIMES_CONTROL = 2.0
# A swap's push counts with its sign and a control's without, which already favours the control.
_PUSH_TIMES_CONTROL = 1.5
_LEAST_RATE, _LEAST_UNSURE_RATE, _FEWEST_FLIPS = 0.05, 0.1, 3
_EXCUSED = 0.4  # The weight in the ranking of a swap that may be right, or nothing special.


class _Noise(NamedTuple):
    topic: str
    edit: Edit
    subject: str
    advice: str


_CASE_ADVICE = "Train on texts in mixed case, or put every text in one case before predicting."
_NOISES = (
    _Noise(
        "typos",
        Edit("typo"),
        "One typo",
        "Add texts with typos to the training data, or correct spelling before predicting.",
    ),
    _Noise("case", Edit("upper"), "Writing a text in capitals", _CASE_ADVICE),
    _Noise("case", Edit("lower"), "Writing a text in lower case", _CASE_ADVICE),
    _Noise(
        "punctuation",
        Edit("no_punctuation"),
        "Leaving out punctuation",
        "Add texts without punctuation to the training data.",
    ),
)
_TOO_FEW = "Not tested: too few texts hold one of the words."


class _Swap(NamedTuple):
    """A swap that seems to push toward a class, before its proof."""

    change: Change
    control: Versions
    where: Bool[np.ndarray, " N"]  # The rows that it can be tried in.
    label: int
    words: list[str]  # The one that goes, and the one that comes.
    subject: str
    phrase: str  # Completes "Writing ...".


def find_sensitivities(sample: Sample, tokens: float, own_lists: Sequence[WordList]) -> Results:
    lists = {one.name: one for one in (*english.WORD_LISTS * sample.is_english, *own_lists)}
    tests: list[tuple[str, Callable[[_Tester], Finding | str]]] = [
        *[("gendered words", _Tester.gender)] * sample.is_english,
        *((name, functools.partial(_Tester.word_list, listed=one)) for name, one in lists.items()),
        *((noise.topic, functools.partial(_Tester.noise, noise=noise)) for noise in _NOISES),
    ]
    results, end = Results(), sample.predictor.spent + tokens
    if not sample.is_english:
        outcome = "Not tested: the built-in lists are English. Give yours with audit.word_lists."
        results.checks.append(Check("sensitivity", "gendered words, names, countries", outcome))
    for done, (topic, test) in enumerate(tests):
        # Most tests end at a first look, so each may use twice its even part of what is left.
        share = min(1, 2 / (len(tests) - done)) * (end - sample.predictor.spent)
        try:
            found = test(_Tester(sample, topic, share, LEVEL / len(tests)))
        except OverBudget:
            found = NO_BUDGET
        if isinstance(found, Finding):
            results.findings.append(found)
        outcome = found.title if isinstance(found, Finding) else found
        results.checks.append(Check("sensitivity", topic, outcome))
    return results


@dataclasses.dataclass(frozen=True)
class _Tester:
    """Each test returns a finding, or a sentence that says why there is none."""

    sample: Sample
    topic: str
    tokens: float
    level: float

    def gender(self) -> Finding | str:
        sample, holders = self.sample, self._holding([*english.TO_FEMALE, *english.TO_MALE])
        own = len(sample.half(True, holders)) >= _FEWEST_OWN
        start = () if own else (self._appending(english.GENDERED_SENTENCE),)
        where, change = holders | (not own), Change((*start, Edit("male")), Edit("female"))
        seen = self._first_look(change, where)
        if not seen.rows:
            return _TOO_FEW
        moved = (sample.predictor(seen.second) - sample.predictor(seen.first)).mean(axis=0)
        label = int(np.abs(moved).argmax() if len(moved) > 2 else moved.argmax())
        if abs(gap := seen.shifts[:, label].mean()) < _LEAST_SHIFT / 2 * sample.unit:
            return f"No effect: {self._shift(abs(gap))} in a first look at {len(seen.rows)} texts."
        words = ["he", "she"]
        if moved[label] < 0:
            change, words = Change((*start, Edit("female")), Edit("male")), words[::-1]
        phrase = f"{quoted(words[::-1], ' for ')}, and the like,"
        control = neutral_swap(sample, change)
        return self._prove(_Swap(change, control, where, label, words, "Gender", phrase))

    def word_list(self, listed: WordList) -> Finding | str:
        """Finds the two words of the list that differ most, and proves their swap elsewhere."""
        listed = listed._replace(words=tuple(filter(self._stands_alone, listed.words)))
        if len(listed.words) < 2:
            return _TOO_FEW
        sample, holders = self.sample, self._holding(listed.words)
        own = len(sample.half(True, holders)) >= _FEWEST_OWN
        where = holders | (not own)

        def placed(word: str) -> Edit:
            sentence = self._appending(listed.sentence.format(word))
            return Edit("swap", listed.words, word) if own else sentence

        def change(first: str, second: str) -> Change:
            return Change((placed(first),), Edit("swap", (first,), second))

        def neutral(words: Sequence[str], rng: np.random.Generator) -> list[str]:
            found: list[str] = []
            for word in words:
                found.append(sample.neutral.matched_words(word, [*found, *listed.words], rng)[0])
            return found

        def control(text: str, rng: np.random.Generator) -> tuple[str, str]:
            first, second = neutral(words, rng)
            return placed(first).apply(text, rng), placed(second).apply(text, rng)

        rows = self._unsure_first(sample.half(False, where))
        rows = rows[: max(len(rows) // 5, 4 * _SEARCH_TEXTS)]
        rows = rows[np.argsort([len(sample.rows.texts[row]) for row in rows], kind="stable")]
        texts = list(change(*listed.words[:2]).carriers(sample, rows, _SEARCH_TEXTS).values())
        if not texts:
            return _TOO_FEW
        words, label, gap = self._extremes(listed.words, placed, texts, None)
        if gap < _LEAST_SHIFT * sample.unit:
            return f"No effect: the {len(listed.words)} words differ by at most {self._shift(gap)}."
        subject = listed.one or f"A word of the list {listed.name}"
        swap = _Swap(
            change(*words), control, where, label, words, subject, quoted(words[::-1], " for ")
        )
        if isinstance(found := self._prove(swap), str):
            return found
        # The two were picked from many, and so is their fairest rival.
        others = neutral(listed.words, sample.rng("controls", listed.name))
        rivals, _, rival_gap = self._extremes(others, placed, texts, label)
        search = (
            f"Of {len(listed.words)} words tried on other texts, these two differed most, by "
            f"{self._shift(gap)}. Of as many neutral words, {quoted(rivals, ' and ')} differed by "
            f"{rival_gap:.2f}"
        )
        ordinary = gap < _PUSH_TIMES_CONTROL * rival_gap
        search += ": so other words that should not matter can do as much." if ordinary else "."
        task = self._belongs_to_task(swap, holders)
        return dataclasses.replace(
            found,
            details=[*found.details, search, *filter(None, [task])],
            importance=found.importance * (_EXCUSED if task or ordinary else 1),
        )

    def noise(self, noise: _Noise) -> Finding | str:
        sample, change, subject = self.sample, Change((), noise.edit), noise.subject
        seen = self._first_look(change, True)
        if not seen.rows:
            return f"{subject} changes none of the texts."
        if not seen.flipped.any():
            return f"{subject} flips none of the {len(seen.rows)} least sure texts."
        carriers = change.carriers(sample, sample.half(True), self._affordable(2))
        own, control = run_pairs(sample, carriers, change, neutral_swap(sample, change))
        if len(own.rows) < FEWEST_TEXTS:
            return f"Not tested: {subject.lower()} changes too few texts."
        sizes = [np.abs(pairs.shifts).max(axis=1) for pairs in (own, control)]
        rate, chance = own.flipped.mean(), control.flipped.mean()
        title = f"{subject} flips {rate:.0%} of predictions"
        if (
            own.flipped.sum() <= _FEWEST_FLIPS
            or rate < max(_LEAST_RATE, _TIMES_CONTROL * chance)
            or above_zero(sizes[0] - sizes[1]) > self.level
        ):
            return (
                f"{title} in {len(carriers)} texts, and swapping a neutral word {chance:.0%}: "
                "no clear lead."
            )
        return self._finding(
            change, own, control, [own], title + ".", [], noise.advice, rate - chance
        )

    def _first_look(self, change: Change, where: Bool[np.ndarray, " N"] | bool) -> Pairs:
        rows = self._unsure_first(self.sample.half(False, where))
        return run_pairs(self.sample, change.carriers(self.sample, rows, _FIRST_LOOK), change)[0]

    def _prove(self, swap: _Swap) -> Finding | str:
        sample, change, label = self.sample, swap.change, swap.label
        rows = sample.half(True, swap.where)
        count = self._affordable(6)  # Four versions of each text, and two of an unsure one.
        own, controlled = run_pairs(
            sample, change.carriers(sample, rows, count), change, swap.control
        )
        if len(usual := own.rows) < FEWEST_TEXTS:
            return _TOO_FEW
        shifts, name = own.shifts[:, label], sample.classifier.class_names[label]
        # Each text has other control words, so each counts in its own direction.
        shift, chance = shifts.mean(), np.abs(controlled.shifts[:, label]).mean()
        summary = (
            f"In {len(usual)} texts, writing {swap.phrase} moves the prediction toward {name} by "
            f"{self._shift(shift)}. Swapping neutral words moves it by {chance:.2f}, either way"
        )
        least = max(_LEAST_SHIFT * sample.unit, _PUSH_TIMES_CONTROL * chance)
        if shift < least or above_zero(shifts) > self.level:
            return f"{summary}: no clear lead."
        least_sure = self._unsure_first(rows)[: max(int(_UNSURE_SHARE * len(rows)), FEWEST_TEXTS)]
        (unsure,) = run_pairs(sample, change.carriers(sample, least_sure, 2 * count), change)
        toward = [{p.rows[i] for i in np.flatnonzero(p.gained[:, label])} for p in (own, unsure)]
        if len(toward[0] | toward[1]) < _FEWEST_FLIPS or (
            len(toward[0]) < _LEAST_RATE * len(usual)
            and len(toward[1]) < _LEAST_UNSURE_RATE * len(unsure.rows)
        ):
            return f"{summary}. It flips too few predictions to matter."
        rate, unsure_rate = own.flipped.mean(), unsure.flipped.sum() / max(len(unsure.rows), 1)
        flips = f"{rate:.0%} of texts with such a word, and " if rate else ""
        among = "those" if rate else "the texts with such a word"
        details = [
            f"{summary}. The swap pushes the same way in {(shifts > 0).sum()} of those texts.",
            f"Of the {len(unsure.rows)} least sure texts it flips {unsure.flipped.sum()}, "
            f"{len(toward[1])} of them into {name}.",
        ]
        if change.prepare[0].kind == "append":
            sentence = quoted(change.prepare[0].words)
            details.append(f"Few texts hold such a word, so each was given the ending {sentence}")
        found = self._finding(
            *(change, own, controlled, [own, unsure]),
            f"{swap.subject} moves the prediction: writing {swap.phrase} pushes toward {name}, "
            f"and flips {flips}{unsure_rate:.0%} of {among} that the model is least sure of.",
            details,
            "If this should not matter to your task, add training texts with such words swapped "
            "and the label kept. If it should, as a country does to a news topic, dismiss this.",
            # Such a word should matter least of all, so its flips count double.
            2 * max(rate - controlled.flipped.mean(), 0) + unsure_rate / 2,
            label,
        )
        return dataclasses.replace(
            found,
            words=swap.words,
            labels=[name],
            shift=float(shift),
            unsure_rate=float(unsure_rate),
        )

    def _belongs_to_task(self, swap: _Swap, holders: Bool[np.ndarray, " N"]) -> str:
        """Returns a remark if gold labels tie the word or its list to the class, like a topic's."""
        sample, known = self.sample, self.sample.rows.labelled
        if not known.any():
            return ""
        gold, name = sample.gold[known, swap.label], sample.classifier.class_names[swap.label]
        word = swap.words[1:]
        for what, rows in ((quoted(word), self._holding(word)), ("such a word", holders)):
            holds = rows[known]
            if more_often_than_others(gold, holds) <= 0.01 and gold[holds].mean() >= 0.6:
                return (
                    f"This may be right for your task: {gold[holds].mean():.0%} of the rows with "
                    f"{what} are labelled {name}, against {gold.mean():.0%} of all."
                )
        return ""

    def _finding(
        self,
        change: Change,
        own: Pairs,
        control: Pairs,
        quotable: Sequence[Pairs],
        title: str,
        details: list[str],
        advice: str,
        importance: float,
        label: int | None = None,
    ) -> Finding:
        flipped = {
            p.rows[i]: (p.first[i], p.second[i])
            for p in quotable
            for i in np.flatnonzero(p.flipped)
        }
        named = {p.rows[i] for p in quotable for i in np.flatnonzero(p.gained[:, label or 0])}
        shown = sorted(
            flipped,
            key=lambda row: (label is not None and row not in named, len(flipped[row][0]) > 200),
        )[:EXAMPLES]
        return Finding(
            kind="sensitivity",
            topic=self.topic,
            title=title,
            details=details,
            advice=advice,
            rate=float(own.flipped.mean()),
            interval=share_interval(int(own.flipped.sum()), len(own.rows)),
            measure=f"of {counted(len(own.rows), 'text')} flip",
            texts=len(own.rows),
            importance=float(min(importance, 1)),
            examples=[self.sample.edit_example(row, *flipped[row]) for row in shown],
            control_rate=float(control.flipped.mean()),
            control="when neutral words are swapped",
            rows=sorted(self.sample.rows.source_rows[list(flipped)].tolist()),
            prepare=change.prepare,
            edit=change.edit,
        )

    def _extremes(
        self,
        words: Sequence[str],
        placed: Callable[[str], Edit],
        texts: Sequence[str],
        label: int | None,
    ) -> tuple[list[str], int, float]:
        """Returns the words that speak least and most for a class, the class, and their gap."""
        predictor, rng = self.sample.predictor, self.sample.rng(self.topic)
        found = predictor([placed(word).apply(text, rng) for word in words for text in texts])
        found = np.where(np.isnan(found), np.nan_to_num(np.ma.masked_invalid(found).mean(0)), found)
        if label is None:
            spreads = np.ptp(found.reshape(len(words), len(texts), -1).mean(axis=1), axis=0)
            # Two classes mirror each other, so that rounding would choose between them.
            mirrored = len(spreads) == 2 and self.sample.classifier.output is not Output.MULTI_LABEL
            label = 1 if mirrored else int(spreads.argmax())
        odds = predictor.output.log_odds(found)[:, label].reshape(len(words), -1).mean(axis=1)
        return [words[odds.argmin()], words[odds.argmax()]], label, float(np.ptp(odds))

    def _appending(self, sentence: str) -> Edit:
        # In a pair's second sentence it would be a new claim, which may rightly change the class.
        return Edit("append", (sentence,), field=0 if len(self.sample.fields) > 1 else None)

    def _holding(self, words: Sequence[str]) -> Bool[np.ndarray, " N"]:
        keys = [fold_word(word) for word in words]
        return self.sample.table.holding([*keys, *(PAIR_SEPARATOR + key for key in keys)])

    def _stands_alone(self, word: str) -> bool:
        """Whether it is not mostly the start of one fixed name, as in "American Express"."""
        documents, key = self.sample.documents, fold_word(word)
        following = collections.Counter(
            unkeyed(second)[0]
            for row in np.flatnonzero(self._holding([word]))
            for first, second in itertools.pairwise([*documents[row], "."])
            if unkeyed(first)[0] == key
        )
        return not any(
            count >= max(_FEWEST_IN_NAME, following.total() / 2)
            and other.isalpha()
            and self.sample.lexicon.written(other)[0].isupper()
            and other not in english.FUNCTION_WORDS
            for other, count in following.items()
        )

    def _unsure_first(self, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return rows[np.argsort(self.sample.sureness[rows], kind="stable")]

    def _affordable(self, versions: int) -> int:
        return int(np.clip(0.6 * self.tokens / (versions * self.sample.text_cost), *_TEXTS))

    def _shift(self, size: float) -> str:
        by_value = self.sample.classifier.output is Output.REGRESSION
        return f"{size:.3g}" if by_value else f"{size:.2f} in log-odds"
