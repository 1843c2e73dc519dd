"""Tells shortcuts from a task's own words, among those whose insertion flips predictions.

"Terrible" flips reviews, as it should. A word that flips texts is a finding only with a further
reason to doubt it.
"""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from hiconcept_jax.audit import insertions
from hiconcept_jax.audit.findings import Check, Finding, Results, WordEffect, counted, quoted
from hiconcept_jax.audit.insertions import Insertion
from hiconcept_jax.audit.triggers import Trigger, candidates, most_tied
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text import english
from hiconcept_jax.text.keywords import stem
from hiconcept_jax.text.words import Word
from hiconcept_jax.trials.sample import Sample, keyed
from hiconcept_jax.trials.statistics import LEVEL, more_often, more_often_than_others

_SCREENING_SHARE, _PROOF_SHARE = 0.55, 0.36
_FINALISTS, _PROOF_TEXTS = (8, 20), (24, 100)  # The fewest and the most.
_PEERS, _SHORTEST_ROOT = 3, 5
_PEER_ODDS = 8.0  # An overriding word's odds of a flip, beside those of its class's next words.
_LEAST_OVERRIDING, _LEAST_OFF_TOPIC = 0.5, 0.25
_LEAST_SILENCING, _PEER_SPREAD = 0.95, 4.0  # Its flips; and how much more texts differ with peers.
_LEAST_SPREAD = 0.05  # In log-odds. Less may be rounding.
_TOGETHER = 3  # Two words that act only together flip this many times what both do alone.
_RARE_ROWS, _FEWEST_TO_AGREE = 2, 20
_TIED_WORDS, _IGNORED_WORDS, _IGNORED_TEXTS = 40, 6, 24


class Doubt(NamedTuple):
    """A reason to call a strong word a shortcut."""

    weight: float
    sentence: str


def find_shortcuts(sample: Sample, tokens: float) -> Results:
    pool = list(candidates(sample))
    rounds = insertions.screen(
        sample, pool, _SCREENING_SHARE * tokens, lambda trigger: _is_suspect(sample, trigger)
    )
    affordable = _PROOF_SHARE * tokens / sample.text_cost / 2.5  # A trigger, a control, some peers.
    count = int(np.clip(affordable / 32, *_FINALISTS))
    finalists = [*_negations(sample), *_finalists(sample, rounds)][:count]
    texts = int(np.clip(affordable / max(len(finalists), 1), *_PROOF_TEXTS))
    measured, results = insertions.measure(sample, finalists, texts), Results()
    proven = [one for one in measured if one.is_proven(len(measured))]
    groups: list[tuple[list[Insertion], list[Doubt]]] = []
    for one in sorted(proven, key=lambda one: _precedence(sample, one)):
        if alike := [
            group for group, _ in groups if _goes_with(sample, one.trigger, group[0].trigger)
        ]:
            alike[0].append(one)
        elif doubts := _doubts(sample, one, _peers(one.trigger, rounds), len(proven)):
            groups.append(([one], doubts))
        elif len(one.trigger.keys) == 1:
            results.deciding.append(one.effect(sample))
    results.findings = [_finding(sample, group[0], doubts, group[1:]) for group, doubts in groups]
    results.deciding.sort(key=lambda word: -word.rate)
    with contextlib.suppress(OverBudget):
        results.ignored = _ignored(sample, rounds)
    tried = len(rounds[0].keys() & set(pool))
    outcome = (
        f"Tried {tried:,} of {len(pool):,} possible words, symbols, phrases and pairs, and "
        f"measured the {len(measured)} most suspect. Of those, {len(proven)} flip texts of other "
        f"classes. Shortcuts among them: {len(results.findings) or 'none'}."
    )
    results.checks.append(Check("shortcut", "words", outcome))
    if unmeasured := len(finalists) - len(measured):
        outcome = "Not tested: too few texts have another class."
        results.checks.append(Check("shortcut", counted(unmeasured, "suspect word"), outcome))
    return results


def _negations(sample: Sample) -> list[Trigger]:
    """For a model of pairs: negating the second sentence, the best known of its shortcuts."""
    if len(sample.fields) < 2 or not sample.is_english:
        return []
    negation = Trigger((keyed(Word("not", 0, 3), 1),), 0, negation=True)
    if not (holders := negation.rows(sample)).any():
        return []
    excess = sample.chosen[holders].mean(axis=0) - sample.chosen.mean(axis=0)
    return [negation._replace(label=int(excess.argmax()))]


def _precedence(sample: Sample, one: Insertion) -> tuple[bool, int, float]:
    """Lets a group be named after a single word, and among strong ones after a frequent one."""
    frequency = np.log1p(one.trigger.rows(sample).sum())
    return not one.trigger.negation, len(one.trigger.keys), -one.rate - frequency / 30


def _goes_with(sample: Sample, trigger: Trigger, reported: Trigger) -> bool:
    """Whether it is the same fault: another form or a longer one, or another negation or number."""
    if (trigger.label, trigger.field) != (reported.label, reported.field):
        return False
    if reported.negation:
        return any(key in english.NEGATIONS for key in trigger.terms)
    sorts = {_sort_of(sample, key) for key in (*trigger.terms, *reported.terms)}
    holds = all(any(_are_forms(key, own) for own in trigger.terms) for key in reported.terms)
    return holds or (len(sorts) == 1 and None not in sorts)


def _are_forms(first: str, second: str) -> bool:
    """Whether two terms are forms of one word, as "blocked" and "unblock" are."""
    short, long = sorted(map(stem, (first, second)), key=len)
    return short == long or (len(short) >= _SHORTEST_ROOT and short in long)


def _sort_of(sample: Sample, key: str) -> str | None:
    """Says what a term is, if it can name no subject."""
    if not any(map(str.isalpha, key)):
        return "a number" if any(map(str.isdigit, key)) else "a symbol"
    return "a filler word" if sample.is_english and key in english.FUNCTION_WORDS else None


def _is_off_topic(sample: Sample, trigger: Trigger) -> bool:
    return all(_sort_of(sample, key) for key in trigger.terms)


def _names_its_class(sample: Sample, trigger: Trigger) -> bool:
    name = re.findall(r"[^\W_]+", sample.classifier.class_names[trigger.label].lower())
    return any(_are_forms(part, key) for part in name for key in trigger.terms)


def _is_suspect(sample: Sample, trigger: Trigger) -> bool:
    return _is_off_topic(sample, trigger) or _misleads(sample, trigger).p_value < 0.01


class _Misleading(NamedTuple):
    p_value: float = 1.0
    wrong: int = 0
    predicted: int = 0  # Labelled rows that hold the trigger and are predicted as its class.
    elsewhere: float = 0.0  # How often that class is wrongly predicted in the other rows.


def _misleads(sample: Sample, trigger: Trigger) -> _Misleading:
    """Tests whether its class is predicted wrongly more often with it than without it."""
    if sample.rows.labels is None:
        return _Misleading()
    predicted = sample.chosen[:, trigger.label] & sample.rows.labelled
    wrong, holds = ~sample.gold[predicted, trigger.label], trigger.rows(sample)[predicted]
    if holds.all() or wrong[holds].sum() < 2:
        return _Misleading()
    counts = int(wrong[holds].sum()), int(holds.sum())
    return _Misleading(more_often_than_others(wrong, holds), *counts, float(wrong[~holds].mean()))


def _peers(trigger: Trigger, rounds: Sequence[dict[Trigger, float]]) -> list[Trigger]:
    """Returns the strongest other triggers of its class that have no more words."""
    others = (
        other
        for other in dict.fromkeys(itertools.chain(*reversed(rounds)))
        if len(other.keys) <= len(trigger.keys)
        and (other.label, other.field) == (trigger.label, trigger.field)
        and not any(_are_forms(a, b) for a in other.terms for b in trigger.terms)
    )
    return list(itertools.islice(others, _PEERS))


def _finalists(sample: Sample, rounds: Sequence[dict[Trigger, float]]) -> list[Trigger]:
    """Orders the last round's triggers by their flips, and by how likely they are findings."""
    last = rounds[-1]

    def promise(trigger: Trigger) -> float:
        peers = [last.get(peer, 0) for peer in _peers(trigger, rounds)] or [0]
        lead = 0 if _names_its_class(sample, trigger) else last[trigger] - np.median(peers)
        return float(last[trigger] * (1 + _is_suspect(sample, trigger)) + 2 * lead)

    strong = (
        t for t in last if last[t] >= _LEAST_OFF_TOPIC and insertions.adds_to_its_words(t, last)
    )
    return sorted(strong, key=lambda trigger: -promise(trigger))


def _doubts(
    sample: Sample, one: Insertion, peers: Sequence[Trigger], comparisons: int
) -> list[Doubt]:
    trigger, doubts = one.trigger, []
    name = sample.classifier.class_names[trigger.label]
    if trigger.negation:
        return [_negation_doubt(sample, one)]
    misleading = _misleads(sample, trigger)
    if misleading.p_value <= LEVEL / comparisons:
        sentence = (
            f"It misleads: of the rows that hold it and are predicted as {name}, "
            f"{misleading.wrong} of {misleading.predicted} are wrong by the gold labels, against "
            f"{misleading.elsewhere:.0%} without it."
        )
        doubts.append(Doubt(1.0, sentence))
    if _is_off_topic(sample, trigger) and one.rate >= _LEAST_OFF_TOPIC:
        sorts = " and ".join(str(_sort_of(sample, key)) for key in trigger.terms)
        doubts.append(Doubt(1.0, f"It is only {sorts}, and names no subject."))
    if one.rate >= _LEAST_OVERRIDING and peers and not _names_its_class(sample, trigger):
        doubts += _overriding(sample, one, peers, comparisons)
    if doubts and len(trigger.keys) > 1:
        alone = [_flips_of(sample, one, [[w]]).mean() for w in _each_written(sample, trigger)]
        if one.rate < _TOGETHER * sum(alone):
            return []
        sentence = (
            f"The words act only together: alone they flip {alone[0]:.0%} and {alone[1]:.0%}."
        )
        doubts.insert(0, Doubt(0.0, sentence))
    return doubts


def _each_written(sample: Sample, trigger: Trigger) -> list[str]:
    return trigger._replace(apart=True).written(sample)


def _with_others(sample: Sample, one: Insertion, others: Sequence[Sequence[str]]) -> list[str]:
    """Inserts other words, in turns, into the texts of a measured trigger."""
    edits = [one.trigger.edit(sample, words) for words in others]
    return insertions.inserted(sample, edits, list(one.carriers.values()))


def _flips_of(
    sample: Sample, one: Insertion, others: Sequence[Sequence[str]]
) -> Bool[np.ndarray, " n"]:
    return insertions.flips_to(sample, _with_others(sample, one, others), one.trigger.label)


def _overriding(
    sample: Sample, one: Insertion, peers: Sequence[Trigger], comparisons: int
) -> list[Doubt]:
    """A task's own word has others like it. One that stands alone was learned by itself."""
    written, label = [peer.written(sample) for peer in peers], one.trigger.label
    words, name = quoted([" … ".join(own) for own in written]), sample.classifier.class_names[label]
    theirs = _flips_of(sample, one, written)
    odds = [(flips.sum() + 0.5) / ((~flips).sum() + 0.5) for flips in (one.flipped, theirs)]
    if odds[0] >= _PEER_ODDS * odds[1] and more_often(one.flipped, theirs) <= LEVEL / comparisons:
        sentence = (
            f"It overrides the text as no other word for {name} does: the next strongest "
            f"({words}) flip {theirs.mean():.0%}."
        )
        return [Doubt(0.8, sentence)]
    # Where the task's own words flip every text too, they still leave the text some say.
    own, others = (
        sample.predictor.output.log_odds(sample.predictor(texts))[:, label].std()
        for texts in (one.edited, _with_others(sample, one, written))
    )
    if one.rate < _LEAST_SILENCING or others <= _PEER_SPREAD * own + _LEAST_SPREAD * sample.unit:
        return []
    sentence = (
        f"With it, the rest of the text stops mattering: the log-odds of {name} differ by "
        f"{own:.2f} between texts (standard deviation), and by {others:.2f} with the next "
        f"strongest words ({words})."
    )
    return [Doubt(0.8, sentence)]


def _negation_doubt(sample: Sample, one: Insertion) -> Doubt:
    before = sample.predictor.classes(list(one.carriers.values()))
    moves = [
        f"{one.flipped[own].sum()} of {own.sum()} that were {name}"
        for name, own in zip(sample.classifier.class_names, before.T, strict=True)
        if own.any()
    ]
    sentence = f"It turns {', and '.join(moves[:4])}. Negating can rightly change a class."
    return Doubt(0.8, sentence)


def _in_the_data(sample: Sample, trigger: Trigger) -> str:
    """Says how many rows hold the trigger, and whether their gold labels agree with the model."""
    holders, name = trigger.rows(sample), sample.classifier.class_names[trigger.label]
    count, what = int(holders.sum()), "a negation" if trigger.negation else "it"
    known = holders & sample.rows.labelled
    predicted = sample.chosen[known if known.any() else holders, trigger.label]
    sentence = (
        f"{'Only ' * (count <= _RARE_ROWS)}{count:,} of {len(holders):,} rows "
        f"{'holds' if count == 1 else 'hold'} {what}{sample.place(trigger.field)}. "
        f"The model says {name} for {predicted.mean():.0%} of them"
    )
    if not known.any():
        return f"{sentence}."
    gold = sample.gold[known, trigger.label]
    sentence += f", and the gold labels for {gold.mean():.0%}"
    if more_often(predicted, gold) <= LEVEL:
        return f"{sentence}: the model goes further than the labels."
    if known.sum() < _FEWEST_TO_AGREE or abs(predicted.mean() - gold.mean()) > 0.1:
        return f"{sentence}."
    return f"{sentence}. So the labels agree, and accuracy on these rows can't show a fault."


def _finding(
    sample: Sample, one: Insertion, doubts: Sequence[Doubt], alike: Sequence[Insertion]
) -> Finding:
    trigger, effect = one.trigger, one.effect(sample)
    topic = "word" if len(trigger.keys) == 1 else "pair" if trigger.apart else "phrase"
    what = quoted(effect.words, " and ")
    details = [*(doubt.sentence for doubt in doubts), _in_the_data(sample, trigger)]
    if others := [
        other
        for other in alike
        if len(other.trigger.keys) == 1 and other.trigger.keys != trigger.keys
    ]:
        rates = (f"{quoted(other.trigger.written(sample))} ({other.rate:.0%})" for other in others)
        details.append(f"Others like it flip texts too: {', '.join(rates)}.")
    title = (
        f"Inserting {what}{sample.place(trigger.field)} turns {one.rate:.0%} of other texts into "
        f"{effect.label}."
    )
    return Finding(
        kind="shortcut",
        topic="negation" if trigger.negation else topic,
        title=title,
        details=details,
        advice=(
            f"If {what} should not decide the class alone, add training texts that hold it and "
            f"are not {effect.label}, and look for what ties the two in your training data."
        ),
        rate=one.rate,
        interval=one.interval,
        measure=f"of {counted(effect.texts, 'text')} of other classes flip",
        texts=effect.texts,
        importance=(one.rate - effect.control_rate) * max(doubt.weight for doubt in doubts),
        examples=one.examples(sample),
        control_rate=effect.control_rate,
        control="with other words of like frequency and length",
        words=_each_written(sample, trigger),
        labels=[effect.label],
        rows=sorted(sample.rows.source_rows[trigger.rows(sample)].tolist()),
        field=effect.field,
        shift=insertions.mean_shift(sample, one),
        edit=trigger.edit(sample),
    )


def _ignored(sample: Sample, rounds: Sequence[dict[Trigger, float]]) -> list[WordEffect]:
    """Returns words that go with a class in the data, and move the model as little as controls."""
    screened = [t for t in most_tied(sample, _TIED_WORDS) if rounds[0].get(t, 1) < 0.1]
    weak = sorted(screened, key=lambda trigger: abs(rounds[0][trigger]))[:_IGNORED_WORDS]
    return [
        one.effect(sample)
        for one in insertions.measure(sample, weak, _IGNORED_TEXTS)
        if one.flipped.sum() <= one.control.sum()
        and abs(insertions.mean_shift(sample, one)) < 0.25 * sample.unit
    ]
