"""Proposes pairs of classes that are taken for each other, and finds the words that part them."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from hiconcept_jax.audit.claims import NO_BUDGET, Claim, Inquiry, figures_of, without_labels
from hiconcept_jax.audit.findings import EXAMPLES, Finding
from hiconcept_jax.explain.relevance import word_relevance
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.predictor import OverBudget
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.excerpts import counted, quoted, rate
from hiconcept_jax.text.words import term
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Sample, keyed_words, unkeyed
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import CONTROL, Event, Outcome, Trial, Versions, run

KIND, _TOPIC = "confusion", "class pairs"
_PROPOSED, _WORDS, _TEXTS = 8, 5, 20  # Pairs; and of each class, words and texts.
_LEAST_WEIGHT = 0.02  # Of a separating word, beside the strongest for its class.
_PASSES, _DELETIONS = 3, 12  # What relevance costs, with gradients and without them.
_ADVICE = (
    "Check the labels of the rows listed. If they are right, add training texts that differ only "
    "in what separates the two classes."
)

Pair = tuple[int, int]


def propose_confusions(sample: Sample) -> Inquiry:
    output, names = sample.classifier.output, sample.classifier.class_names
    if obstacle := without_labels(sample):
        return Inquiry(KIND, _TOPIC, obstacle=obstacle)
    if output.has_level or (count := output.gold_option_count(len(names))) < 3:
        return Inquiry(KIND, _TOPIC, obstacle="it needs a choice among three or more classes")
    rows = sample.half(False, sample.rows.wrong)
    taken = zip(sample.gold[rows].argmax(axis=1), sample.chosen[rows].argmax(axis=1), strict=True)
    pairs = {(int(min(pair)), int(max(pair))) for pair in taken if max(pair) < count}
    seen = {pair: _confused(sample, pair, False) for pair in sorted(pairs)}
    ranked = sorted(seen, key=lambda p: (-seen[p].deviations, seen[p].control_rate - seen[p].rate))
    claims = [
        Claim(
            f"{names[pair[0]]} and {names[pair[1]]} are taken for each other in",
            functools.partial(_finding, sample, pair, evidence),
            counts=evidence,
        )
        for pair in [pair for pair in ranked if seen[pair].deviations][:_PROPOSED] or ranked[:1]
        for evidence in [_confused(sample, pair, True)]
    ]
    searched = f"Searched {math.comb(count, 2):,} pairs of classes."
    # Were the two smallest classes never confused, would their rows rule it out?
    none = np.zeros(
        np.sort(sample.gold[sample.half(False, sample.rows.labelled), :count].sum(0))[:2].sum()
    )
    return Inquiry(
        KIND,
        _TOPIC,
        claims,
        searched,
        complete=Evidence(none, none, STANDARDS.least_error_effect).is_ruled_out,
    )


def _confused(sample: Sample, pair: Pair, proof: bool) -> Evidence:
    """Counts the rows of each class that get the other, beside its part of their errors by chance.

    That part is the largest of an even one, the other class's part of all predictions, and its
    part of the errors of third classes. So neither a hard nor a default class makes a pair.
    """
    assert sample.rows.labels is not None
    known = sample.half(proof, sample.rows.labelled)
    gold, said = sample.rows.labels[:, 0], sample.rows.answers.decisions[:, 0]
    rows = sample.one_per_family(known[np.isin(gold[known], pair)])
    strays = said[known[sample.rows.wrong[known] & ~np.isin(gold[known], pair)]]
    even = 1 / (sample.classifier.output.gold_option_count(sample.chosen.shape[1]) - 1)

    def by_chance(own: int, other: int) -> float:
        drawn = (np.sum(s == other) / (np.sum(s != own) + 1) for s in (said[known], strays))
        return float(max(even, *drawn))

    first, shares = gold[rows] == pair[0], (by_chance(*pair), by_chance(*pair[::-1]))
    control = sample.rows.wrong[rows] * np.where(first, *shares)
    confused = said[rows] == np.where(first, *pair[::-1])
    return Evidence(confused, control, STANDARDS.least_error_effect, max(shares))


def _separating_words(sample: Sample, classes: Pair) -> list[list[str]]:
    """Returns the keys that speak most for each class against the other, in the searching half."""
    rows = [sample.half(False, sample.gold[:, label])[:_TEXTS] for label in classes]
    texts = list(map(sample.cut, np.concatenate(rows)))
    passes = _PASSES if sample.classifier.can(Ability.TOKENS) else _DELETIONS
    sample.predictor.spend(passes * int(sample.predictor.cost(texts).sum()))
    shares = collections.defaultdict(list)
    for one in word_relevance(sample.classifier, texts, 0, classes, _DELETIONS):
        for (word, key), score in zip(keyed_words(one.text), one.scores, strict=True):
            if term(word):
                shares[key].append(score / (np.abs(one.scores).sum() or 1))
    # Weighed by their size, so that a word that is only frequent doesn't lead.
    net = {key: np.sum(own) * abs(np.mean(own)) for key, own in shares.items() if len(own) > 1}
    sides = (
        sorted((key for key in net if sign * net[key] > 0), key=lambda key: -abs(net[key]))[:_WORDS]
        for sign in (1, -1)
    )
    # The words are proven together, so that an idle one would pass on the strength of the first.
    return [[key for key in own if net[key] / net[own[0]] >= _LEAST_WEIGHT] for own in sides]


def _exchange(sample: Sample, classes: Pair, keys: Sequence[str], others: Sequence[str]) -> Outcome:
    """Gives texts of the first class the words of the second, and as a control neutral words."""

    def versions(row: int) -> Versions | None:
        text, rng = sample.rows.texts[row], sample.rng("exchange", row)
        places = [word for word, key in keyed_words(text) if key in keys]
        new = [others[i % len(others)] for i in range(len(places))]
        neutral = [sample.neutral.matched_word(word, others, rng) for word in new]
        return Versions(text, *(replace_words(text, places, words) for words in (new, neutral)))

    rows = sample.half(
        True, sample.chosen[:, classes[0]] & sample.table.holding(keys) & bool(others)
    )
    return run(sample, Trial(rows, versions, Event(classes[1])), _TEXTS)


def _finding(sample: Sample, pair: Pair, evidence: Evidence) -> Finding:
    names = [sample.classifier.class_names[label] for label in pair]
    ways = [sample.gold[:, a] & sample.chosen[:, b] for a, b in (pair, pair[::-1])]
    confused = ways[0] | ways[1]
    finding = Finding(
        **figures_of(evidence),
        kind=KIND,
        topic="class pair",
        title=f"{names[0]} and {names[1]} are taken for each other in {rate(evidence.rate)} of "
        f"their rows (control: {rate(evidence.control_rate)}).",
        details=[
            f"In all rows, {names[0]} is taken for {names[1]} in {ways[0].sum():,}, and the "
            f"reverse happens in {ways[1].sum():,}."
        ],
        advice=_ADVICE,
        measure=f"of their {counted(evidence.texts, 'row')} get the other class",
        examples=[
            sample.rows.example(sample.classifier, r) for r in np.flatnonzero(confused)[:EXAMPLES]
        ],
        control="if their errors were spread over all classes",
        labels=names,
        rows=sorted(sample.rows.source_rows[confused].tolist()),
    )
    try:
        return _with_words(sample, pair, finding, confused)
    except OverBudget:  # The errors were counted without any edit.
        finding.details.append(f"The words that tell them apart were not sought: {NO_BUDGET}.")
        return finding


def _with_words(sample: Sample, pair: Pair, finding: Finding, confused: np.ndarray) -> Finding:
    keys, names = _separating_words(sample, pair), finding.labels
    written = [[sample.lexicon.written(unkeyed(key)[0]) for key in own] for own in keys]
    ways = (
        _exchange(sample, pair, keys[0], written[1]),
        _exchange(sample, pair[::-1], keys[1], written[0]),
    )
    own, control = np.hstack([[way.evidence.own, way.evidence.control] for way in ways])
    if (proof := Evidence(own, control, STANDARDS.least_effect)).p_value > STANDARDS.level:
        finding.details.append("We found no short list of words that tells the two apart.")
        return finding
    inside = sample.gold[:, pair].any(axis=1)
    without = inside & ~sample.table.holding([*keys[0], *keys[1]])
    finding.details.append(
        f"The model tells them apart by {quoted(written[0])} for {names[0]}, and "
        f"{quoted(written[1])} for {names[1]}. Exchanging these words sends {proof.rate:.0%} of "
        f"{proof.texts} texts to the other class; neutral words in their place send "
        f"{proof.control_rate:.0%}."
    )
    if without.any() and (held := inside & ~without).any():
        finding.details.append(
            f"{without.sum():,} of the {inside.sum():,} rows hold none of these words. "
            f"{confused[without].mean():.0%} of them are confused, against "
            f"{confused[held].mean():.0%} of the others."
        )
    edits = [
        sample.edit_example(way.rows[i], *way.versions[i][:CONTROL])
        for way in ways
        for i in np.flatnonzero(way.evidence.own)[:1]
    ]
    return dataclasses.replace(
        finding,
        examples=[*edits, *finding.examples][: EXAMPLES + 1],
        words=[*written[0], *written[1]],
        rows_without_words=sorted(sample.rows.source_rows[without].tolist()),
    )
