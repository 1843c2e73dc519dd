"""What a family of faults proposes, and how all proposals are proven, merged and ranked."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from hiconcept_jax.audit.findings import EXAMPLES, Check, Finding, limit_for
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text.excerpts import counted, quoted, rate
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.text.words import fold_word
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.edit_tests import EditTest
from hiconcept_jax.trials.evidence import Evidence, Status, statuses
from hiconcept_jax.trials.sample import Example, Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import (
    AFTER,
    BEFORE,
    CONTROL,
    LOOKS,
    Event,
    Outcome,
    Trial,
    Versions,
    prove,
)

NO_BUDGET = "audit.budget or audit.calls was spent"
NOT_ENGLISH = "its sentences are English, and the texts are not"
# What each adds to a claim's tier. A flip in a real text matters more than a push, or than a flip
# in a sentence that we wrote.
PUSH_ONLY, WRITTEN, MAY_BE_RIGHT = 2, 1, 3
_ONE_A_TOPIC = ("sensitivity", "prompt")  # The kinds whose claims on a topic are one finding.
_ALSO = "This goes with it: "
_READABLE = range(30, 200)  # The characters of an example.


@dataclasses.dataclass(frozen=True)
class Claim:
    """A fault that a search suspects. It is proven on the other half of the rows."""

    subject: str  # What was tried, to start a sentence with.
    report: Callable[..., Finding]  # Is given the trials' outcomes, once the claim holds.
    trials: Sequence[Trial] = ()  # All must hold. The first gives the figures.
    counts: Evidence | None = None  # In place of trials, where no edit is needed.
    cause: object = None  # Findings of one cause that hit the same rows are one finding.
    words: Collection[str] = ()  # The terms whose weak slices and shortcuts it accounts for.
    # Findings rank by tier, and then by the lower bound. Claims below 0 are also proven first, and
    # must come first.
    tier: int = 0


@dataclasses.dataclass(frozen=True)
class Inquiry:
    """All that is claimed on one topic. It becomes a `Check`."""

    kind: str
    topic: str
    claims: Sequence[Claim] = ()
    searched: str = ""  # What the search did, in a sentence.
    obstacle: str = ""  # Why it could not be made.
    complete: bool = True  # Whether the search would have seen a fault, were there one.


class _Judged(NamedTuple):
    inquiry: Inquiry
    claim: Claim
    outcomes: Sequence[Outcome]
    evidence: Sequence[Evidence]
    status: Status


def judge(
    sample: Sample, inquiries: Sequence[Inquiry], reserve: float = 0
) -> tuple[list[Finding], list[Check]]:
    """Proves all claims at one false discovery rate. `reserve` tokens are left for the reports."""
    claims = [claim for inquiry in inquiries for claim in inquiry.claims]
    sample.predictor.budget -= reserve
    owners = [inquiry for inquiry in inquiries for _ in inquiry.claims]
    topics = [
        id(own if own.kind in _ONE_A_TOPIC else c) for own, c in zip(owners, claims, strict=True)
    ]
    outcomes = prove(sample, [c.trials for c in claims], sum(c.tier < 0 for c in claims), topics)
    sample.predictor.budget += reserve
    evidence = [
        [claim.counts] if claim.counts else [outcome.evidence for outcome in own]
        for claim, own in zip(claims, outcomes, strict=True)
    ]
    judged = list(map(_Judged, owners, claims, outcomes, evidence, statuses(evidence)))
    checks = [_check(one, [j for j in judged if j.inquiry is one]) for one in inquiries]
    return _findings(sample, [one for one in judged if one.status is Status.FOUND]), checks


def _findings(sample: Sample, found: Sequence[_Judged]) -> list[Finding]:
    """Ranks the findings. One that only shows another's fault again becomes a detail of that."""
    ranked = sorted(found, key=lambda one: (one.claim.tier, -one.evidence[0].lower))
    reports = [(one, one.claim.report(*one.outcomes)) for one in ranked]
    kept: list[tuple[_Judged, Finding]] = []
    for one, finding in reports:
        if same := next((old for first, old in kept if _are_one(first, old, one, finding)), None):
            same.written.extend(finding.written)
            if (
                finding.written
                or finding.flags
                or (
                    finding.words != same.words
                    and not any(quoted(finding.words[-1:]) in d for d in same.details[1:])
                )
            ):
                same.details.append(f"{_ALSO}{finding.title}")
        else:
            kept.append((one, finding))
    findings, numbers = [], collections.Counter[str]()
    for _, finding in kept:
        if causes := [other for one, other in kept if _explains(one.claim, other, finding)]:
            causes[0].details.append(f"{_ALSO}{finding.title}")
        else:
            numbers[finding.kind] += 1
            findings.append(
                dataclasses.replace(finding, id=f"{finding.kind}-{numbers[finding.kind]}")
            )
    return findings


def _explains(claim: Claim, own: Finding, other: Finding) -> bool:
    """Whether the other finding is of another kind, and about one of the claim's own words."""
    return (
        other.kind != own.kind
        and other.topic == "word"
        and fold_word(other.words[0]) in claim.words
    )


def _are_one(first: _Judged, old: Finding, second: _Judged, new: Finding) -> bool:
    if first.inquiry is second.inquiry and old.kind in _ONE_A_TOPIC:
        return True
    if first.claim.cause is None or first.claim.cause != second.claim.cause:
        return False
    hits = [set(old.rows), set(new.rows)]
    if first.outcomes:
        own = first.outcomes[0], second.outcomes[0]
        both = np.intersect1d(own[0].rows, own[1].rows)
        hits = [set(np.intersect1d(o.rows[o.evidence.own], both)) for o in own]
    return 0 < len(hits[0] & hits[1]) >= STANDARDS.overlap * min(map(len, hits))


def _check(inquiry: Inquiry, judged: Sequence[_Judged]) -> Check:
    def check(status: Status, sentence: str = "") -> Check:
        return Check(inquiry.kind, inquiry.topic, f"{inquiry.searched} {sentence}".strip(), status)

    tested = [one for one in judged if one.status is not Status.NOT_TESTED]
    if inquiry.obstacle:
        return Check(
            inquiry.kind, inquiry.topic, f"Not tested: {inquiry.obstacle}.", Status.NOT_TESTED
        )
    if judged and not tested:
        lacking = all(not one.outcomes or any(o.exhausted for o in one.outcomes) for one in judged)
        reason = "too few texts fit" if lacking else NO_BUDGET
        if inquiry.kind == "shortcut":  # Its search is a test too, of all the other words.
            return check(Status.UNDECIDED, f"Its suspects were not tested: {reason}.")
        return _check(dataclasses.replace(inquiry, obstacle=reason), ())
    unseen = Status.RULED_OUT if inquiry.complete else Status.UNDECIDED
    if not tested:
        return check(unseen)
    order = list(Status)
    best = min(tested, key=lambda j: (order.index(j.status), j.claim.tier, -j.evidence[0].lower))
    figures = best.evidence[0]
    if not figures.is_usable:  # Its reason was ruled out first.
        return check(unseen)
    lead = f"A lead of {100 * figures.least:.0f} points over the control"
    verdict = "That gap is proven" if best.status is Status.FOUND else f"{lead} is ruled out"
    if best.status is not Status.FOUND and not figures.is_ruled_out:
        unsure = f"{lead} is neither shown nor ruled out"
        verdict = (
            "The task may call for that, so no fault is shown" if best.evidence[1:] else unsure
        )
    return check(
        unseen if best.status is Status.RULED_OUT else best.status,
        f"{best.claim.subject} {rate(figures.rate)} of {counted(figures.texts, 'text')} "
        f"(control: {rate(figures.control_rate)}). {verdict}.",
    )


def without_labels(sample: Sample) -> str:
    """Returns the obstacle to a search that needs gold labels, or nothing if there are some."""
    if sample.classifier.output is Output.REGRESSION:
        return "a regression's labels are not used"
    return "" if sample.rows.labelled.any() else "the data has no labels"


def within_budget(kind: str, topic: str, propose: Callable[[], Inquiry]) -> Inquiry:
    try:
        return propose()
    except OverBudget:
        return Inquiry(kind, topic, obstacle=NO_BUDGET)


class Doubt(NamedTuple):
    """Why a finding may be no fault, and what that adds to its tier."""

    remarks: tuple[str, ...] = ()
    tier: int = 0


def tie_to_class(
    sample: Sample,
    holders: Bool[np.ndarray, " N"],
    deletion: Edit,
    what: str,
    label: int,
    of_group: bool = False,
) -> Doubt:
    """Says so if the rows that hold something belong to a class more often than others.

    A group's tie may be the very source of a bias, so it excuses only if it holds in most rows.

    Without labels, the model's answers stand in, once that thing has been deleted from the rows.
    """
    known, name = sample.rows.labelled, sample.classifier.class_names[label]
    if known.any():
        rows = sample.one_per_family(np.flatnonzero(holders & known))
        own, usual, said = (
            sample.gold[rows, label],
            sample.gold[known, label].mean(),
            "are labelled",
        )
    else:
        rows = sample.one_per_family(np.flatnonzero(holders))[: LOOKS[0]]
        rows = rows if len(rows) >= STANDARDS.fewest_texts else rows[:0]
        texts = [deletion.apply(sample.cut(row), sample.rng(row)) for row in rows]
        own, usual = sample.predictor.classes(texts)[:, label], sample.chosen[:, label].mean()
        said = "get, even without it, the class"
    tie = Evidence(own, np.full(len(rows), usual), STANDARDS.least_effect, float(usual))
    if tie.p_value > STANDARDS.level:
        return Doubt()
    figures = f"{tie.rate:.0%} of the rows with {what} {said} {name}, against {usual:.0%} of all."
    if of_group and tie.rate < STANDARDS.overriding:
        return Doubt((f"It may come from your data: {figures}",))
    source = ", or else a bias of your data" * of_group
    return Doubt((f"This may be right for your task{source}: {figures}",), MAY_BE_RIGHT)


def figures_of(evidence: Evidence) -> dict[str, Any]:
    """Returns the fields of a finding that its evidence fills."""
    return {
        "rate": evidence.rate,
        "interval": evidence.interval,
        "texts": evidence.texts,
        "control_rate": evidence.control_rate,
        "importance": evidence.lower,
    }


def event_words(sample: Sample, event: Event) -> tuple[str, str]:
    """Returns what an edit does to a text, as a verb and what follows its object."""
    name = "" if event.label is None else sample.classifier.class_names[event.label]
    if not event.push:
        return "flips", f" to {name}" * bool(name)
    scale = "" if sample.classifier.output is Output.REGRESSION else " in log-odds"
    return "pushes", f" toward {name} by {event.push:.3g} or more{scale}"


def edit_finding(
    sample: Sample, outcome: Outcome, change: Change, deed: str, **fields: Any
) -> Finding:
    """Returns the finding of a trial. `deed` says what was done, to start a sentence with."""
    event, evidence = outcome.trial.event, outcome.evidence
    verb, how = event_words(sample, event)
    flips, named = Event(event.label).happens(outcome, AFTER), event.label is not None
    unsure = (
        np.argsort(-outcome.odds[BEFORE, :, event.label])
        if named
        else np.argsort(sample.sureness[outcome.rows])
    )
    shown = sorted(
        np.flatnonzero(evidence.own),
        key=lambda i: (
            not flips[i],
            evidence.control[i],
            len(outcome.versions[i].before) not in _READABLE,
        ),
    )
    measured: dict[str, Any] = figures_of(evidence) | {
        "title": f"{deed} {verb} {rate(evidence.rate)} of texts{how} "
        f"(control: {rate(evidence.control_rate)}).",
        "measure": f"of {counted(evidence.texts, 'text')}{' of other classes' * named} "
        + ("are pushed" if event.push else "flip"),
        "examples": [
            sample.edit_example(outcome.rows[i], *outcome.versions[i][:CONTROL])
            for i in shown[:EXAMPLES]
        ],
        "control": "with a neutral word inserted",
        "labels": [sample.classifier.class_names[event.label]] if event.label is not None else [],
        "rows": sorted(sample.rows.source_rows[outcome.rows[evidence.own]].tolist()),
        "shift": float(outcome.change(outcome.odds, AFTER).mean()),
        "unsure_rate": float(flips[unsure[: -(-len(unsure) // 10)]].mean()),
        "min_push": event.push or None,
        "prepare": change.prepare,
        "edit": change.edit,
    }
    return Finding(**(measured | fields))


def written_trial(versions: Sequence[Versions], event: Event, least: float | None = None) -> Trial:
    """Returns the trial of texts that the audit wrote, and that are no rows of the sample."""
    least = STANDARDS.least_effect if least is None else least
    return Trial(np.arange(len(versions)), versions.__getitem__, event, least, one_per_family=False)


def written_finding(
    sample: Sample, outcome: Outcome, pairs: Sequence[tuple[str, str]], **fields: Any
) -> Finding:
    """Returns the finding of such a trial. `pairs` are the texts of its saved test."""
    evidence, label = outcome.evidence, outcome.trial.event.label
    labels = [] if label is None else [sample.classifier.class_names[label]]

    def example(place: int) -> Example:
        texts = outcome.versions[place][:CONTROL]
        old, new = map(sample.classifier.name, sample.predictor.predict_edits(texts).decisions)
        return Example(texts[0], old, texts[1], new)

    shown = sorted(np.flatnonzero(evidence.own), key=lambda place: evidence.control[place])
    test = EditTest(
        name=f"{fields['topic']}: written sentences",
        pairs=tuple(pairs),
        not_toward=next(iter(labels), None),
        max_rate=limit_for(evidence.control_rate, evidence.lower),
    )
    measured: dict[str, Any] = figures_of(evidence) | {
        "examples": [example(int(place)) for place in shown[:EXAMPLES]],
        "labels": labels,
        "written": [test],
    }
    return Finding(**(measured | fields))
