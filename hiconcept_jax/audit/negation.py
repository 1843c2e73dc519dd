"""Proposes that two ways to deny the same thing get different answers.

It needs no knowledge of the task. A model that ignores negation, as one of topics may, has no
such fault.
"""

import collections
import dataclasses
import itertools
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool

from hiconcept_jax.audit.claims import (
    NOT_ENGLISH,
    WRITTEN,
    Claim,
    Inquiry,
    written_finding,
    written_trial,
)
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.text import english
from hiconcept_jax.text.excerpts import counted, rate
from hiconcept_jax.text.frames import DENIALS, SUBJECTS
from hiconcept_jax.trials.sample import Sample, in_turns
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import BEFORE, CONTROL, LOOKS, Event, Outcome, Trial, Versions, run

KIND, TOPIC = "sensitivity", "negation"
_SEARCHED, _PROVEN, _ADJECTIVES = 24, 160, 80
_CLAUSE = regex.compile(
    r"""(?:\b(?P<subject>the\ [a-z]+)\ (?P<verb>was|were|is|are)|\b(?:was|is|are|it's|so|very))
    (?:\ (?:very|so|really|too|pretty|quite))*\ (?P<adjective>[a-z]{3,})
    (?=\s*(?:[.,!;]|and\b|but\b|$))""",
    regex.VERBOSE,
)
_AFFIRMED, _DENIED = "{subject} {verb} {adjective}.", "{subject} {verb} not {adjective}."
_UNCHANGED = "{subject} {verb} also {adjective}."


class _Clause(NamedTuple):
    subject: str
    verb: str
    adjective: str

    def said(self, frame: str) -> str:
        text = frame.format(**self._asdict())
        return text[0].upper() + text[1:]


@dataclasses.dataclass(frozen=True, eq=False)
class _Misread(Event):
    """A denial, or as the control its agreeing twin, does not get its plain form's answer."""

    affirmed: Bool[np.ndarray, "N C"] = dataclasses.field(kw_only=True)

    def happens(self, outcome: Outcome, version: int) -> Bool[np.ndarray, " n"]:
        plain = self.affirmed[outcome.rows] if version == CONTROL else outcome.classes[BEFORE]
        return (outcome.classes[version] != plain).any(axis=1)


def propose_negation(sample: Sample) -> Inquiry:
    if not sample.is_english or len(sample.fields) > 1:
        obstacle = NOT_ENGLISH if len(sample.fields) == 1 else "it is for single texts"
        return Inquiry(KIND, TOPIC, obstacle=obstacle)
    halves: list[list[_Clause]] = [[], []]
    for clause in _clauses(sample):  # An adjective lies in one half, and a third of them search.
        halves[zlib.crc32(f"{sample.seed}{clause.adjective}".encode()) % 3 > 0].append(clause)
    searched, proving = halves[0][:_SEARCHED], halves[1][:_PROVEN]
    if min(len(searched), len(proving)) < STANDARDS.fewest_texts:
        return Inquiry(KIND, TOPIC, obstacle="too few texts say that something is so")

    def misreading(clauses: Sequence[_Clause], frames: Sequence[str]) -> Trial:
        """Keeps the clauses in which the model reads a plain "not"."""
        affirmed, denied = (
            sample.predictor.classes([c.said(frame) for c in clauses])
            for frame in (_AFFIRMED, _DENIED)
        )
        kept = (affirmed != denied).any(axis=1)
        own = [
            Versions(*map(c.said, (_DENIED, *frames))) for c in itertools.compress(clauses, kept)
        ]
        return written_trial(own, _Misread(affirmed=affirmed[kept]))

    def lead(frames: Sequence[str]) -> float:
        seen = run(sample, misreading(searched, frames)).evidence
        return seen.rate - seen.control_rate

    frames = max(DENIALS, key=lead)
    misread = misreading(proving, frames)
    if len(misread.rows) < STANDARDS.fewest_texts:
        said = f"A plain “not” changes only {len(misread.rows)} of {len(proving)} clauses."
        return Inquiry(KIND, TOPIC, searched=said, complete=len(proving) >= LOOKS[1])
    plainly = [Versions(*map(c.said, (_AFFIRMED, _DENIED, _UNCHANGED))) for c in proving]
    reads = written_trial(plainly, Event(), STANDARDS.reads_negation)

    def report(outcome: Outcome, reading: Outcome) -> Finding:
        seen = outcome.evidence
        plain, denial, twin = outcome.versions[int(np.argmax(seen.own & ~seen.control))]
        # With the twins too, or a repair would teach that every such frame denies.
        denials = {own.after for own in filter(None, map(misread.versions, misread.rows))}
        pairs = [
            (clause.said(plain_form), clause.said(frame))
            for clause in proving
            if clause.said(frames[0]) in denials
            for plain_form, frame in zip((_DENIED, _AFFIRMED), frames, strict=True)
        ]
        return written_finding(
            sample,
            outcome,
            pairs,
            kind=KIND,
            topic=TOPIC,
            title=f"A denial such as “{denial}” gets another answer than “{plain}” in "
            f"{rate(seen.rate)} of clauses (control: {rate(seen.control_rate)}).",
            details=[
                f"The clauses are made of your texts' own words. A plain “not” changes the answer "
                f"in {rate(reading.evidence.rate)} of them, and only those were counted."
            ],
            advice="Train on texts that deny without a plain “not”, each beside its plain form.",
            measure=f"of {counted(seen.texts, 'such denial')} get another answer",
            control=f"of agreeing forms, as in “{twin}”, are misread",
        )

    claim = Claim(
        f"A denial such as “{proving[0].said(frames[0])}” is misread in",
        report,
        [misread, reads],
        tier=WRITTEN,
    )
    return Inquiry(KIND, TOPIC, [claim], f"Compared {len(DENIALS)} ways to deny.")


def _clauses(sample: Sample) -> list[_Clause]:
    """Returns the texts' own clauses with their strongest adjectives, and then made-up ones."""
    relevance = collections.defaultdict(list)
    for key, density in (pair for own in sample.densities.values() for pair in own.items()):
        relevance[key].append(abs(density))
    found = [m for text in sample.rows.texts for m in _CLAUSE.finditer(text.lower())]
    words = dict.fromkeys(m["adjective"] for m in found if english.may_describe(m["adjective"]))
    strongest = sorted(words, key=lambda w: -sum(relevance[w]) / (len(relevance[w]) + 1))[
        :_ADJECTIVES
    ]
    own = [
        _Clause(*m.group(*_Clause._fields))
        for m in found
        if m["subject"] and english.may_describe(m["subject"][4:]) and m["adjective"] in strongest
    ]
    made = [
        _Clause(SUBJECTS[(turn + place) % len(SUBJECTS)], "was", word)
        for turn in range(len(SUBJECTS))
        for place, word in enumerate(strongest)
    ]
    return in_turns(dict.fromkeys(own + made), lambda clause: clause.adjective)
