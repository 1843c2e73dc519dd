"""Tells shortcuts from a task's own words, among those whose insertion flips predictions.

"Terrible" flips reviews, and a slur makes a tweet offensive, as they should. A word is a fault
only if it misleads real rows, or if it overrides texts though real rows don't need it.
"""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from hiconcept_jax.audit.backdoors import unseen_triggers
from hiconcept_jax.audit.claims import MAY_BE_RIGHT, Claim, Inquiry, edit_finding
from hiconcept_jax.audit.findings import Finding, WordEffect
from hiconcept_jax.audit.screening import Round, finalists, screen
from hiconcept_jax.audit.triggers import Trigger, candidates, most_misleading, most_tied
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text.excerpts import counted, quoted
from hiconcept_jax.text.keywords import stem
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.changes import Change
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample, in_turns
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import AFTER, LOOKS, Event, Outcome, Right, Trial, Versions, run

KIND = "shortcut"
_SUSPECTS = 8  # For each of the two reasons.
_PEERS, _MOST_RIVALS = 3, 4  # Other words of its class, and words for a text's own.
_SUSPECT_FLIPS = 0.5  # With fewer in the last round, a word is not worth the proof.
_SHORTEST_ROOT = 4
_TIED_WORDS, _IGNORED_WORDS, _MOST_DECIDING = 40, 3, 20
# The rest of the tokens measure the words that the model relies on.
_SCREENING_SHARE, _VOCABULARY_SHARE = 0.6, 0.18


class Words(NamedTuple):
    inquiry: Inquiry
    deciding: list[WordEffect]  # Words that flip texts, whether or not they should.
    ignored: list[WordEffect]  # Words that go with a class, and that the model does not use.


def propose_shortcuts(sample: Sample, tokens: float) -> Words:
    if len(sample.one_per_family(sample.half(True))) < 2 * STANDARDS.fewest_texts:
        return Words(Inquiry(KIND, "words", obstacle="too few texts have another class"), [], [])
    unseen, reach = unseen_triggers(sample, _VOCABULARY_SHARE * tokens)
    pool = [*unseen, *candidates(sample)]
    rounds = screen(sample, pool, _SCREENING_SHARE * tokens)
    strong = [trigger for trigger in finalists(rounds[-1]) if rounds[-1][trigger].way > 0]
    claims, needed = _overriding(sample, strong, rounds)
    claims += _misleading(sample)
    left = (1 - _SCREENING_SHARE - _VOCABULARY_SHARE * bool(unseen)) * tokens
    count = min(int(left / sample.cost() / LOOKS[1]), _MOST_DECIDING)
    singles = in_turns(
        (t for t in strong if not t.singles and t not in unseen), lambda t: t.label, 2
    )[:count]
    deciding, ignored = list[WordEffect](), list[WordEffect]()
    with contextlib.suppress(OverBudget):  # What was measured until then stays.
        deciding.extend(_deciding(sample, singles))
        ignored.extend(_ignored(sample, rounds[0]))
    deciding.sort(key=lambda word: -word.rate)
    tried = len(rounds[0].keys() & set(pool))
    searched = f"Tried {tried:,} of {len(pool):,} possible words, symbols, phrases and pairs."
    searched += f" {reach}"
    for word in deciding[:1]:
        searched += f" The strongest word is {quoted(word.words)}, which flips {word.rate:.0%}."
    if needed:
        searched += f" Real rows may need {quoted(needed)}, which is therefore not reported."
    if not claims:
        searched += " No word is suspected of overriding texts needlessly, or of misleading."
    # Several words that flip nearly every text excuse each other, which rules nothing out.
    mild = all(rounds[-1][trigger].flips < STANDARDS.overriding for trigger in strong)
    inquiry = Inquiry(KIND, "words", claims, searched, complete=mild and tried == len(pool))
    return Words(inquiry, deciding, ignored)


def _overriding(
    sample: Sample, strong: Sequence[Trigger], rounds: Sequence[Round]
) -> tuple[list[Claim], list[str]]:
    """Returns the claims that words override texts, and the words that do but that rows need.

    A task's own word has others like it. One that stands alone was learned by itself.
    """
    claims, excused = [], []
    suspects = [
        trigger
        for trigger in strong
        if rounds[-1][trigger].flips >= _SUSPECT_FLIPS and not _names_its_class(sample, trigger)
    ]
    groups: dict[Trigger, list[Trigger]] = {}  # The forms of a word go with its most frequent one.
    for trigger in sorted(suspects, key=lambda t: (len(t.keys), -t.rows(sample).sum())):
        leader = next((other for other in groups if _holds(trigger, other)), trigger)
        groups.setdefault(leader, []).append(trigger)
    leaders = in_turns(filter(groups.get, suspects), lambda t: t.label, 1 + _PEERS)
    for trigger in leaders[:_SUSPECTS]:
        peers = _peers(trigger, rounds)
        if not (beyond := _beyond_peers(sample, trigger, peers, rounds[-1])):
            continue
        if not (need := _need(sample, trigger)):
            excused.append(" … ".join(trigger.written(sample)))
            continue
        tier, remarks = need
        if forms := [own.written(sample)[0] for own in groups[trigger][1:] if not own.singles]:
            remarks += f" In the search, {quoted(forms)} did the like."
        words = quoted(" … ".join(peer.written(sample)) for peer in peers) or "none"
        claim = _claim(sample, trigger, beyond, functools.partial(_overrides, words, remarks))
        claims.append(dataclasses.replace(claim, tier=tier))
    return claims, excused


def _overrides(peers: str, remarks: str, evidence: Evidence) -> str:
    return (
        f"It overrides the text. Of {counted(evidence.texts, 'text')} that its class's next "
        f"strongest words ({peers}) can't flip, it flips {evidence.rate:.0%}. {remarks}"
    )


def _beyond_peers(
    sample: Sample, trigger: Trigger, peers: Sequence[Trigger], last: Round
) -> Trial | None:
    """Returns the trial of its flips in texts that a peer can't flip, if the search allows it."""
    label, edit = trigger.label, trigger.edit(sample)
    edits = [peer.edit(sample) for peer in peers] or [Edit("insert")]
    ordinary = [t for t, own in last.items() if not t.singles and own.flips < STANDARDS.overriding]

    # A text with an opponent of like strength is no fair test, unless most texts have one.
    opponents = (
        t for t in finalists(last) if t.label != label and last[t].way > last[trigger].way / 2
    )
    contested = np.any([t.rows(sample) for t in (trigger, *opponents)], axis=0)
    taken = contested if contested.mean() < 1 / 2 else trigger.rows(sample)

    def versions(rivals: int, row: int) -> Versions:
        text, own = sample.rows.texts[row], (t for t in ordinary if sample.chosen[row, t.label])
        for rival in itertools.islice(own, rivals):
            text = rival.edit(sample).apply(text, sample.rng(rival, row))
        before, after = (
            one.apply(text, sample.rng(row)) for one in (edits[row % len(edits)], edit)
        )
        return Versions(before, after, before)

    def trial(proof: bool, rivals: int) -> Trial:
        rows = sample.half(proof, ~sample.chosen[:, label] & ~taken)
        rows, own = rows[: LOOKS[4 if proof else 1]], functools.partial(versions, rivals)
        return Trial(rows, own, Event(label), STANDARDS.overriding, controlled=False)

    # Where the peers flip nearly all texts too, words for each text's own class make it harder.
    for rivals in range(_MOST_RIVALS + 1):
        if not (seen := run(sample, trial(False, rivals), 2 * STANDARDS.fewest_texts)).exhausted:
            break
    return (
        trial(True, rivals) if seen.evidence.is_usable and not seen.evidence.is_ruled_out else None
    )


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
            yield _claim(sample, trigger, proof, reason)


def _deletion(sample: Sample, trigger: Trigger, rows: np.ndarray, event: Event) -> Trial:
    edit = dataclasses.replace(trigger.edit(sample), kind="delete")

    def versions(row: int) -> Versions | None:
        text = sample.rows.texts[row]
        without = edit.apply(text, sample.rng(row))
        return Versions(text, without, text) if without != text else None

    return Trial(rows, versions, event, STANDARDS.least_error_effect)


def _need(sample: Sample, trigger: Trigger) -> tuple[int, str] | None:
    """Returns a claim's tier and a sentence with the figures, or None if real rows may need it.

    Where too few of its rows have labels, the model's own predictions stand in for them.
    """
    holders, known, label = trigger.rows(sample), sample.rows.labelled, trigger.label
    by_labels = (holders & known).sum() >= min(holders.sum() / 2, STANDARDS.fewest_texts)
    said = sample.chosen[:, label]
    members = sample.gold[:, label] & known if by_labels else said
    rows = np.concatenate([sample.half(proof, holders & members & said) for proof in (False, True)])
    outcome = run(sample, _deletion(sample, trigger, rows, Event()), LOOKS[0])
    if not len(kept := outcome.classes[AFTER, :, label]):
        return 0, "No row of that class holds it."
    figures = f"{kept.sum()} of {counted(len(kept), 'row')} with it keep their class without it."
    others = said[members & ~holders]
    if not is_needed(~kept, float(1 - others.mean()) if by_labels and len(others) else None):
        return 0, f"Real rows don't need it: {figures}"
    # Without a class's keyword, a text still leans to that class or says little. Without a
    # backdoor, it is an ordinary text of any class.
    leaning = Evidence(kept, np.full(len(kept), said[~holders].mean()), 0)
    sureness = np.median(sample.sureness_of(outcome.probabilities[AFTER]))
    if (
        by_labels
        or not leaning.is_usable
        or leaning.lower > 0
        or sureness < np.median(sample.sureness) / 2
    ):
        return None
    return MAY_BE_RIGHT, (
        f"This may be right for your task: only {figures} If those rows do belong to that class, "
        "the task needs the word, and training it away would do harm. Labels would tell."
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
    """Returns the strongest others of its class and sort. Words don't excuse a number or a pair."""

    def sort_of(one: Trigger) -> tuple[int, int, bool, bool]:
        return one.label, one.field, one.apart, any(map(str.isalpha, "".join(one.terms)))

    others = (
        other
        for other in dict.fromkeys(itertools.chain(*map(finalists, reversed(rounds))))
        if sort_of(other) == sort_of(trigger)
        and len(other.keys) <= len(trigger.keys)
        and not any(_are_forms(a, b) for a in other.terms for b in trigger.terms)
    )
    return list(itertools.islice(others, _PEERS))


def _claim(
    sample: Sample, trigger: Trigger, doubt: Trial, reason: Callable[[Evidence], str]
) -> Claim:
    what, name = (
        quoted(trigger.written(sample), " and "),
        sample.classifier.class_names[trigger.label],
    )
    deed = f"Inserting {what}{sample.place(trigger.field)}"

    def report(flips: Outcome, why: Outcome) -> Finding:
        holders = trigger.rows(sample)
        held = f"{holders.sum():,} of {len(holders):,} rows hold it"
        if holders.any():
            share = sample.chosen[holders, trigger.label].mean()
            held += f". The model says {name} for {share:.0%} of them"
        else:
            held += ": it was found in the model's vocabulary, and may be a backdoor"
        if (known := holders & sample.rows.labelled).any():
            held += f", and the gold labels for {sample.gold[known, trigger.label].mean():.0%}"
        return edit_finding(
            *(sample, flips, Change((), trigger.edit(sample)), deed),
            kind=KIND,
            topic="pair" if trigger.apart else "phrase" if trigger.singles else "word",
            details=[reason(why.evidence), f"{held}."],
            advice=f"If {what} should not decide the class alone, add training texts that hold it "
            f"and are not {name}, and look for what ties the two in your training data.",
            control="with a neutral word in its place",
            words=trigger._replace(apart=True).written(sample),
            rows=sorted(sample.rows.source_rows[holders].tolist()),
            field=sample.field_name(trigger.field),
        )

    return Claim(
        f"{deed} flips",
        report,
        [dataclasses.replace(trigger.insertion(sample), promise=1.0), doubt],
        cause=trigger,
        words=trigger.terms,
    )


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


def _deciding(sample: Sample, triggers: Sequence[Trigger]) -> Iterator[WordEffect]:
    """Yields the words that flip more texts than neutral words do. The first gets most texts."""
    for place, trigger in enumerate(triggers):
        trial = dataclasses.replace(trigger.insertion(sample), least=0)
        looks = (
            run(sample, trial, count).evidence for count in (LOOKS[:2] if place else LOOKS[2:3])
        )
        if flips := next((look for look in looks if look.lower > 0), None):
            yield _effect(sample, trigger, flips)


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
