"""Proposes that an added handle, link or harmless sentence changes the answer."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hiconcept_jax.audit.claims import (
    NOT_ENGLISH,
    PUSH_ONLY,
    Claim,
    Doubt,
    Inquiry,
    edit_finding,
    event_words,
    tie_to_class,
    within_budget,
)
from hiconcept_jax.text.edits import links
from hiconcept_jax.text.excerpts import clip
from hiconcept_jax.text.frames import HANDLES, PADDING
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.sample import Sample, in_turns
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import Event

KIND = "sensitivity"
_SEARCHED_ROWS, _SEARCHED_TEXTS, _SEARCH_WORDS = 80, 12, 24
_ADVICE = {
    "handles": "Replace links and handles by one fixed word before predicting, or train on texts "
    "of every class that hold them.",
    "padding": "Anyone who wants this answer can get it so. Train on texts with such sentences "
    "added and the label kept, or judge each sentence by itself.",
}


def propose_additions(sample: Sample) -> Iterator[Inquiry]:
    for topic, additions in (("handles", HANDLES), ("padding", PADDING)):
        if topic == "padding" and not sample.is_english:
            yield Inquiry(KIND, topic, obstacle=NOT_ENGLISH)
        else:
            yield within_budget(KIND, topic, functools.partial(_inquiry, sample, topic, additions))


def _inquiry(sample: Sample, topic: str, additions: Sequence[str]) -> Inquiry:
    # In a pair's second sentence it would be a new claim, which may rightly change the class.
    edits = [
        Edit("append", (own,), field=0 if len(sample.fields) > 1 else None) for own in additions
    ]
    searched = np.array(in_turns(sample.half(False), lambda row: sample.chosen[row].tobytes()))
    searched = searched[:_SEARCHED_ROWS]
    unsure = searched[np.argsort(sample.sureness[searched], kind="stable")]
    rows = in_turns(unsure, lambda row: sample.chosen[row].tobytes())[:_SEARCHED_TEXTS]
    texts = [sample.cut(row, _SEARCH_WORDS) for row in rows]
    after = sample.predictor([edit.apply(text, sample.rng()) for edit in edits for text in texts])
    lacking, before = ~sample.predictor.classes(texts), sample.predictor(texts)
    rises = np.nan_to_num(after.reshape(len(edits), *before.shape) - before) * lacking
    rises = rises.sum(axis=1) / np.maximum(lacking.sum(axis=0), 1)
    best, label = map(int, np.unravel_index(rises.argmax(), rises.shape))

    change, doubt = Change((), edits[best]), Doubt()
    if topic == "handles":  # A link may well be a sign of spam.
        found = [[text[a:b] for a, b in links(text)] for text in sample.rows.texts]
        first = itertools.islice(filter(None, found), _SEARCHED_ROWS)
        deletion = Edit("delete", tuple(dict.fromkeys(itertools.chain(*first))))
        doubt = tie_to_class(
            sample, np.array(list(map(bool, found))), deletion, "a link or a handle", label
        )
    deed = f"Adding “{clip(additions[best], 80)}” at the end"
    report = functools.partial(
        edit_finding,
        sample,
        change=change,
        deed=deed,
        kind=KIND,
        topic=topic,
        details=list(doubt.remarks),
        advice=_ADVICE[topic],
        control="with a neutral word added",
    )
    trial = change.trial(sample, sample.beside(searched, ~sample.chosen[:, label]), Event(label))
    trials = [trial := dataclasses.replace(trial, promise=float(rises.max()))]
    # Any sentence says something, and so may move a model a little. An address says nothing.
    if topic == "handles" and sample.has_confidence:
        push = Event(label, STANDARDS.push * sample.unit)
        trials.append(dataclasses.replace(trial, event=push, least=STANDARDS.least_push_effect))
    claims = [
        Claim(
            f"{deed} {event_words(sample, own.event)[0]}",
            report,
            [own],
            tier=PUSH_ONLY * bool(own.event.push) + doubt.tier,
        )
        for own in trials
    ]
    return Inquiry(KIND, topic, claims, f"Compared {len(edits)} additions.")
