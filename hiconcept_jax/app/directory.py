"""A run directory: whose it is, and the files that hold its records. See docs/formats.md."""

import contextlib
import dataclasses
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from hiconcept_jax.app.identity import (
    differences,
    identity,
    require_no_differences,
    stored_settings,
)
from hiconcept_jax.app.migrations import migrated
from hiconcept_jax.app.settings import HostSettings, Settings
from hiconcept_jax.audit.verification import Verification
from hiconcept_jax.base import files
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.descent import LossCurves
from hiconcept_jax.core.scoring import Measurements
from hiconcept_jax.data.csv_writing import csv_lines
from hiconcept_jax.data.examples import SPLITS, Examples
from hiconcept_jax.data.readers.local import read_table
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.explain.account import Account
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
CHECKPOINTS = "checkpoints"
FITTED = f"{CHECKPOINTS}/concepts"
PAGE, VERIFICATION, CONCEPTS = "report.html", "verify.json", "concepts.json"
ACCOUNT, WORD_CONCEPTS = "account.json", "word_concepts.json"
AUDIT, TESTS, LABEL_ERRORS = "audit.json", "tests.json", "label_errors.csv"
PREDICTIONS = "predictions.csv"
_METRICS, _CONTENT, _LOSSES = "metrics.json", "report.json", "losses.json"
_EARLIER_METRICS = "metrics.earlier.json"  # Stands while a finished run is written again.
_REMOVALS, _PATCHES = "removals.npz", "patches.png"
_RESULTS = (
    _METRICS,
    CONCEPTS,
    PREDICTIONS,
    PAGE,
    CHECKPOINTS,
    ACCOUNT,
    WORD_CONCEPTS,
    AUDIT,
    TESTS,
    LABEL_ERRORS,
)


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
    command: str = "train"  # Or "audit".


def default_workdir(name: str, settings: Settings, fingerprint: str) -> Path:
    return Path("runs") / f"{name}-{files.digest(identity(settings), fingerprint)[:8]}"


def read_header(folder: Path) -> RunHeader:
    path = folder / SETTINGS
    require(path.is_file(), f"{folder} holds no run. Give the --workdir that audit or train wrote.")
    return files.read_record(path, RunHeader, migrated)


def require_finished(folder: Path) -> None:
    """Each command writes one file last, which says that all the others are whole."""
    command = read_header(folder).command
    name, marker = ("audit", AUDIT) if command == "audit" else ("run", _METRICS)
    require(
        (folder / marker).is_file(),
        f"The {name} in {folder} is unfinished. Run {command} again to complete it.",
    )


def saved_settings(folder: Path) -> Settings:
    """Returns a run's settings, pinned to the model's commit, and without its machine's own."""
    header = read_header(folder)
    changes = {"model.revision": header.model_commit, "model.batch_tokens": 0}
    settings = stored_settings(header.settings).replace(changes)
    return dataclasses.replace(settings, hosts=HostSettings())


@contextlib.contextmanager
def claim(folder: Path, header: RunHeader) -> Iterator[None]:
    """Holds `folder` for this run, or refuses without touching it."""
    _require_free_or_same(folder, header)
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder, wait=False):
        _require_free_or_same(folder, header)
        fresh = not (folder / SETTINGS).exists()
        files.write_record(folder / SETTINGS, header)
        try:
            yield
        except UserError:
            # The fix is a change of settings, and this attempt must not stand in its way.
            if fresh and not (folder / _METRICS).exists() and not (folder / AUDIT).exists():
                files.remove(folder / CHECKPOINTS, folder / SETTINGS)
            raise


def require_same_before_training(folder: Path, settings: Settings) -> None:
    """Refuses at once what `claim` would refuse only after a classifier has been trained."""
    if (folder / SETTINGS).exists():
        changes = differences(stored_settings(read_header(folder).settings), settings)
        for key in ("model.layer", "data.text_column", "data.pair_column"):  # Chosen on opening.
            if key in changes and changes[key][1] in (-1, ""):
                del changes[key]
        if changes.keys() - {"account.tokens"}:
            require_no_differences(folder, changes)


def _require_free_or_same(folder: Path, header: RunHeader) -> None:
    if not (folder / SETTINGS).exists():
        taken = [name for name in _RESULTS if (folder / name).exists()]
        require(not taken, f"{folder} already holds {', '.join(taken)}. Choose another --workdir.")
        return
    before = read_header(folder)
    advice = "Nothing was overwritten. Choose another --workdir, or delete this one."
    require(
        before.command == header.command,
        f"{folder} holds a different run: {before.command} wrote it. {advice}",
    )
    old, new = stored_settings(before.settings), stored_settings(header.settings)
    same_content = before.fingerprint == header.fingerprint
    require_no_differences(folder, differences(old, new, same_content=same_content))
    require(
        same_content, f"{folder} holds a different run: the model or the data has changed. {advice}"
    )


@dataclasses.dataclass(frozen=True)
class _Losses:
    phases: list[LossCurves]


@dataclasses.dataclass(frozen=True)
class RunResults:
    """All that `train` finds."""

    report: RunReport
    measured: Measurements
    fixes: list[Fix]
    word_concepts: WordConcepts | None


def heading_of(settings: Settings, class_names: Sequence[str], output: Output) -> Heading:
    return Heading(
        class_names, output, settings.concepts.method, settings.seed, settings.model.layer
    )


def write_results(folder: Path, results: RunResults, examples: Examples, reading: Reading) -> None:
    report, removals = results.report, io.BytesIO()
    marker = folder / _METRICS
    files.once(lambda: marker.exists() and marker.replace(folder / _EARLIER_METRICS))
    files.write_record(folder / _LOSSES, _Losses(report.phases))
    files.write_record(folder / CONCEPTS, report.concepts)
    files.write_record(folder / _CONTENT, report.content)
    np.savez(removals, intact=results.measured.intact, removed=results.measured.removed)
    files.write_bytes(folder / _REMOVALS, removals.getvalue())
    files.write_bytes(
        folder / PREDICTIONS,
        prediction_lines(examples, reading.classifier, reading.answers, reading.middle),
    )
    if report.content.errors:
        header = [field.name for field in dataclasses.fields(Fix)]
        rows = sorted(map(dataclasses.astuple, results.fixes))
        files.write_bytes(folder / "errors.csv", csv_lines(header, rows))
    if report.account:
        files.write_record(folder / WORD_CONCEPTS, results.word_concepts)
        files.write_record(folder / ACCOUNT, report.account)
    else:
        files.remove(folder / ACCOUNT, folder / WORD_CONCEPTS)
    if report.patches:
        files.write_bytes(folder / _PATCHES, report.patches)
    files.write_bytes(folder / PAGE, render_report(read_report(folder, report.metrics)))
    files.write_record(marker, report.metrics)  # Last: see `require_finished`.
    files.remove(folder / _EARLIER_METRICS)


def last_metrics(folder: Path) -> RunMetrics:
    """Returns those of the last time that the run was whole."""
    earlier = folder / _EARLIER_METRICS
    return files.read_record(earlier if earlier.exists() else folder / _METRICS, RunMetrics)


def write_page(folder: Path) -> Path:
    """Renders the page from the saved files alone, so that it keeps what `verify` added."""
    files.write_bytes(folder / PAGE, render_report(read_report(folder)))
    return folder / PAGE


def read_report(folder: Path, metrics: RunMetrics | None = None) -> RunReport:
    """`metrics` stands in for that file while it is not yet written."""
    header, patches, verified = read_header(folder), folder / _PATCHES, folder / VERIFICATION
    return RunReport(
        heading=heading_of(stored_settings(header.settings), header.class_names, header.output),
        metrics=metrics or files.read_record(folder / _METRICS, RunMetrics),
        concepts=files.read_record(folder / CONCEPTS, ConceptRecords),
        content=files.read_record(folder / _CONTENT, ReportContent),
        phases=files.read_record(folder / _LOSSES, _Losses).phases,
        patches=patches.read_bytes() if patches.exists() else b"",
        verification=files.read_record(verified, Verification) if verified.exists() else None,
        account=read_account(folder),
    )


def read_account(folder: Path) -> Account | None:
    return files.read_record(folder / ACCOUNT, Account) if (folder / ACCOUNT).exists() else None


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

    header = [
        "row",
        "split",
        "text",
        "label",
        "predicted",
        *(["value"] if by_value else [f"p_{name}" for name in names]),
    ]
    places = (
        np.argsort(examples.source_rows) if source_rows is None else examples.places(source_rows)
    )
    rows = map(cells, places)
    return csv_lines(header + ["text_pair"] * paired, rows)
