"""Each name that the docs show exists, and each call takes the arguments that they give it."""

import importlib
import inspect
import operator
import re
from pathlib import Path

import pytest

import hiconcept_jax as hc
from hiconcept_jax.app.audit_library import Audit
from hiconcept_jax.app.library import Explainer, Run
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.cli import COMMANDS

ROOT = Path(__file__).parents[2]
MANUAL = "\n".join(p.read_text("utf-8") for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
API = (ROOT / "docs/api.md").read_text("utf-8")
OWNERS = {"An audit or a run": (Audit, Run), "An explainer": (Explainer,), "`edits`": (hc.edits,)}


def documented_calls():
    """Yields each function of the API's tables, with its arguments as they are written there."""
    for first, second in re.findall(r"^\| (.*?) \| (.*?) \|", API, re.MULTILINE):
        for name, arguments in re.findall(r"`([\w.]+)\((.*?)\)`", f"{first} {second}"):
            for owner in OWNERS.get(first, [hc] * ("." in name)):
                yield operator.attrgetter(name)(owner), arguments
        if first not in OWNERS and re.fullmatch(r"`[^`]*`", second):
            for name in re.findall(r"`(\w+)`", first):
                yield getattr(hc, name), second.strip("`")


CALLS = list(documented_calls())


def test_the_tables_are_found():
    assert {hc.fit, hc.load_run, hc.edits.swap, hc.metrics.cace, Run.explain} <= dict(CALLS).keys()


@pytest.mark.parametrize(("function", "arguments"), CALLS, ids=[f.__qualname__ for f, _ in CALLS])
def test_a_call_takes_its_documented_arguments(function, arguments):
    function = function.__init__ if function is hc.LinearHead else function
    real = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    by_name, place = {parameter.name: parameter for parameter in real}, 0
    for shown in inspect.signature(eval(f"lambda {arguments}: None")).parameters.values():
        assert shown.name in by_name
        assert shown.default == by_name[shown.name].default
        if shown.kind is shown.POSITIONAL_OR_KEYWORD:
            assert (real[place].name, real[place].kind) == (shown.name, shown.kind)
            place += 1


def test_the_names_in_examples_exist():
    names = set(re.findall(r"\bhc\.([\w.]*\w)", MANUAL))
    assert names and all(operator.attrgetter(name)(hc) for name in names)


def test_the_settings_exist():
    keys = Settings().flat().keys()
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    shown = set(re.findall(rf"`((?:{sections})\.[a-z_.]*[a-z])[`=]", MANUAL))
    for section, table in re.findall(rf"^\| `({sections})\.` \|.*\n((?:\|.*\n)+)", MANUAL, re.M):
        firsts = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
        shown |= {f"{section}.{name}" for name in re.findall(r"`([a-z][a-z_.]*)`", firsts)}
    files = {name for name in shown if name.endswith((".json", ".py", ".safetensors"))}
    assert len(shown) > 60 and shown - files - keys <= {"finetune.sizes"}


def test_the_commands_and_their_flags_exist():
    mains = {name: importlib.import_module(f"hiconcept_jax.{name}").main for name in COMMANDS}
    shown = re.findall(rf"`({'|'.join(COMMANDS)}) --(\w+)[`= ]", MANUAL)
    assert shown and [(name, f) for name, f in shown if f not in mains[name].flag_names] == []
