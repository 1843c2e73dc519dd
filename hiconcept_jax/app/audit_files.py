"""The files of an audit's directory. See docs/formats.md."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hiconcept_jax.app.directory import (
    AUDIT,
    LABEL_ERRORS,
    PAGE,
    PREDICTIONS,
    TESTS,
    WORD_CONCEPTS,
    RunHeader,
    claim,
    read_header,
    require_finished,
)
from hiconcept_jax.audit.audit_record import AuditRecord
from hiconcept_jax.audit.findings import tests_of
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import require
from hiconcept_jax.explain.word_concepts import WordConcepts


@dataclasses.dataclass(frozen=True)
class AuditResults:
    """All that `audit` finds."""

    header: Callable[[], RunHeader]  # Hashing a model takes time, and only saving needs it.
    record: AuditRecord
    word_concepts: WordConcepts
    page: bytes
    lines: Callable[[Sequence[int] | None], Iterator[bytes]]  # As `prediction_lines`.


def save_audit(folder: Path, results: AuditResults) -> None:
    with claim(folder, results.header()):
        write_audit(folder, results)


def write_audit(folder: Path, results: AuditResults) -> None:
    """Writes `audit.json` last, so that it says that the rest is whole."""
    record = results.record
    files.remove(folder / AUDIT, folder / LABEL_ERRORS)
    files.write_bytes(folder / PREDICTIONS, results.lines(None))
    for finding in record.findings:
        if finding.kind == "label_error":
            files.write_bytes(folder / LABEL_ERRORS, results.lines(finding.rows))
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


def read_audit(folder: Path) -> tuple[AuditRecord, WordConcepts]:
    require(
        read_header(folder).command == "audit",
        f"{folder} holds a run of train, and no audit. Open it with load_run.",
    )
    require_finished(folder)
    record = files.read_record(folder / AUDIT, AuditRecord)
    return record, files.read_record(folder / WORD_CONCEPTS, WordConcepts)
