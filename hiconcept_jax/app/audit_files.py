"""The files of an audit's directory. See docs/formats.md."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hiconcept_jax.app import folders
from hiconcept_jax.app.directory import (
    AUDIT,
    LABEL_ERRORS,
    PAGE,
    PREDICTIONS,
    SETTINGS,
    TESTS,
    WORD_CONCEPTS,
    RunHeader,
    owner_of,
    read_concepts,
    read_header,
    require_finished,
)
from hiconcept_jax.app.migrations import migrated_audit
from hiconcept_jax.audit.audit_record import AuditRecord
from hiconcept_jax.audit.findings import tests_of
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import require
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.word_concepts import WordConcepts

_FILES = (PREDICTIONS, WORD_CONCEPTS, TESTS, PAGE, AUDIT)  # Those of every audit.


@dataclasses.dataclass(frozen=True)
class AuditResults:
    """All that `audit` finds."""

    header: Callable[[], RunHeader]  # Hashing a model takes time, and only saving needs it.
    record: AuditRecord
    word_concepts: Concepts
    render: Callable[[Path | None], bytes]  # The page names the folder that it is saved in.
    lines: Callable[[Sequence[int] | None], Iterator[bytes]]  # As `prediction_lines`.

    @property
    def page(self) -> bytes:
        return self.render(None)

    def contents(self, folder: Path) -> folders.Contents:
        doubted = [found.rows for found in self.record.findings if found.kind == "label_error"]
        return {
            SETTINGS: files.json_bytes(self.header()),
            PREDICTIONS: self.lines(None),
            LABEL_ERRORS: self.lines(doubted[0]) if doubted else None,
            WORD_CONCEPTS: files.json_bytes(self.word_concepts),
            TESTS: files.json_bytes(tests_of(self.record.findings)),
            PAGE: self.render(folder),
            AUDIT: files.json_bytes(self.record),
        }


class SavedAudit(NamedTuple):
    """A finished audit's directory. It can be used as `AuditResults` is."""

    record: AuditRecord
    word_concepts: Concepts | WordConcepts
    folder: Path

    @property
    def page(self) -> bytes:
        return (self.folder / PAGE).read_bytes()

    def header(self) -> RunHeader:
        return read_header(self.folder)

    def contents(self, folder: Path) -> folders.Contents:
        paths = (self.folder / name for name in (SETTINGS, LABEL_ERRORS, *_FILES))
        return {path.name: path.read_bytes() if path.exists() else None for path in paths}


def holds_whole_audit(folder: Path) -> bool:
    return folders.is_whole(folder, *_FILES)


def save_audit(results: AuditResults | SavedAudit, folder: Path) -> None:
    with folders.claim(folder, owner_of(results.header())):
        if not holds_whole_audit(folder):
            folders.publish(folder, results.contents(folder))


def read_audit(folder: Path) -> SavedAudit:
    require(
        read_header(folder).command == "audit",
        f"{folder} holds a run of train, and no audit. Open it with load_run.",
    )
    require_finished(folder)
    record = files.read_record(folder / AUDIT, AuditRecord, migrated_audit)
    return SavedAudit(record, read_concepts(folder), folder)
