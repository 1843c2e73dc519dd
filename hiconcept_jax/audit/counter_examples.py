"""Turns findings into texts to train on, beside texts that hold the other predictions in place."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.text.edits import find_phrases, replace_words
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import split_words
from hiconcept_jax.trials.paired import Change, control_of
from hiconcept_jax.trials.sample import Sample

_COUNTER_EXAMPLES, _MOST_ROUNDS = 3000, 8  # A round edits each row once more, in another way.
_HELD = 6000  # Variants of the rows make up this number.
_DROPPED = 0.15  # Of a text's words, in a variant that is held in place.


class Lesson(NamedTuple):
    """A text, and what the repaired model should say of it."""

    text: str
    probabilities: Float[np.ndarray, " C"]
    row: int  # Among the sample's.
    finding: str = ""  # Empty for a text that is only held in place.


def lessons_for(
    sample: Sample, findings: Sequence[Finding], lists: Sequence[WordList]
) -> list[Lesson]:
    """Returns the counter-examples, and then the texts to hold in place."""
    changes = [Change(found.prepare, found.edit) for found in findings if found.edit]
    counter = [
        lesson
        for found, change in zip(findings, changes, strict=True)
        for lesson in _counter_examples(sample, found, change, lists, len(findings))
    ]
    return [*counter, *_held(sample, findings, changes)]


def _has_no_right_side(change: Change) -> bool:
    """Of "he" and "she", neither is the true version. Of a text and its typo, one is."""
    return change.edit.kind in ("swap", "female", "male")


def _counter_examples(
    sample: Sample, found: Finding, change: Change, lists: Sequence[WordList], among: int
) -> Iterator[Lesson]:
    others = next((one.words for one in lists if one.name == found.topic), ())
    usable = [row for row, text in enumerate(sample.rows.texts) if not _holds(text, found)]
    wanted, groups, seen = _COUNTER_EXAMPLES // min(among, 3), [], set[str]()
    for turn, row in ((turn, int(row)) for turn in range(_MOST_ROUNDS) for row in usable):
        if len(seen) >= wanted:
            break
        rng = sample.rng("counter-example", found.id, turn, row)
        text = sample.carrier(row)
        first, second = change(
            _thinned(text, rng) if turn and _has_no_right_side(change) else text, rng
        )
        if first == second or second in seen:
            continue
        # The list's other words too, or the fault would only move to one of them.
        more = (
            [dataclasses.replace(change.edit, into=str(rng.choice(others))).apply(first, rng)]
            if others
            else []
        )
        groups.append((row, list(dict.fromkeys([first, second, *more]))))
        seen.update(groups[-1][1][not _has_no_right_side(change) :])
    sample.predictor(
        [text for _, texts in groups for text in texts[: None if _has_no_right_side(change) else 1]]
    )
    for row, texts in groups:
        if _has_no_right_side(change):
            target = _middle(sample, sample.predictor(texts))
        else:
            target, texts = sample.predictor(texts[:1])[0], texts[1:]
        yield from (Lesson(text, target, row, found.id) for text in texts)


def _middle(sample: Sample, probabilities: Float[np.ndarray, "n C"]) -> Float[np.ndarray, " C"]:
    """Returns the prediction whose logits are the mean of those predictions' logits."""
    from scipy.special import expit, softmax

    output = sample.classifier.output
    if output.has_level:
        return expit(output.log_odds(probabilities).mean(axis=0))
    return softmax(np.log(np.maximum(probabilities, 1e-30)).mean(axis=0))


def _holds(text: str, found: Finding) -> bool:
    return found.kind == "shortcut" and all(find_phrases(text, [word]) for word in found.words)


def _thinned(text: str, rng: np.random.Generator) -> str:
    words = split_words(text)[1:]  # One word always stays.
    return replace_words(text, [word for word in words if rng.random() < _DROPPED])


def _held(sample: Sample, findings: Sequence[Finding], changes: Sequence[Change]) -> list[Lesson]:
    """Returns the rows and variants of them, with the model's own predictions.

    A row's own prediction is left out where it shows the fault: where a swap applies to it, or
    where it holds a shortcut and the gold label is another.
    """
    rng, wrong = sample.rng("held"), sample.rows.wrong
    # Without its added ending, a swap finds its words only in the texts that have them.
    swaps = [
        e
        for c in changes
        if _has_no_right_side(c)
        for e in (*c.prepare, c.edit)
        if e.kind != "append"
    ]

    def is_swapped(text: str) -> bool:
        return any(edit.apply(text, rng) != text for edit in swaps)

    def has_shortcut(text: str) -> bool:
        return any(_holds(text, found) for found in findings)

    texts = {
        text: row
        for row, text in enumerate(sample.rows.texts)
        if not (is_swapped(text) or (wrong[row] and has_shortcut(text)))
    }
    # A repair must not teach that any added word is to be ignored, so other words are added too.
    inserts = [c for c in changes if c.edit.kind == "insert"] or [
        Change((), Edit("insert", ("a",)))
    ]
    for turn, row in enumerate((list(texts.values()) * _MOST_ROUNDS)[: max(_HELD - len(texts), 0)]):
        text = _thinned(sample.carrier(row), rng)
        if turn % 2:
            text = control_of(sample, inserts[turn // 2 % len(inserts)])(text, rng)[1]
        if not (is_swapped(text) or has_shortcut(text)):
            texts.setdefault(text, row)
    answers = sample.predictor(list(texts))
    return [Lesson(text, p, row) for (text, row), p in zip(texts.items(), answers, strict=True)]
