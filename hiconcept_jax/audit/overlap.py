"""Proposes that a second sentence passes for the first if it has its words in another order.

That is the lexical overlap heuristic of McCoy, Pavlick and Linzen (2019).
"""

import regex

from hiconcept_jax.audit.claims import NOT_ENGLISH, Claim, Inquiry, written_finding, written_trial
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.text.excerpts import counted, rate
from hiconcept_jax.text.pairs import join_pair, split_pair
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import LOOKS, Event, Outcome, Versions

KIND, TOPIC = "shortcut", "overlap"
# A noun is the word after an article, or after one more word, at which its phrase ends.
_NOUN = r"""\b(?:an?|the)\ (?:\w+\ )??(\w{3,})
    (?=[.,;]|$|\ (?:is|are|was|were|has|in|on|at|of|to|for|from|with|by|who|that|\w+ing|\w+ed)\b)"""
# No word between the two may let them change places freely.
_TWO_THINGS = regex.compile(
    rf"{_NOUN}(?:\ (?!(?:and|or|with|next|near|beside)\b)\w+){{1,6}}?\ {_NOUN}",
    regex.VERBOSE | regex.IGNORECASE,
)


def propose_overlap(sample: Sample) -> Inquiry:
    if not sample.is_english:
        return Inquiry(KIND, TOPIC, obstacle=NOT_ENGLISH)
    firsts = [split_pair(text)[0] for text in sample.rows.texts]
    searched = sample.half(False)[: LOOKS[0]]
    # The class that means "the same" is the one that a sentence gets beside itself.
    same = sample.predictor.classes([join_pair(firsts[row], firsts[row]) for row in searched])
    label = int((same.mean(axis=0) - sample.chosen.mean(axis=0)).argmax())
    name = sample.classifier.class_names[label]
    premises = dict.fromkeys(firsts[row] for row in sample.beside(searched))
    found = [m for m in map(_TWO_THINGS.search, premises) if m and m[1] != m[2]][: LOOKS[3]]
    others, rng = sorted({match[2].lower() for match in found}), sample.rng(TOPIC)

    def versions(match: regex.Match[str]) -> Versions:
        text, (a, b), (c, d) = match.string, match.span(1), match.span(2)
        new = [str(word) for word in rng.permutation(others) if word not in text.lower()][:2]
        new += [match[2]] * 2  # With too few others, the edit changes nothing and is not counted.
        fronts = new[0], match[2], new[1]
        return Versions(
            *(join_pair(text, text[:a] + w + text[b:c] + match[1] + text[d:]) for w in fronts)
        )

    written = list(map(versions, found))

    def report(outcome: Outcome) -> Finding:
        seen = outcome.evidence
        return written_finding(
            sample,
            outcome,
            [(own.before, own.after) for own in written],
            kind=KIND,
            topic=TOPIC,
            title=f"A second sentence that is the first with two words exchanged is taken as "
            f"{name} in {rate(seen.rate)} of pairs (control: {rate(seen.control_rate)}).",
            details=[
                "The first sentences are your own. Before the edit, one of the two words was a new "
                f"one, and the pair was not {name}. So the model goes by the shared words."
            ],
            advice="Train on pairs that share their words and differ in meaning. If your task only "
            "asks whether two texts share a subject, dismiss this.",
            measure=f"of {counted(seen.texts, 'such pair')} flip",
            control="with another new word",
        )

    trial = written_trial(written, Event(label), STANDARDS.least_overlap_effect)
    claim = Claim(f"Exchanging two words of the first sentence gives {name} in", report, [trial])
    return Inquiry(KIND, TOPIC, [claim])
