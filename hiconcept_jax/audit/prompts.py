"""Proposes that a language model's answers depend on how it is asked, and that a way is better.

The control is the same question, asked again.
"""

import contextlib
import dataclasses
import functools
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.special import softmax

from hiconcept_jax.audit.calibration import matching_bias
from hiconcept_jax.audit.claims import Claim, Inquiry, figures_of, within_budget
from hiconcept_jax.audit.findings import EXAMPLES, Finding
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.models.variants import TOPICS, Asker, Variant, variants_of
from hiconcept_jax.text.excerpts import counted, rate
from hiconcept_jax.trials.evidence import Evidence
from hiconcept_jax.trials.sample import Example, Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.trial import AFTER, BEFORE, Outcome, Right, Trial, Versions, run

KIND = "prompt"
_SEARCHED_TEXTS = 16, 64  # The fewest and the most for each variant.
_UNFIT = {
    "label_order": "the prompt does not list the labels in a row",
    "label_names": "these labels can't be given other names",
}


def propose_prompts(sample: Sample, asker: Asker, tokens: float) -> Iterator[Inquiry]:
    assert sample.classifier.question
    marks = {}
    for variant in variants_of(sample.classifier):
        with contextlib.suppress(UserError):  # As where its labels would start with one token.
            marks[variant] = asker.mark(variant.question)
    count = int(np.clip(tokens / sample.cost() / max(len(marks), 1), *_SEARCHED_TEXTS))
    searched = sample.one_per_family(sample.half(False))[:count]
    again = asker.mark(sample.classifier.question)

    def trial(variant: Variant, rows: Int[np.ndarray, " n"], by_gold: bool = False) -> Trial:
        def versions(row: int) -> Versions:
            text = sample.rows.texts[row]
            return Versions(text, marks[variant] + text, again + text)

        if not by_gold:
            return Trial(rows, versions)
        known = rows[sample.rows.labelled[rows]]
        return Trial(known, versions, Right(gold=sample.gold), STANDARDS.least_error_effect)

    def lead(variant: Variant, by_gold: bool = False) -> float:
        seen = run(sample, trial(variant, searched, by_gold)).evidence
        return (seen.rate - seen.control_rate) * seen.texts

    def is_mute(variant: Variant) -> bool:
        return not len(run(sample, trial(variant, searched)).rows)

    def inquiry(topic: str) -> Inquiry:
        own, claims = [variant for variant in marks if variant.topic == topic], []
        for by_gold in (False, True)[: bool(own) * (1 + sample.rows.labelled.any())]:
            best = max(own, key=functools.partial(lead, by_gold=by_gold))
            if not by_gold or lead(best, by_gold) > 0:
                subject = f"{best.deed} {'is right in' if by_gold else 'changes the answer in'}"
                report = functools.partial(_better if by_gold else _unsteady, sample, best)
                proof = trial(best, sample.beside(searched), by_gold)
                claims.append(Claim(subject, report, [proof], tier=-2 if by_gold else -1))
        claims += _correction(sample) if topic == "label_names" else []
        said = f"Compared {counted(len(own), 'variant')} on {counted(len(searched), 'text')}."
        said += "".join(f" {one.deed} got no label." for one in own if is_mute(one))
        obstacle = "" if claims else _UNFIT.get(topic, "no variant fits")
        return Inquiry(KIND, topic, claims, said * bool(own), obstacle)

    for topic in TOPICS:
        yield within_budget(KIND, topic, functools.partial(inquiry, topic))


def flags_for(question: ModelSettings) -> str:
    """Returns the flags that ask that question, for a POSIX shell."""
    flags = []
    for name in ("labels", "class_names", "label_bias", "hypothesis", "instruction"):
        if value := getattr(question, name):
            if isinstance(value, tuple):
                value = repr(value) if any("," in item for item in value) else ",".join(value)
            flags.append(f"--{'config.model.' * (name != 'labels')}{name}={shlex.quote(value)}")
    return " ".join(flags)


def _examples(sample: Sample, outcome: Outcome) -> list[Example]:
    seen, found = outcome.evidence, []
    for place in np.flatnonzero(seen.own & ~seen.control)[:EXAMPLES]:
        answer = sample.predictor.predict_edits([outcome.versions[place].after]).decisions[0]
        shown = sample.rows.example(sample.classifier, outcome.rows[place])
        found.append(dataclasses.replace(shown, predicted_edited=sample.classifier.name(answer)))
    return found


def _finding(sample: Sample, variant: Variant, seen: Evidence, **fields: Any) -> Finding:
    usual: dict[str, Any] = {"kind": KIND, "topic": variant.topic, "details": [], "examples": []}
    return Finding(**(usual | figures_of(seen) | fields), flags=flags_for(variant.question))


def _unsteady(sample: Sample, variant: Variant, outcome: Outcome) -> Finding:
    seen, names = outcome.evidence, sample.classifier.class_names
    gained = (outcome.classes[AFTER] & ~outcome.classes[BEFORE]).sum(axis=0)
    details = [
        f"Of {seen.own.sum()} changed answers, {gained.max()} became {names[gained.argmax()]}."
    ]
    details += [f"{counted(outcome.skipped, 'further text')} got no label."] * bool(outcome.skipped)
    advice = "Label some rows, and the audit will say which of the two prompts is more often right."
    if (known := sample.rows.labelled[outcome.rows]).any():
        right = outcome.only(known).counting(Right(gold=sample.gold)).evidence
        verdict = "Keep your prompt." if right.upper < 0 else "Neither is shown to be better."
        advice = (
            f"{'Use the variant.' if right.lower > 0 else verdict} The variant is right in "
            f"{rate(right.rate)} of {counted(right.texts, 'labelled row')}, and your prompt in "
            f"{rate(right.control_rate)}."
        )
    return _finding(
        *(sample, variant, seen),
        title=f"{variant.deed} changes {rate(seen.rate)} of answers "
        f"(control: {rate(seen.control_rate)}).",
        details=details,
        advice=advice,
        measure=f"of {counted(seen.texts, 'text')} get another answer",
        control="when your prompt is asked again",
        examples=_examples(sample, outcome),
        rows=sorted(sample.rows.source_rows[outcome.rows[seen.own]].tolist()),
    )


def _better(sample: Sample, variant: Variant, proof: Outcome | Evidence) -> Finding:
    seen, advice = proof, "Use this variant, and audit it again."
    if isinstance(seen, Outcome):
        seen = seen.evidence
    else:
        advice = "Wherever you use it, add label_bias to the log-probabilities of the labels."
    return _finding(
        *(sample, variant, seen),
        title=f"{variant.deed} raises accuracy from {rate(seen.control_rate)} "
        f"to {rate(seen.rate)}.",
        advice=advice,
        measure=f"of {counted(seen.texts, 'unseen row')} are right with the variant",
        control="with your prompt",
        examples=_examples(sample, proof) if isinstance(proof, Outcome) else [],
    )


def _correction(sample: Sample) -> Sequence[Claim]:
    """Claims that a number added to each label's logit helps. That needs no further answers."""
    own, rows = sample.classifier.question, sample.rows
    searched, proving = (
        sample.one_per_family(sample.half(p, rows.labelled)) for p in (False, True)
    )
    fits = sample.has_confidence and sample.classifier.output is Output.SOFTMAX
    if not (own and fits and len(searched) and rows.labels is not None):
        return []
    logs, labels = np.log(rows.probabilities.clip(1e-30), dtype=float), rows.labels[:, 0]
    bias = matching_bias(logs[searched], labels[searched]).round(2)
    after = sample.classifier.decide(softmax(logs + bias, axis=1))[:, 0] == labels
    seen = Evidence(after[proving], ~rows.wrong[proving], STANDARDS.least_error_effect)
    total = tuple(f"{value:.2f}" for value in bias + (own.label_offsets or 0))
    deed = f"Correcting the model's liking for {sample.classifier.class_names[bias.argmin()]}"
    variant = Variant("label_names", deed, dataclasses.replace(own, label_bias=total))
    return [
        Claim(f"{deed} is right in", lambda: _better(sample, variant, seen), counts=seen, tier=-2)
    ]
