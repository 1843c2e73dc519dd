"""The commands that a page prints: to repeat its job, and to act on a finding."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from hiconcept_jax.app.identity import as_flag
from hiconcept_jax.app.opening import without_folders
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.base.array_files import is_array_file
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.report.pages import Commands

_SHORT = {"model.name": "model", "data.source": "data", "model.labels": "labels"}
_OF_THE_MACHINE = ("cache_dir", "checkpoint_seconds", "hosts.", "compare.")
_OF_THE_PROMPT = tuple(
    f"model.{name}" for name in ("labels", "class_names", "label_bias", "hypothesis", "instruction")
)
_PATHS = (
    "model.name",
    "data.source",
    "finetune.base",
    "naming.model",
    "account.encoder",
    "audit.word_lists",
    "verify.pairs",
)
_SOURCES = ("model.", "data.", "finetune.")


def command_line(
    name: str,
    settings: Settings,
    within: tuple[str, ...] = ("",),
    without: tuple[str, ...] = (),
    shorten: Callable[[str], str] = without_folders,
) -> str:
    """Has each setting that is not the default. Pages are shared, so absolute paths are cut."""
    usual, flags, without = Settings().flat(), [], (*_OF_THE_MACHINE, *without)
    for key, value in settings.flat().items():
        if value != usual[key] and key.startswith(within) and not key.startswith(without):
            shown = shorten(value) if key in _PATHS and os.path.isabs(value) else value
            flags.append(f"--{_SHORT.get(key, f'config.{key}')}={as_flag(shown)}")
    flags += ["--data=FILE"] * (not settings.data.source)
    return " ".join(["hiconcept", name, *sorted(flags, key=lambda f: f.startswith("--config"))])


def run_commands(settings: Settings) -> Commands:
    has_texts = not is_array_file(settings.data.source) and settings.data.source != "toy"
    audit = command_line("audit", settings, _SOURCES, ("model.layer",))
    return Commands(command_line("train", settings), audit * has_texts)


def audit_commands(
    settings: Settings,
    classifier: Classifier,
    location: str,
    findings: Sequence[Finding],
    folder: Path | None,
) -> Commands:
    """`location` is empty for a model in memory, and `folder` for an audit that is not saved."""
    workdir = shlex.quote(os.path.relpath(folder)) if folder else "FOLDER"
    where = "From the folder in which you ran the audit" if folder else "Once it is saved in FOLDER"
    lacking = " --model=MODEL" * (not location) + " --data=FILE" * (not settings.data.source)
    mend, tested = {}, [found.id for found in findings if found.has_tests]
    if not (classifier.opaque or classifier.question or classifier.output is Output.REGRESSION):
        purpose = f"{where}, this trains the fault out of a copy of the model"
        repair = f"hiconcept repair --workdir={workdir}{lacking}"
        mend = {name: f"{repair} --findings={name} --out=repaired-{name}" for name in tested}
    else:
        purpose = f"{where}, this tests whether a changed model still has these faults"
        check = (
            f"{command_line('check', settings, _SOURCES, (), os.path.relpath)} --tests={workdir}"
        )
        mend = dict.fromkeys(tested if location else (), check)
    again = command_line("audit", settings, without=_OF_THE_PROMPT, shorten=os.path.relpath)
    mend |= {found.id: f"{again} {found.flags}" for found in findings if found.flags}
    return Commands(command_line("audit", settings), "", mend, purpose)
