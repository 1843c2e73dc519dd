"""A run directory: whose it is, and the files that hold its records. See docs/formats.md."""

import dataclasses
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from hiconcept_jax.app import folders
from hiconcept_jax.app.commands import run_commands
from hiconcept_jax.app.folders import CHECKPOINTS
from hiconcept_jax.app.identity import (
    FINISHED_AUDIT,
    RUN,
    differences,
    identity,
    require_no_differences,
    require_unchanged,
    stored_settings,
)
from hiconcept_jax.app.migrations import migrated, migrated_account
from hiconcept_jax.app.settings import HostSettings, Settings
from hiconcept_jax.audit.verification import Verification
from hiconcept_jax.base import files
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.descent import LossCurves
from hiconcept_jax.core.scoring import Measurements
from hiconcept_jax.data.csv_writing import csv_lines
from hiconcept_jax.data.examples import SPLITS, Examples
from hiconcept_jax.data.readers.local import read_table
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.explain.account import Account
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecords
from hiconcept_jax.explain.fitted.evaluation import RunMetrics
from hiconcept_jax.explain.fitted.mistakes import Fix
from hiconcept_jax.explain.fitted.report_content import ReportContent
from hiconcept_jax.explain.word_concepts import WordConcepts
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.report.run_page import Heading, RunReport, render_report
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, split_pair

SETTINGS = "settings.json"
FITTED = f"{CHECKPOINTS}/concepts"
PAGE, VERIFICATION, CONCEPTS = "report.html", "verify.json", "concepts.json"
ACCOUNT, WORD_CONCEPTS = "account.json", "word_concepts.json"
AUDIT, TESTS, LABEL_ERRORS = "audit.json", "tests.json", "label_errors.csv"
PREDICTIONS = "predictions.csv"
_METRICS, _CONTENT, _LOSSES = "metrics.json", "report.json", "losses.json"
_REMOVALS, _PATCHES, _ERRORS = "removals.npz", "patches.png", "errors.csv"
_SHARED = (PREDICTIONS, PAGE, CHECKPOINTS, WORD_CONCEPTS)
_RESULTS = {  # By command, as `folders.Owner` lists them.
    "train": (*_SHARED, CONCEPTS, ACCOUNT, _CONTENT, _ERRORS, _METRICS),
    "audit": (*_SHARED, TESTS, LABEL_ERRORS, AUDIT),
}


@dataclasses.dataclass(frozen=True)
class RunHeader:
    """What `settings.json` holds."""

    settings: dict[str, Any]  # Nested, as `stored_settings` reads them.
    fingerprint: str  # Of the classifier, the rows, their splits and their labels.
    classifier_fingerprint: str
    model_location: str
    class_names: tuple[str, ...]
    output: Output
    data_origin: str
    model_commit: str = ""  # The commit of a Hub model that was really used.
    command: Literal["train", "audit"] = "train"
    word_lists: str = ""  # A hash of the words in an audit's `audit.word_lists`.


def default_workdir(name: str, header: RunHeader) -> Path:
    scope = FINISHED_AUDIT if header.command == "audit" else RUN
    key = identity(stored_settings(header.settings), scope), header.fingerprint, header.word_lists
    return Path("runs") / f"{name}-{files.digest(*key)[:8]}"


def read_header(folder: Path) -> RunHeader:
    path = folder / SETTINGS
    require(path.is_file(), f"{folder} holds no run. Give the --workdir that audit or train wrote.")
    return files.read_record(path, RunHeader, migrated)


def require_finished(folder: Path) -> None:
    command = read_header(folder).command
    name = "audit" if command == "audit" else "run"
    require(
        folders.has_published(folder, _RESULTS[command][-1]),
        f"The {name} in {folder} is unfinished. Run {command} again to complete it.",
    )


def saved_settings(folder: Path) -> Settings:
    """Returns a run's settings, pinned to the model's commit, and without its machine's own."""
    header = read_header(folder)
    changes = {"model.revision": header.model_commit, "model.batch_tokens": 0}
    settings = stored_settings(header.settings).replace(changes)
    settings.concepts.require_stored_method()  # A run may be a stranger's, and must run no code.
    return dataclasses.replace(settings, hosts=HostSettings())


def owner_of(header: RunHeader) -> folders.Owner:
    same = functools.partial(_require_same, header)
    return folders.Owner(SETTINGS, header, same, _RESULTS[header.command])


def require_same_before_training(folder: Path, settings: Settings) -> None:
    """Refuses at once what `claim` would refuse only after a classifier has been trained."""
    if (folder / SETTINGS).exists():
        changes = differences(stored_settings(read_header(folder).settings), settings)
        for key in ("model.layer", "data.text_column", "data.pair_column"):  # Chosen on opening.
            if key in changes and changes[key][1] in (-1, ""):
                del changes[key]
        if changes.keys() - {"account.tokens"}:
            require_no_differences(folder, changes)


def _require_same(header: RunHeader, path: Path) -> None:
    folder, before = path.parent, read_header(path.parent)
    require(
        before.command == header.command,
        f"{folder} holds a different run: {before.command} wrote it. Choose another --workdir.",
    )
    old, new = stored_settings(before.settings), stored_settings(header.settings)
    same_content = before.fingerprint == header.fingerprint
    # Until an audit is finished it holds only the model's answers, which any budget can use.
    scope = FINISHED_AUDIT if (folder / AUDIT).exists() else RUN
    changes = differences(old, new, scope, same_content)
    only_the_audit = same_content and not any(map(RUN.holds, changes))
    again = f"To audit anew from the answers that are stored there, delete {folder / AUDIT}. "
    require_no_differences(folder, changes, again * only_the_audit)
    require_unchanged(folder, ["the model or the data"] * (not same_content))
    if scope is FINISHED_AUDIT and before.word_lists not in ("", header.word_lists):
        require_unchanged(folder, ["the file of audit.word_lists"])


@dataclasses.dataclass(frozen=True)
class _Losses:
    phases: list[LossCurves]


@dataclasses.dataclass(frozen=True)
class RunResults:
    """All that `train` finds."""

    report: RunReport
    measured: Measurements
    fixes: list[Fix]
    word_concepts: Concepts | WordConcepts | None


def heading_of(settings: Settings, class_names: Sequence[str], output: Output) -> Heading:
    concepts = settings.concepts
    tuned = concepts.method == "hiconcept" and concepts.causal_weight < 0
    fit = concepts.method, settings.seed, settings.model.layer
    return Heading(class_names, output, *fit, tuned, run_commands(settings))


def write_results(
    folder: Path, header: RunHeader, results: RunResults, examples: Examples, reading: Reading
) -> None:
    report, removals = results.report, io.BytesIO()
    np.savez(removals, intact=results.measured.intact, removed=results.measured.removed)
    columns = [field.name for field in dataclasses.fields(Fix)]
    fixes = csv_lines(columns, sorted(map(dataclasses.astuple, results.fixes)))
    rows = prediction_lines(examples, reading.classifier, reading.answers, reading.middle)
    contents: folders.Contents = {
        SETTINGS: files.json_bytes(header),
        _LOSSES: files.json_bytes(_Losses(report.phases)),
        CONCEPTS: files.json_bytes(report.concepts),
        _CONTENT: files.json_bytes(report.content),
        _REMOVALS: removals.getvalue(),
        PREDICTIONS: rows,
        _ERRORS: fixes if report.content.errors else None,
        WORD_CONCEPTS: files.json_bytes(results.word_concepts) if report.account else None,
        ACCOUNT: files.json_bytes(report.account) if report.account else None,
        _PATCHES: report.patches or None,
        PAGE: render_report(dataclasses.replace(report, verification=_read_verification(folder))),
        _METRICS: files.json_bytes(report.metrics),
    }
    folders.publish(folder, contents)


def write_verification(folder: Path, verification: Verification) -> None:
    page = render_report(read_report(folder, verification))
    if VERIFICATION in folders.edited(folder):  # The new one builds on it, and so takes its place.
        files.once(lambda: folders.set_aside(folder / VERIFICATION))
    folders.publish(folder, {VERIFICATION: files.json_bytes(verification), PAGE: page})


def _read_verification(folder: Path) -> Verification | None:
    path = folder / VERIFICATION
    return files.read_record(path, Verification) if path.exists() else None


def read_report(folder: Path, verification: Verification | None = None) -> RunReport:
    """`verification` stands in for that file while it is not yet written."""
    header, patches = read_header(folder), folder / _PATCHES
    return RunReport(
        heading=heading_of(stored_settings(header.settings), header.class_names, header.output),
        metrics=files.read_record(folder / _METRICS, RunMetrics),
        concepts=files.read_record(folder / CONCEPTS, ConceptRecords),
        content=files.read_record(folder / _CONTENT, ReportContent),
        phases=files.read_record(folder / _LOSSES, _Losses).phases,
        patches=patches.read_bytes() if patches.exists() else b"",
        verification=verification or _read_verification(folder),
        account=read_account(folder),
    )


def read_account(folder: Path) -> Account | None:
    path = folder / ACCOUNT
    return files.read_record(path, Account, migrated_account) if path.exists() else None


def read_concepts(folder: Path) -> Concepts | WordConcepts:
    path = folder / WORD_CONCEPTS
    if "unit" in files.read_json(path):
        return files.read_record(path, Concepts)
    return files.read_record(path, WordConcepts)


def read_predictions(folder: Path, count: int) -> tuple[list[str], Float[np.ndarray, "n C"]]:
    """Returns the run's first texts, and the probabilities or the value that each got."""
    table = read_table(
        folder / PREDICTIONS, DataSettings(encoding="utf-8-sig", delimiter=",", header_line=1)
    )
    cells = dict(zip(table.names, table.columns, strict=True))
    numbers = [
        column
        for name, column in zip(table.names[5:], table.columns[5:], strict=True)
        if name != "text_pair"
    ]
    sides = [cells[name] for name in ("text", "text_pair") if name in cells]
    # A leading apostrophe may be the file's own, which keeps a text from being a formula.
    plain = (
        row for row in range(len(sides[0])) if not any(side[row].startswith("'") for side in sides)
    )
    rows = list(itertools.islice(plain, count))
    texts = [PAIR_SEPARATOR.join(side[row] for side in sides) for row in rows]
    return texts, np.array([[float(column[row]) for column in numbers] for row in rows])


def read_removals(folder: Path) -> tuple[Float[np.ndarray, "N C"], Float[np.ndarray, "N K C"]]:
    """Returns the test rows' probabilities with all concepts, and without each."""
    saved = read_arrays(str(folder / _REMOVALS), required=("intact", "removed"))
    return saved["intact"], saved["removed"]


def prediction_lines(
    examples: Examples,
    classifier: Classifier,
    answers: Answers,
    middle: float,
    source_rows: Sequence[int] | None = None,
) -> Iterator[bytes]:
    """Yields a table of all rows in the source's order, or of those that are given in theirs."""
    probabilities, decisions = answers
    names = classifier.class_names
    paired = any(PAIR_SEPARATOR in text for text in examples.texts)

    if by_value := classifier.output is Output.REGRESSION:
        probabilities = probabilities[:, 1:] + np.float32(middle)

    def cells(row: int) -> list[Any]:
        text, second = split_pair(examples.texts[row])
        return [
            int(examples.source_rows[row]),
            SPLITS[examples.splits[row]],
            text,
            "" if examples.labels is None else classifier.name(examples.labels[row]),
            classifier.name(decisions[row]),
            *(float(str(p)) for p in probabilities[row]),  # float32's own digits, and no more.
            *[second or ""] * paired,
        ]

    numbers = ["value"] if by_value else [f"p_{name}" for name in names]
    header = ["row", "split", "text", "label", "predicted", *numbers, *["text_pair"] * paired]
    places = (
        np.argsort(examples.source_rows) if source_rows is None else examples.places(source_rows)
    )
    return csv_lines(header, map(cells, places))
