"""`compare`: runs a grid's cells. Each result is a file of its own, so nothing done is lost."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import UNSET

from hiconcept_jax.app import folders, training
from hiconcept_jax.app.config_files import Cell
from hiconcept_jax.app.directory import SETTINGS
from hiconcept_jax.app.extraction import Extracted, extract
from hiconcept_jax.app.identity import (
    PHRASES,
    TEXT_EDITS,
    differences,
    identity,
    require_no_differences,
    stored_settings,
)
from hiconcept_jax.app.migrations import former_cell_names, migrated
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import read_other
from hiconcept_jax.app.verifying import text_tests
from hiconcept_jax.app.workload import chooses_layer, open_workload
from hiconcept_jax.audit.pair_changes import explain_pairs
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.concepts.methods import is_own
from hiconcept_jax.concepts.own import source_of
from hiconcept_jax.data.load import read_pairs
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.explain.fitted.concept_effects import live_concepts
from hiconcept_jax.explain.fitted.evaluation import CellMetrics
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.explain.phrases.faithfulness import PhraseScores, score_phrases
from hiconcept_jax.explain.phrases.methods import NotApplicable
from hiconcept_jax.report.comparison_plots import comparison_plots
from hiconcept_jax.report.comparison_tables import CellResult, comparison_tables
from hiconcept_jax.text.keywords import words_of

CELLS, STARTED, _RECORD = "cells", "started.json", "comparison.json"
_RESULTS = (SETTINGS, "results.md", "results.tex", "results.csv", "cells.csv", _RECORD)
Figures = TypeVar("Figures")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Comparison:
    settings: Settings
    cells: list[CellResult]


@dataclasses.dataclass(frozen=True)
class _SavedCell(Generic[Figures]):
    metrics: Figures


class _Shared(NamedTuple):
    """What cells with one model, layer and data have in common. No other setting is in it."""

    fingerprint: str
    extracted: Extracted
    wording: Wording


def compare(settings: Settings, cells: list[Cell], folder: Path) -> int:
    """Writes the tables and plots, and returns how many cells failed."""
    path = folder / (_RECORD if (folder / _RECORD).exists() else STARTED)
    same = functools.partial(_require_same, settings, cells)
    owner = folders.Owner(path.name, _Comparison(settings, []), same, _RESULTS)
    earlier = files.read_json(path) if path.exists() else {}
    with folders.claim(folder, owner):
        runner, results = _Runner(folder / CELLS, earlier), []
        for number, cell in enumerate(cells, 1):
            label = cell.case, cell.swept, cell.method, str(cell.settings.seed)
            name = ", ".join(filter(None, (cell.case, cell.method, f"seed {cell.settings.seed}")))
            logger.info("Cell %d of %d: %s", number, len(cells), name)
            try:
                results.append(CellResult(*label, runner.run(cell.settings)))
            except NotApplicable as error:
                logger.info("Left out: %s", error)
            except Exception as error:  # One failed cell must not cost the others.
                logger.warning(
                    "%s failed: %s", name, error, exc_info=not isinstance(error, UserError)
                )
                results.append(CellResult(*label, error=f"{error}" or type(error).__name__))
        failures = [result.error for result in results if result.error]
        require(results, "None of compare.methods applies to the classifier; see above.")
        require(len(failures) < len(results), f"Every cell failed. {''.join(failures[:1])}")
        rendered = comparison_tables(results) | comparison_plots(results, settings.compare.sweep)
        record = files.json_bytes(_Comparison(settings, results))
        folders.publish(folder, rendered | {_RECORD: record})
    return len(failures)


class _Runner:
    """Keeps the latest model and data open. Cells that share them follow each other."""

    def __init__(self, folder: Path, earlier: dict[str, Any]) -> None:
        self._folder, self._earlier = folder, earlier
        self._key: object = None
        self._opened: _Shared | UserError

    def run(self, settings: Settings) -> CellMetrics | PhraseScores:
        shared = self._open(settings)
        path = self._path(settings, shared.fingerprint)
        kind: Any = _SavedCell[PhraseScores] if settings.phrases.method else _SavedCell[CellMetrics]
        if not path.exists():
            files.write_record(path, _SavedCell(_run_cell(shared, settings)))
        return files.read_record(path, kind).metrics

    def _path(self, settings: Settings, fingerprint: str) -> Path:
        """Returns the cell's file. One that format 1 named is moved there."""
        tested = settings.scores.text_edits
        pairs = files.digest(_pairs(settings)) if tested and settings.verify.pairs else None
        edits = identity(settings, TEXT_EDITS) | {"pairs": pairs} if tested else {}
        phrases = identity(settings, PHRASES) if settings.phrases.method else {}
        # Without the empty values, a new setting that is off by default renames no cell.
        parts = ({k: v for k, v in p.items() if v} for p in (identity(settings), edits, phrases))
        code = [source_of(method)] if is_own(method := settings.concepts.method) else []
        path = self._folder / f"{files.digest(*parts, fingerprint, *code)[:24]}.json"
        for name in former_cell_names(settings, fingerprint, pairs, self._earlier):
            if (former := self._folder / f"{name[:24]}.json").exists() and not path.exists():
                files.once(functools.partial(former.rename, path))
        return path

    def _open(self, settings: Settings) -> _Shared:
        key = (settings.model, settings.data, settings.finetune, chooses_layer(settings))
        if key != self._key:
            try:
                workload = open_workload(settings)
                extracted = extract(workload, settings.cache, settings.concepts.needs_gradients)
                extracted.check_predictions()
                wording = Wording(extracted.split("train"))
                self._opened = _Shared(workload.fingerprint, extracted, wording)
            except UserError as error:
                self._opened = error
            self._key = key
        if isinstance(self._opened, UserError):
            raise self._opened
        return self._opened


def _run_cell(shared: _Shared, settings: Settings) -> CellMetrics | PhraseScores:
    _, extracted, wording = shared
    if settings.phrases.method:
        test = extracted.split("test")
        return score_phrases(test.classifier, test.texts, settings.phrases, settings.seed)
    fitted = training.fit(extracted, settings, None)
    concepts = fitted.concepts
    metrics, measured, keywords = training.score(extracted, concepts, wording, settings)
    words = [words_of(found) for found in keywords]
    cell = CellMetrics(
        **vars(metrics),
        fit_seconds=fitted.seconds,
        causal_weight=fitted.causal_weight,
        keywords=words,
    )
    if not settings.scores.text_edits:
        return cell
    tests = text_tests(extracted, wording, settings)
    validation, test = extracted.split("validation"), extracted.split("test")
    live = live_concepts(validation, test, concepts, measured, settings.concepts.dead_below)
    found = tests.concepts(concepts, {i: words[i] for i in live}, measured.intact, measured.removed)
    train, pairs = extracted.split("train"), _pairs(settings)
    return dataclasses.replace(
        cell,
        agreement=found.agreement,
        effect_per_word=found.effect_per_word,
        times_control=found.times_control,
        pair_agreement=explain_pairs(train, concepts, pairs).agreement if pairs else UNSET,
    )


def _pairs(settings: Settings) -> list[tuple[str, str]]:
    path = settings.verify.pairs
    pairs = read_other(read_pairs, path, DataSettings(), settings.data) if path else []
    return pairs[: settings.verify.max_pairs]


def _require_same(settings: Settings, cells: list[Cell], path: Path) -> None:
    """The grid may grow or shrink. Another change would replace tables with unrelated ones."""
    if not any((folder := path.parent).glob(f"{CELLS}/*.json")):
        return
    changes = differences(stored_settings(migrated(files.read_json(path))["settings"]), settings)
    # A value that every cell replaces decides nothing, and as a flag it would replace theirs.
    used = {item for cell in cells for item in cell.settings.flat().items()}
    changes.pop("account.tokens", None)  # A cell has no account.
    require_no_differences(folder, {k: v for k, v in changes.items() if (k, v[1]) in used})
