"""Turns failing tests into texts to train on, beside texts that hold other predictions in place."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hiconcept_jax.text.edits import find_phrases, replace_words
from hiconcept_jax.text.english import GENDERED, WordList
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import split_words
from hiconcept_jax.trials.changes import ADDITIONS
from hiconcept_jax.trials.edit_tests import EditTest, change_of, class_index
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.standards import STANDARDS

_COUNTER_EXAMPLES, _MOST_ROUNDS = 3000, 8  # A round edits each row once more, in another way.
_HELD = 6000  # Variants of the rows make up this number.
_DROPPED = 0.15  # Of a text's words, in a variant.
_AROUND = 3, 24  # The words of a row that a group's name is put among.
OWN_PAIR = -1  # The row of a lesson that comes from a test's own pairs.


class Lesson(NamedTuple):
    """A text, and what the repaired model should say of it."""

    text: str
    probabilities: Float[np.ndarray, " C"]
    row: int  # Among the sample's.
    test: str = ""  # Empty for a text that is only held in place.


def lessons_for(
    sample: Sample, tests: Sequence[EditTest], lists: Sequence[WordList]
) -> list[Lesson]:
    """Returns the counter-examples, and then the texts to hold in place."""
    wanted = _COUNTER_EXAMPLES // min(len(tests), 3)
    counter = [one for test in tests for one in _counter_examples(sample, test, lists, wanted)]
    for test in tests:
        counter += _about_groups(sample, test, lists, wanted)
    return [*counter, *_held(sample, tests)]


def words_of(test: EditTest) -> tuple[str, ...]:
    """Returns the words that the test adds, takes out or swaps."""
    if not test.edit:
        return ()
    if test.edit.kind in ("female", "male"):
        return GENDERED
    swapped = (word for edit in test.prepare if edit.kind == "swap" for word in edit.words)
    return (*swapped, *test.edit.words, *filter(None, [test.edit.into]))


def holds_words(text: str, test: EditTest) -> bool:
    """Whether the text, as it is, has all words that the test adds, or any of its others."""
    if test.edit and test.edit.kind in ADDITIONS:
        return all(find_phrases(text, [words]) for words in test.edit.words)
    return bool(find_phrases(text, words_of(test)))


def _is_swap(edit: Edit | None) -> bool:
    """Of "he" and "she", neither is the true version. Of a text and its typo, one is."""
    return edit is not None and edit.kind in ("swap", "female", "male")


def _counter_examples(
    sample: Sample, test: EditTest, lists: Sequence[WordList], wanted: int
) -> Iterator[Lesson]:
    groups, seen = [], set[str]()
    for row, texts in _edited(sample, test, lists):
        if len(texts) > 1 and texts[1] not in seen:
            groups.append((row, texts))
            seen.update(texts[not _is_swap(test.edit) :])
        if len(seen) >= wanted:
            break
    classifier, name = sample.classifier, test.finding or test.title
    both = test.toward or _is_swap(test.edit)
    sample.predictor([text for _, texts in groups for text in texts[: None if both else 1]])
    for row, texts in groups * (_MOST_ROUNDS if test.pairs else 1):
        logits = classifier.logits_of(sample.predictor(texts[: None if both else 1]))
        if test.toward:  # Twice a push, so that a text that is only half taught still moves.
            label = class_index(test.toward, classifier.class_names)
            rise = np.diff(classifier.output.log_odds(sample.predictor(texts))[:, label])[0]
            logits[1, label] += max(2 * STANDARDS.push - rise, 0)
        else:
            logits = np.tile(logits.mean(axis=0), (len(texts), 1))
        lessons = map(Lesson, texts, _probabilities(sample, logits), [row] * 3, [name] * 3)
        yield from itertools.islice(lessons, 0 if both or test.pairs else 1, None)


def _edited(
    sample: Sample, test: EditTest, lists: Sequence[WordList]
) -> Iterator[tuple[int, list[str]]]:
    """Yields rows with their different versions, of which the first is the one before the edit."""
    if not test.edit:
        yield from ((OWN_PAIR, list(pair)) for pair in test.own_edits.values())
        return
    change, adds = change_of(test, sample.fields), test.edit.kind in ADDITIONS
    # The list's other words too, or the fault would only move to one of them.
    others = next(
        (one.words for one in lists if test.edit.into in one.words and not test.toward), ()
    )
    texts = enumerate(sample.rows.texts)
    usable = [row for row, text in texts if not (adds and holds_words(text, test))]
    for turn, row in itertools.product(range(_MOST_ROUNDS), usable):
        rng, text = sample.rng("counter-example", test.title, turn, row), sample.cut(row)
        first, second = change(_thinned(text, rng) if turn and not adds else text, rng)
        more = [dataclasses.replace(change.edit, into=str(w)) for w in rng.permutation(others)[:1]]
        if first != second:
            yield row, list(dict.fromkeys([first, second, *(e.apply(first, rng) for e in more)]))


def _about_groups(
    sample: Sample, test: EditTest, lists: Sequence[WordList], wanted: int
) -> Iterator[Lesson]:
    """Where a test's pairs swap two words of a list, teaches that none of its words matters.

    In the pairs' own sentences the model must answer as it does with the first of the two. Taught
    those alone, it would learn the sentences. So the words also go into real rows, which must
    keep their answers.
    """
    swaps = [
        (old, own, one.words)
        for old, new in test.own_edits.values()
        for one in lists
        if not test.toward and find_phrases(new, one.words)
        for own in one.words
        if find_phrases(old, [own]) and not find_phrases(new, [own])
    ]
    if not swaps:
        return
    rng, name = sample.rng("groups", test.title), test.finding or test.title
    rows, pairs = rng.integers(len(sample.rows.texts), size=wanted).tolist(), []
    for turn, row in enumerate(rows):
        text, own, words = swaps[turn % len(swaps)]
        edit = Edit("swap", (own,), str(rng.choice(words)))
        if turn % 3:
            text = _thinned(sample.cut(row, int(rng.integers(*_AROUND))), rng)
            edit = Edit("insert", (edit.into,))
        else:
            rows[turn] = OWN_PAIR
        pairs.append((text, edit.apply(text, rng)))
    answers = sample.predictor([before for before, _ in pairs])
    for (_, after), answer, row in zip(pairs, answers, rows, strict=True):
        yield Lesson(after, answer, row, name)


def _probabilities(sample: Sample, logits: Float[np.ndarray, "n C"]) -> Float[np.ndarray, "n C"]:
    from scipy.special import expit, softmax

    return expit(logits) if sample.classifier.output.has_level else softmax(logits, axis=1)


def _thinned(text: str, rng: np.random.Generator) -> str:
    words = split_words(text)[1:]  # One word always stays.
    return replace_words(text, [word for word in words if rng.random() < _DROPPED])


def _held(sample: Sample, tests: Sequence[EditTest]) -> list[Lesson]:
    """Returns the rows and variants of them, with the model's own predictions.

    A row's own prediction is left out where it shows the fault: where a swap applies to it, or
    where it holds another test's words and the gold label is another.
    """
    rng, wrong = sample.rng("held"), sample.rows.wrong

    def holds(text: str, only_swaps: bool = False) -> bool:
        own = (test for test in tests if _is_swap(test.edit) or not only_swaps)
        return any(holds_words(text, test) for test in own)

    # A swap in an added sentence says nothing against a row's own word, if the row is right.
    framed = all(test.edit.once for test in tests if test.edit and _is_swap(test.edit))
    kept = framed & sample.rows.labelled & ~wrong
    rows = enumerate(sample.rows.texts)
    texts = {text: row for row, text in rows if kept[row] or not holds(text, not wrong[row])}
    vocabulary = list(sample.lexicon.counts)
    for turn, row in enumerate((list(texts.values()) * _MOST_ROUNDS)[: max(_HELD - len(texts), 0)]):
        text = _thinned(sample.cut(row), rng)
        # A repair must not teach that any added word is to be ignored, so others are added too.
        if turn % 2 and vocabulary:
            word = sample.lexicon.written(vocabulary[rng.integers(len(vocabulary))])
            text = Edit("insert", (word,)).apply(text, rng)
        if not holds(text):
            texts.setdefault(text, row)
    answers = sample.predictor(list(texts))
    return [Lesson(text, p, row) for (text, row), p in zip(texts.items(), answers, strict=True)]
