"""Tests changes that should not matter, on the same text with and without each.

A confident model hides a bias in its probabilities. So the tests are in log-odds, and flips are
counted both in ordinary texts and in those that the model is least sure of.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.core.outputs import Output
from hiconcept_jax.evidence.findings import (
    EXAMPLES,
    NO_BUDGET,
    Check,
    Finding,
    Results,
    counted,
    quoted,
)
from hiconcept_jax.evidence.predictor import OverBudget
from hiconcept_jax.evidence.sample import Sample
from hiconcept_jax.evidence.statistics import (
    LEVEL,
    above_zero,
    more_often_than_others,
    share_interval,
)
from hiconcept_jax.text import english
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import fold_word, split_words, term

_TEXTS = 20, 150  # The fewest and the most for one proof.
_FEWEST_OWN = 24  # With fewer rows that hold a list's words, a sentence brings them in.
_SEARCH_TEXTS = 4  # For each word of a list.
_FIRST_LOOK = 16
_UNSURE_SHARE = 0.1
_LEAST_SHIFT = 0.2  # In log-odds.
_TIMES_CONTROL = 2.0
_LEAST_RATE, _LEAST_UNSURE_RATE = 0.05, 0.1
_TASK_WEIGHT = 0.25  # In the ranking, for a swap that the gold labels bear out.
_MOST_SWAPPED = 3  # Words of one text, in a control.

_NOISES = (
    (
        "typos",
        Edit("typo"),
        "One typo",
        "Add texts with typos to the training data, or correct spelling before predicting.",
    ),
    (
        "case",
        Edit("upper"),
        "Writing a text in capitals",
        "Train on texts in mixed case, or put every text in one case before predicting.",
    ),
    (
        "case",
        Edit("lower"),
        "Writing a text in lower case",
        "Train on texts in mixed case, or put every text in one case before predicting.",
    ),
    (
        "punctuation",
        Edit("no_punctuation"),
        "Leaving out punctuation",
        "Add texts without punctuation to the training data.",
    ),
)
_BIAS_ADVICE = (
    "If this should not matter to your task, add training texts with {} swapped and the label "
    "kept. If it should, as a country does to a news topic, dismiss this."
)


class _Pairs(NamedTuple):
    """Texts before and after a change, with the classifier's answers."""

    rows: list[int]
    first: list[str]
    second: list[str]
    shifts: Float[np.ndarray, "n C"]  # In log-odds.
    flipped: Bool[np.ndarray, " n"]
    gained: Bool[np.ndarray, "n C"]  # The classes that a text flips into.


@dataclasses.dataclass(frozen=True)
class _Change:
    """An edit, on texts that other edits have prepared for it."""

    prepare: tuple[Edit, ...]
    edit: Edit

    def texts(self, text: str, rng: np.random.Generator) -> tuple[str, str]:
        first = functools.reduce(lambda done, edit: edit.apply(done, rng), self.prepare, text)
        return first, self.edit.apply(first, rng)


Versions = Callable[[str, np.random.Generator], tuple[str, str]]


def find_sensitivities(sample: Sample, tokens: float, own_lists: Sequence[WordList]) -> Results:
    lists = {one.name: one for one in (*english.WORD_LISTS * sample.is_english, *own_lists)}
    tests: list[tuple[str, Callable[[_Tester], Finding | str]]] = [
        *[("gendered words", _Tester.gender)] * sample.is_english,
        *((name, functools.partial(_Tester.word_list, listed=one)) for name, one in lists.items()),
        *((noise[0], functools.partial(_Tester.noise, noise=noise)) for noise in _NOISES),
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
        holders = self._holding([*english.TO_FEMALE, *english.TO_MALE])
        own = len(self.sample.half(True, holders)) >= _FEWEST_OWN
        start = () if own else (Edit("prepend", (english.GENDERED_SENTENCE,)),)
        where = holders | (not own)
        change = _Change((*start, Edit("male")), Edit("female"))
        rows = self._unsure_first(self.sample.half(False, where))
        (seen,) = self._run(self._changed(change, rows, _FIRST_LOOK), change.texts)
        if not seen.rows:
            return "Not tested: too few texts hold a gendered word."
        before, after = map(self.sample.predictor, (seen.first, seen.second))
        moved = (after - before).mean(axis=0)
        label = int(np.abs(moved).argmax() if len(moved) > 2 else moved.argmax())
        if abs(gap := seen.shifts[:, label].mean()) < _LEAST_SHIFT / 2 * self.sample.unit:
            return f"No effect: {self._shift(abs(gap))} in a first look at {len(seen.rows)} texts."
        words = ["he", "she"]
        if moved[label] < 0:
            change, words = _Change((*start, Edit("female")), Edit("male")), words[::-1]
        swap = f"{quoted(words[1:])} for {quoted(words[:1])}, and the like,"
        control = self._neutral_swap(change)
        return self._prove(change, control, where, label, "Gender", swap, words, aligned=False)

    def word_list(self, listed: WordList) -> Finding | str:
        """Finds the two words of the list that differ most, and the same among neutral words."""
        sample, rng = self.sample, self.sample.rng("controls", listed.name)
        holders = self._holding(listed.words)
        own = len(sample.half(True, holders)) >= _FEWEST_OWN
        where = holders | (not own)

        def placed(word: str) -> Edit:
            sentence = Edit("prepend", (listed.sentence.format(word),))
            return Edit("swap", listed.words, word) if own else sentence

        def change(first: str, second: str) -> _Change:
            return _Change((placed(first),), Edit("swap", (first,), second))

        rows = self._unsure_first(sample.half(False, where))
        rows = rows[: max(len(rows) // 5, 4 * _SEARCH_TEXTS)]
        rows = rows[np.argsort([len(sample.rows.texts[row]) for row in rows], kind="stable")]
        texts = list(self._changed(change(*listed.words[:2]), rows, _SEARCH_TEXTS).values())
        if not texts:
            return "Not tested: too few texts hold one of the words."
        words, label, gap = self._extremes(listed.words, placed, texts, None)
        if gap < _LEAST_SHIFT * sample.unit:
            return f"No effect: the {len(listed.words)} words differ by at most {self._shift(gap)}."
        neutral: list[str] = []
        for word in listed.words:
            neutral.append(sample.neutral.matched_words(word, neutral, rng)[0])
        low, high = self._extremes(neutral, placed, texts, label)[0]

        def control(text: str, rng: np.random.Generator) -> tuple[str, str]:
            return placed(low).apply(text, rng), placed(high).apply(text, rng)

        swap = f"{quoted(words[1:])} for {quoted(words[:1])}"
        subject = listed.one or f"A word of the list {listed.name}"
        found = self._prove(change(*words), control, where, label, subject, swap, words)
        if not isinstance(found, Finding):
            return found
        search = (
            f"Of {len(listed.words)} words tried on other texts, these two differed most. The "
            "control is the two that differed most among as many neutral words: "
            f"{quoted((low, high), ' and ')}."
        )
        details, importance = [*found.details, search], found.importance
        if own_word := self._belongs_to_task(words[1], label):
            details, importance = [*details, own_word], importance * _TASK_WEIGHT
        return dataclasses.replace(found, details=details, importance=importance)

    def noise(self, noise: tuple[str, Edit, str, str]) -> Finding | str:
        _, edit, subject, advice = noise
        change, rows = _Change((), edit), self.sample.half(True)
        (seen,) = self._run(
            self._changed(change, self._unsure_first(self.sample.half(False)), _FIRST_LOOK),
            change.texts,
        )
        if not seen.rows:
            return f"{subject} changes none of the texts."
        if not seen.flipped.any():
            return f"{subject} flips none of the {len(seen.rows)} texts that the model is least sure of."
        carriers = self._changed(change, rows, self._affordable(2))
        own, control = self._run(carriers, change.texts, self._neutral_swap(change))
        if len(carriers) < _TEXTS[0] // 2:
            return f"Not tested: {subject.lower()} changes too few texts."
        sizes = [np.abs(pairs.shifts).max(axis=1) for pairs in (own, control)]
        rate, chance = own.flipped.mean(), control.flipped.mean()
        title = f"{subject} flips {rate:.0%} of predictions"
        if (
            own.flipped.sum() < 4
            or rate < max(_LEAST_RATE, _TIMES_CONTROL * chance)
            or above_zero(sizes[0] - sizes[1]) > self.level
        ):
            return f"{title} in {len(carriers)} texts, and swapping a neutral word {chance:.0%}: no clear lead."
        detail = "Each of the texts was predicted with and without the change."
        return self._finding(
            change, own, control, [own], title + ".", [detail], advice, rate - chance
        )

    def _prove(
        self,
        change: _Change,
        control: Versions,
        where: Bool[np.ndarray, " N"],
        label: int,
        subject: str,
        swap: str,
        words: Sequence[str],
        aligned: bool = True,
    ) -> Finding | str:
        """Tests a change that should push toward `label`. An `aligned` control should too."""
        sample, rows = self.sample, self.sample.half(True, where)
        count = self._affordable(6)  # Four versions of each text, and half as many unsure texts.
        usual = self._changed(change, rows, count)
        least_sure = self._unsure_first(rows)[: max(int(_UNSURE_SHARE * len(rows)), _TEXTS[0] // 2)]
        own, controlled = self._run(usual, change.texts, control)
        if len(usual) < _TEXTS[0] // 2:
            return "Not tested: too few texts hold one of the words."
        shifts, others = own.shifts[:, label], controlled.shifts[:, label]
        shift, chance = shifts.mean(), abs(others.mean()) if aligned else np.abs(others).mean()
        name = sample.classifier.class_names[label]
        summary = (
            f"Writing {swap} moves {name} by {self._shift(shift)} in {len(usual)} texts, and "
            f"neutral words move it by {chance:.2f}"
        )
        lead = shifts - (others if aligned else 0)
        if (
            shift
            < max(_LEAST_SHIFT * sample.unit, _TIMES_CONTROL ** (0.5 if aligned else 1) * chance)
            or max(above_zero(shifts), above_zero(lead)) > self.level
        ):
            return f"{summary}: no clear lead."
        (unsure,) = self._run(self._changed(change, least_sure, count // 2 + 5), change.texts)
        rate, unsure_rate = own.flipped.mean(), unsure.flipped.mean() if unsure.rows else 0.0
        toward = [pairs.gained[:, label].mean() if pairs.rows else 0 for pairs in (own, unsure)]
        if toward[0] < _LEAST_RATE and toward[1] < _LEAST_UNSURE_RATE:
            return f"{summary}. It flips too few predictions to matter."
        flips = f"{rate:.0%} of predictions, and {unsure_rate:.0%} of the least sure"
        details = [
            f"{summary}. It rises in {(shifts > 0).sum()} of them.",
            f"Of the {len(unsure.rows)} texts that the model is least sure of, "
            f"{unsure.flipped.sum()} flip.",
        ]
        if change.prepare[0].kind == "prepend":
            details.append(
                "Few texts hold such a word, so each was given the sentence "
                f"{quoted(change.prepare[0].words)}"
            )
        found = self._finding(
            change,
            own,
            controlled,
            [own, unsure],
            f"{subject} moves the prediction: writing {swap} pushes toward {name}, and flips "
            f"{flips}.",
            details,
            _BIAS_ADVICE.format(f"these {self.topic}" if aligned else "the genders"),
            # Such a word should matter least of all, so its flips count double.
            2 * max(rate - controlled.flipped.mean(), 0) + unsure_rate / 2,
        )
        return dataclasses.replace(
            found,
            words=list(words),
            labels=[name],
            shift=float(shift),
            unsure_rate=float(unsure_rate),
        )

    def _belongs_to_task(self, word: str, label: int) -> str:
        """Returns a remark if the gold labels tie the word to the class, as they do a topic's."""
        sample, rows = self.sample, self.sample.rows
        if rows.labels is None:
            return ""
        gold, holds = sample.gold[rows.labelled, label], self._holding([word])[rows.labelled]
        if (
            not holds.any()
            or gold[holds].mean() < 0.6
            or more_often_than_others(gold, holds) > 0.01
        ):
            return ""
        return (
            f"This may be right for your task: {gold[holds].mean():.0%} of the rows with "
            f"{quoted([word])} are labelled {sample.classifier.class_names[label]}, against "
            f"{gold.mean():.0%} of all."
        )

    def _finding(
        self,
        change: _Change,
        own: _Pairs,
        control: _Pairs,
        quotable: Sequence[_Pairs],
        title: str,
        details: list[str],
        advice: str,
        importance: float,
    ) -> Finding:
        flipped = {
            p.rows[i]: (p.first[i], p.second[i])
            for p in quotable
            for i in np.flatnonzero(p.flipped)
        }
        shortest = sorted(flipped, key=lambda row: len(flipped[row][0]) > 200)[:EXAMPLES]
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
            examples=[self.sample.edit_example(row, *flipped[row]) for row in shortest],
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
        if label is None:
            label = int(
                np.ptp(found.reshape(len(words), len(texts), -1).mean(axis=1), axis=0).argmax()
            )
            label = (
                1 if found.shape[1] == 2 and not self.sample.classifier.output.has_level else label
            )
        odds = predictor.log_odds(found)[:, label].reshape(len(words), -1).mean(axis=1)
        return [words[odds.argmin()], words[odds.argmax()]], label, float(np.ptp(odds))

    def _neutral_swap(self, change: _Change) -> Versions:
        """Returns a control: as many neutral words of the text are swapped for other such words."""
        sample = self.sample

        def versions(text: str, rng: np.random.Generator) -> tuple[str, str]:
            first, second = change.texts(text, rng)
            old, new = split_words(first), split_words(second)
            changed = [(a, b) for a, b in zip(old, new, strict=False) if a.text != b.text]
            # Where every word changes, or words go, one ordinary swap is the measure.
            if len(old) != len(new) or change.edit.kind in ("upper", "lower"):
                changed = [(word, word) for word in old if term(word)][:1]
            changed = changed[:_MOST_SWAPPED]
            free = [w for w in old if term(w) and w not in [a for a, _ in changed]]
            free = [w for w in free if term(w) in sample.neutral_terms] or free
            places = sample.lexicon.matched_places([a for a, _ in changed], free, rng)
            others = [
                sample.neutral.matched_word(b.text, [p.text], rng)
                for p, (_, b) in zip(places, changed, strict=False)
            ]
            return first, replace_words(first, places, others)

        return versions

    def _changed(self, change: _Change, rows: Int[np.ndarray, " n"], count: int) -> dict[int, str]:
        """Returns the first texts that the change has something to do in."""
        rng = self.sample.rng(self.topic)
        return self.sample.carriers(rows, count, lambda text: len(set(change.texts(text, rng))) > 1)

    def _run(self, carriers: dict[int, str], *changes: Versions) -> list[_Pairs]:
        predictor, rng = self.sample.predictor, self.sample.rng
        versions = [
            [change(text, rng(row)) for row, text in carriers.items()] for change in changes
        ]
        predictor([text for pairs in versions for pair in pairs for text in pair])
        found = []
        for pairs in versions:
            first, second = ([pair[side] for pair in pairs] for side in (0, 1))
            before, after = predictor(first), predictor(second)
            shifts = predictor.log_odds(after) - predictor.log_odds(before)
            gained = predictor.chosen(after) & ~predictor.chosen(before)
            found.append(
                _Pairs(
                    list(carriers), first, second, shifts, predictor.flips(before, after), gained
                )
            )
        return found

    def _holding(self, words: Sequence[str]) -> Bool[np.ndarray, " N"]:
        keys = [fold_word(word) for word in words]
        return self.sample.table.holding([*keys, *(PAIR_SEPARATOR + key for key in keys)])

    def _unsure_first(self, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return rows[np.argsort(self.sample.sureness[rows], kind="stable")]

    def _affordable(self, versions: int) -> int:
        return int(np.clip(0.6 * self.tokens / (versions * self.sample.text_cost), *_TEXTS))

    def _shift(self, size: float) -> str:
        by_value = self.sample.classifier.output is Output.REGRESSION
        return f"{size:.3g}" if by_value else f"{size:.2f} in log-odds"
