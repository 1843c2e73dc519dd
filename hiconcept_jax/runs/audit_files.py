"""The files of an audit's directory. See docs/formats.md."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

import msgspec

from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.describe.audit_record import AuditRecord
from hiconcept_jax.describe.word_concepts import WordConcepts
from hiconcept_jax.evidence.edit_tests import EditTest, EditTests, tests_of
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.runs.directory import (
    AUDIT,
    LABEL_ERRORS,
    PAGE,
    PREDICTIONS,
    TESTS,
    WORD_CONCEPTS,
    RunHeader,
    claim,
    prediction_lines,
    read_header,
    require_finished,
)
from hiconcept_jax.text.rewrites import Edit


@dataclasses.dataclass(frozen=True)
class AuditResults:
    """All that `audit` finds."""

    header: Callable[[], RunHeader]  # Hashing a model takes time, and only saving needs it.
    record: AuditRecord
    word_concepts: WordConcepts
    page: bytes
    examples: Examples
    reading: Reading


def save_audit(folder: Path, results: AuditResults) -> None:
    with claim(folder, results.header()):
        write_audit(folder, results)


def write_audit(folder: Path, results: AuditResults) -> None:
    """Writes `audit.json` last, so that it says that the rest is whole."""
    record, examples, reading = results.record, results.examples, results.reading
    files.remove(folder / AUDIT, folder / LABEL_ERRORS)
    files.write_bytes(folder / PREDICTIONS, prediction_lines(examples, reading))
    for finding in record.findings:
        if finding.kind == "label_error":
            files.write_bytes(
                folder / LABEL_ERRORS, prediction_lines(examples, reading, finding.rows)
            )
    files.write_record(folder / WORD_CONCEPTS, results.word_concepts)
    files.write_record(folder / TESTS, tests_of(record.findings))
    files.write_bytes(folder / PAGE, results.page)
    files.write_record(folder / AUDIT, record)


def copy_audit(source: Path, folder: Path) -> None:
    if folder.resolve() == source.resolve():
        return
    with claim(folder, read_header(source)):
        files.remove(folder / AUDIT, folder / LABEL_ERRORS)
        for name in (PREDICTIONS, LABEL_ERRORS, WORD_CONCEPTS, TESTS, PAGE, AUDIT):
            if (source / name).exists():
                files.write_bytes(folder / name, (source / name).read_bytes())


def read_tests(path: Path) -> list[EditTest]:
    """Reads a file that a person may have edited, in which a mistyped key must not pass unseen."""
    path = path / TESTS if path.is_dir() else path
    require(path.is_file(), f"No such file: {path}. Give the tests.json that audit wrote.")
    try:
        document = json.loads(path.read_bytes())
        tests = msgspec.convert(document, EditTests).tests
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} holds no valid tests: {error}") from error
    files.require_known_version({"format_version": files.FORMAT_VERSION} | document, path)
    for test in document["tests"]:
        edits = filter(None, [*test.get("prepare", ()), test.get("edit")])
        for given, kind in [(test, EditTest), *((edit, Edit) for edit in edits)]:
            for key in given:
                require_choice(f"key in {path}:", key, (f.name for f in dataclasses.fields(kind)))
    return tests


def read_audit(folder: Path) -> tuple[AuditRecord, WordConcepts]:
    require(
        read_header(folder).command == "audit",
        f"{folder} holds a run of train, and no audit. Open it with load_run.",
    )
    require_finished(folder)
    record = files.read_record(folder / AUDIT, AuditRecord)
    return record, files.read_record(folder / WORD_CONCEPTS, WordConcepts)
