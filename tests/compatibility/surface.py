"""Lists the public surface, one name a line. To promise what is new:

python -m tests.compatibility.surface >> tests/compatibility/promised.txt
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import hiconcept_jax as hc
from hiconcept_jax.attribution.phrases.explaining import WordExplanation
from hiconcept_jax.attribution.phrases.game import Attribution, Span
from hiconcept_jax.attribution.phrases.masking import MaskedText
from hiconcept_jax.attribution.phrases.methods import PHRASE_METHODS
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.cli import COMMANDS
from hiconcept_jax.concepts.methods import METHODS
from hiconcept_jax.concepts.settings import REMOVALS
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.scoring import Scores
from hiconcept_jax.describe.explaining import Explanation, PresentConcept
from hiconcept_jax.evidence import model_diff, tcav
from hiconcept_jax.evidence.edit_tests import EditResult
from hiconcept_jax.evidence.findings import Example, Finding
from hiconcept_jax.networks.scratch.classifier import ARCHITECTURES
from hiconcept_jax.report.explanation import SideBySide
from hiconcept_jax.runs.config_files import presets
from hiconcept_jax.runs.settings import Settings
from hiconcept_jax.stages.audit_library import Audit
from hiconcept_jax.stages.checking import Checks
from hiconcept_jax.stages.library import Explainer, Run

PROMISED = Path(__file__).with_name("promised.txt")
# What public functions return. These classes are not public by name.
RESULTS = (
    *(Scores, Explanation, PresentConcept, WordExplanation, SideBySide, Attribution, Span),
    *(Example, EditResult, model_diff.Diff, model_diff.AccuracyChange, model_diff.MovedWord),
    *(tcav.TcavRecord, tcav.ClassScore, tcav.Erasure),
)
RESULT_METHODS = (
    *(ConceptModel.encode, ConceptModel.decode, Run.explain, Run.explain_all),
    *(Explainer.explain, Explainer.side_by_side, Explainer.masked),
    *(Audit.explain, Audit.explain_all, Audit.save),
    *(Checks.to_json, Checks.to_junit, Checks.to_html),
    *(Explanation.to_json, WordExplanation.to_json),
)
ATTRIBUTES = {
    ConceptModel: ("directions", "count"),
    MaskedText: ("count",),
    Run: ("concepts",),
    Audit: ("findings", "concepts"),
    Checks: ("passed", "tests", "diff"),
    Finding: (
        *("id", "kind", "topic", "title", "details", "advice", "words", "labels", "field", "rate"),
        *("interval", "texts", "measure", "control_rate", "control", "shift", "unsure_rate"),
        *("rows", "rows_without_words", "examples"),
    ),
}
CHOICES = {
    "concepts.method": METHODS,
    "concepts.removal": REMOVALS,
    "phrases.method": PHRASE_METHODS,
    "finetune.architecture": ARCHITECTURES,
    "output": set(Output) - {Output.LABEL_WORDS},
    "preset": presets(),
}


def callables():
    for name in hc.__all__:
        value = getattr(hc, name)
        if inspect.ismodule(value):
            own = [n for n, f in inspect.getmembers(value, inspect.isfunction) if n[0] != "_"]
            own = [n for n in own if getattr(value, n).__module__ == value.__name__]
            for inner in getattr(value, "__all__", own):
                yield f"{name}.{inner}", getattr(value, inner)
        elif value is not hc.UserError:
            yield name, value
    yield from ((method.__qualname__, method) for method in RESULT_METHODS)


def arguments(name, function):
    function = function.__init__ if function is hc.LinearHead else function
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name} takes any keyword"
            continue
        yield f"{name} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at {place}"
        if parameter.default is not parameter.empty:
            yield f"{name} takes {parameter.name}={parameter.default!r}"
    named = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
    yield f"{name} needs only {', '.join(p.name for p in named if p.default is p.empty) or '()'}"


def surface():
    yield from (f"name {name}" for name in hc.__all__)
    for name, function in callables():
        yield from arguments(name, function)
    for result in RESULTS:
        fields = getattr(result, "_fields", None) or [f.name for f in dataclasses.fields(result)]
        yield from (f"field {result.__name__}.{field}" for field in fields)
    for owner, names in ATTRIBUTES.items():
        present = {*dir(owner), *inspect.get_annotations(owner)}
        yield from (f"field {owner.__name__}.{name}" for name in names if name in present)
    for name in COMMANDS:
        flags = importlib.import_module(f"hiconcept_jax.{name}").main.flag_names
        yield from (f"flag {name} --{flag}" for flag in flags)
    yield from (
        f"setting {key}: {type(value).__name__}" for key, value in Settings().flat().items()
    )
    for what, choices in CHOICES.items():
        yield from (f"choice {what}={choice}" for choice in sorted(choices))


if __name__ == "__main__":
    promised = PROMISED.read_text().splitlines()
    for line in surface():
        if line not in promised:
            print(line)
