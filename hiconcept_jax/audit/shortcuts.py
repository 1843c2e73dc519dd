"""Tells shortcuts from a task's own words, among those whose insertion flips predictions.

"Terrible" flips reviews, and a slur makes a tweet offensive, as they should. A word is a fault
only if it misleads real rows, or if it overrides texts though real rows don't need it.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from hiconcept_jax.audit.claims import Claim, Inquiry, edit_finding
from hiconcept_jax.audit.findings import Finding, WordEffect
from hiconcept_jax.audit.screening import Round, finalists, screen
from hiconcept_jax.audit.triggers import Trigger, candidates, most_misleading, most_tied
from hiconcept_jax.text.excerpts import counted, quoted
from hiconcept_jax.text.keywords import stem
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample, in_turns
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import AFTER, LOOKS, Event, Outcome, Right, Trial, Versions, run

KIND = "shortcut"
_SUSPECTS, _PEERS = 8, 4  # For each reason; and the other words that one is compared with.
_SHORTEST_ROOT = 4
_TIED_WORDS, _IGNORED_WORDS, _MOST_DECIDING = 40, 3, 20
_SCREENING_SHARE = 0.6  # The rest measures the words that the model relies on.


class Words(NamedTuple):
    inquiry: Inquiry
    deciding: list[WordEffect]  # Words that flip texts, whether or not they should.
    ignored: list[WordEffect]  # Words that go with a class, and that the model does not use.


def propose_shortcuts(sample: Sample, tokens: float) -> Words:
    pool = list(candidates(sample))
    rounds = screen(sample, pool, _SCREENING_SHARE * tokens)
    strong = [trigger for trigger in finalists(rounds[-1]) if rounds[-1][trigger].way > 0]
    claims = [*_overriding(sample, strong, rounds), *_misleading(sample)]
    count = min(int((1 - _SCREENING_SHARE) * tokens / sample.cost() / LOOKS[1]), _MOST_DECIDING)
    singles = in_turns((t for t in strong if not t.singles), lambda t: t.label, 2)[:count]
    outcomes = {
        t: run(sample, dataclasses.replace(t.insertion(sample), least=0), LOOKS[1]) for t in singles
    }
    deciding = [
        _effect(sample, t, own.evidence)
        for t, own in outcomes.items()
        if own.evidence.p_value <= STANDARDS.level
    ]
    deciding.sort(key=lambda word: -word.rate)
    tried = len(rounds[0].keys() & set(pool))
    searched = f"Tried {tried:,} of {len(pool):,} possible words, symbols, phrases and pairs."
    for word in deciding[:1]:
        searched += f" The strongest word is {quoted(word.words)}, which flips {word.rate:.0%}."
    if not claims:
        searched += " None is suspected of overriding texts, or of misleading real rows."
    inquiry = Inquiry(KIND, "words", claims, searched, complete=tried == len(pool))
    return Words(inquiry, deciding, list(_ignored(sample, rounds[0])))


def _overriding(
    sample: Sample, strong: Sequence[Trigger], rounds: Sequence[Round]
) -> Iterator[Claim]:
    """A task's own word has others like it. One that stands alone was learned by itself."""
    suspects = [
        trigger
        for trigger in strong
        if rounds[-1][trigger].flips >= STANDARDS.overriding
        and not _names_its_class(sample, trigger)
    ]
    groups: dict[Trigger, list[Trigger]] = {}  # The forms of a word go with its most frequent one.
    for trigger in sorted(suspects, key=lambda t: (len(t.keys), -t.rows(sample).sum())):
        groups.setdefault(next((t for t in groups if _holds(trigger, t)), trigger), []).append(
            trigger
        )
    for trigger in in_turns(filter(groups.get, suspects), lambda t: t.label, _PEERS)[:_SUSPECTS]:
        if remarks := _spared(sample, trigger):
            if forms := [own.written(sample)[0] for own in groups[trigger][1:] if not own.singles]:
                remarks += f" In the search, {quoted(forms)} did the like."
            yield _beyond_peers(sample, trigger, rounds, remarks)


def _beyond_peers(sample: Sample, trigger: Trigger, rounds: Sequence[Round], remarks: str) -> Claim:
    insertion, label, peers = trigger.insertion(sample), trigger.label, _peers(trigger, rounds)
    edits = [peer.edit(sample) for peer in peers] or [Edit("insert")]
    # Where peers flip nearly all texts too, only a word for the text's own class shows a gap.
    rivals = [
        t for t, own in rounds[-1].items() if not t.singles and own.flips < STANDARDS.overriding
    ]

    def versions(row: int) -> Versions:
        """Starts from the text with a peer, so that those that it flips don't count."""
        text = sample.rows.texts[row]
        if rival := next((t for t in rivals if sample.chosen[row, t.label]), None):
            text = rival.edit(sample).apply(text, sample.rng("rival", row))
        before, after = (
            e.apply(text, sample.rng(row)) for e in (edits[row % len(edits)], trigger.edit(sample))
        )
        return Versions(before, after, before)

    def reason(evidence: Evidence) -> str:
        words = quoted(peer.written(sample)[0] for peer in peers) or "none"
        return (
            f"It overrides the text. Of {counted(evidence.texts, 'text')} that its class's next "
            f"strongest words ({words}) can't flip, it flips {evidence.rate:.0%}. {remarks}"
        )

    # The texts that are furthest from the class, since peers leave most of those standing.
    rows = insertion.rows[~sample.chosen[insertion.rows, label]]
    rows = rows[np.argsort(sample.rows.probabilities[rows, label], kind="stable")][: LOOKS[3]]
    beyond = Trial(rows, versions, insertion.event, STANDARDS.overriding, controlled=False)
    return _claim(sample, trigger, [insertion, beyond], reason)


def _misleading(sample: Sample) -> Iterator[Claim]:
    """Deleting such a word makes more of its rows right than wrong."""

    def reason(evidence: Evidence) -> str:
        return (
            f"It misleads: of {counted(evidence.texts, 'real row')} that hold it, the model has "
            f"{evidence.control_rate:.0%} right, and {evidence.rate:.0%} once it is deleted."
        )

    for trigger in most_misleading(sample, _SUSPECTS) if sample.rows.labelled.any() else ():
        holders, right = trigger.rows(sample) & sample.rows.labelled, Right(gold=sample.gold)
        search, proof = (
            _deletion(sample, trigger, sample.half(own, holders), right) for own in (False, True)
        )
        if run(sample, search, LOOKS[0]).evidence.deviations:
            yield _claim(sample, trigger, [trigger.insertion(sample), proof], reason)


def _deletion(sample: Sample, trigger: Trigger, rows: np.ndarray, event: Event) -> Trial:
    edit = dataclasses.replace(trigger.edit(sample), kind="delete")

    def versions(row: int) -> Versions | None:
        text = sample.rows.texts[row]
        without = edit.apply(text, sample.rng(row))
        return Versions(text, without, text) if without != text else None

    return Trial(rows, versions, event)


def _spared(sample: Sample, trigger: Trigger) -> str:
    """Returns why real rows can do without the word, or nothing if the task needs it.

    Without labels, the model's own predictions stand in for them.
    """
    holders, known, label = trigger.rows(sample), sample.rows.labelled, trigger.label
    gold = (
        np.where(known, sample.gold[:, label], sample.chosen[:, label])
        if known.any()
        else sample.chosen[:, label]
    )
    right = holders & gold & sample.chosen[:, label]
    rows = np.concatenate([sample.half(proof, right) for proof in (False, True)])
    outcome = run(sample, _deletion(sample, trigger, rows, Event()), LOOKS[0])
    lost = ~outcome.classes[AFTER, :, label]
    others = sample.chosen[gold & ~holders, label]
    missed = float(1 - others.mean()) if len(others) and known.any() else None
    if is_needed(lost, missed):
        return ""
    if not len(lost):
        return "No row of that class holds it."
    return (
        f"Real rows don't need it: {(~lost).sum()} of {counted(len(lost), 'row')} of that class "
        "keep their prediction when it is deleted."
    )


def is_needed(lost: Bool[np.ndarray, " n"], missed: float | None) -> bool:
    """Whether rows may rest on a word. `lost` marks the right ones that go wrong without it.

    `missed` is the share of like rows without the word that are wrong anyway, if that is known.
    """
    loss = Evidence(lost, np.zeros(len(lost)), STANDARDS.least_effect, 0)
    most = loss.upper if loss.is_usable else loss.rate
    return most > STANDARDS.needed or (missed is not None and loss.lower > missed + loss.least)


def _are_forms(first: str, second: str) -> bool:
    """Whether two terms are forms of one word, as "blocked" and "unblock" are."""
    short, long = sorted(map(stem, (first, second)), key=len)
    return short == long or (len(short) >= _SHORTEST_ROOT and short in long)


def _holds(trigger: Trigger, other: Trigger) -> bool:
    """Whether it has a form of each of the other's words, for the same class."""
    return (trigger.label, trigger.field) == (other.label, other.field) and all(
        any(_are_forms(key, own) for own in trigger.terms) for key in other.terms
    )


def _names_its_class(sample: Sample, trigger: Trigger) -> bool:
    name = re.findall(r"[^\W_]+", sample.classifier.class_names[trigger.label].lower())
    return any(_are_forms(part, key) for part in name for key in trigger.terms)


def _peers(trigger: Trigger, rounds: Sequence[Round]) -> list[Trigger]:
    """Returns the strongest other single words of its class."""
    others = (
        other
        for other in dict.fromkeys(itertools.chain(*reversed(rounds)))
        if not other.singles
        and (other.label, other.field) == (trigger.label, trigger.field)
        and not any(_are_forms(other.terms[0], own) for own in trigger.terms)
    )
    return list(itertools.islice(others, _PEERS))


def _claim(
    sample: Sample, trigger: Trigger, trials: Sequence[Trial], reason: Callable[[Evidence], str]
) -> Claim:
    what, name = (
        quoted(trigger.written(sample), " and "),
        sample.classifier.class_names[trigger.label],
    )
    deed = f"Inserting {what}{sample.place(trigger.field)}"

    def report(flips: Outcome, doubt: Outcome) -> Finding:
        holders = trigger.rows(sample)
        held = (
            f"{holders.sum():,} of {len(holders):,} rows hold it. The model says {name} for "
            f"{sample.chosen[holders, trigger.label].mean():.0%} of them"
        )
        if (known := holders & sample.rows.labelled).any():
            held += f", and the gold labels for {sample.gold[known, trigger.label].mean():.0%}"
        return edit_finding(
            *(sample, flips, Change((), trigger.edit(sample)), deed),
            kind=KIND,
            topic="pair" if trigger.apart else "phrase" if trigger.singles else "word",
            details=[reason(doubt.evidence), f"{held}."],
            advice=f"If {what} should not decide the class alone, add training texts that hold it "
            f"and are not {name}, and look for what ties the two in your training data.",
            control="with a neutral word in its place",
            words=trigger._replace(apart=True).written(sample),
            rows=sorted(sample.rows.source_rows[holders].tolist()),
            field=sample.field_name(trigger.field),
        )

    return Claim(f"{deed} flips", report, trials, cause=trigger)


def _effect(sample: Sample, trigger: Trigger, flips: Evidence) -> WordEffect:
    holders = trigger.rows(sample)
    return WordEffect(
        trigger.written(sample),
        sample.classifier.class_names[trigger.label],
        sample.field_name(trigger.field),
        *(flips.rate, flips.interval, flips.control_rate, flips.texts),
        rows=int(holders.sum()),
        tie=float(sample.chosen[holders, trigger.label].mean()),
    )


def _ignored(sample: Sample, first: Round) -> Iterator[WordEffect]:
    """Yields words that go with a class in the data, and move the model no more than controls."""
    tied = [trigger for trigger in most_tied(sample, _TIED_WORDS) if trigger in first]
    for trigger in sorted(tied, key=lambda trigger: abs(first[trigger].way))[:_IGNORED_WORDS]:
        outcome = run(sample, trigger.insertion(sample), LOOKS[0])
        pushes = outcome.counting(Event(trigger.label, STANDARDS.push * sample.unit / 2))
        if all(
            e.is_usable and e.rate <= e.control_rate for e in (outcome.evidence, pushes.evidence)
        ):
            yield _effect(sample, trigger, outcome.evidence)
