"""`compare`: runs a grid's cells. Each result is a file of its own, so nothing done is lost."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import UNSET

from hiconcept_jax.attribution.phrases.faithfulness import PhraseScores, score_phrases
from hiconcept_jax.attribution.phrases.methods import NotApplicable
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.load import read_pairs
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.describe.concept_effects import live_concepts
from hiconcept_jax.describe.evaluation import CellMetrics
from hiconcept_jax.describe.wording import Wording
from hiconcept_jax.evidence.pair_changes import explain_pairs
from hiconcept_jax.report.comparison_plots import comparison_plots
from hiconcept_jax.report.comparison_tables import CellResult, comparison_tables
from hiconcept_jax.runs.config_files import CELLS, STARTED, Cell
from hiconcept_jax.runs.directory import SETTINGS, require_unchanged
from hiconcept_jax.runs.identity import PHRASES, TEXT_EDITS, differences, identity, stored_settings
from hiconcept_jax.runs.settings import Settings
from hiconcept_jax.runs.sources import read_other
from hiconcept_jax.stages import training
from hiconcept_jax.stages.extraction import Extracted, extract
from hiconcept_jax.stages.verifying import text_tests
from hiconcept_jax.stages.workload import chooses_layer, open_workload
from hiconcept_jax.text.keywords import words_of

_RECORD = "comparison.json"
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
    _require_free_or_same(folder, settings)
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder, wait=False):
        files.write_record(folder / STARTED, _Comparison(settings, []))
        (folder / CELLS).mkdir(exist_ok=True)
        runner, results = _Runner(folder / CELLS, cells), []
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
        files.write_record(folder / _RECORD, _Comparison(settings, results))
        rendered = comparison_tables(results) | comparison_plots(results, settings.compare.sweep)
        for name, content in rendered.items():
            files.write_bytes(folder / name, content)
    return len(failures)


class _Runner:
    """Keeps the latest model and data open. Cells that share them follow each other."""

    def __init__(self, folder: Path, cells: Sequence[Cell]) -> None:
        self._folder = folder
        self._one_dead_below = len({cell.settings.concepts.dead_below for cell in cells}) == 1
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
        def named(edits: object) -> Path:
            phrases = [identity(settings, PHRASES)] if settings.phrases.method else []
            name = files.digest(identity(settings), edits, fingerprint, *phrases)
            return self._folder / f"{name[:24]}.json"

        if not settings.scores.text_edits:
            return named(None)
        edits, pairs = identity(settings, TEXT_EDITS), settings.verify.pairs
        path = named(edits | {"pairs": files.digest(_pairs(settings)) if pairs else None})
        # Release 0.1.0 named such a cell by the path of its pairs, and tested it with the first
        # cell's dead_below. Its result holds unless the grid varies that setting.
        released = named(edits)
        if self._one_dead_below and released.exists() and not path.exists():
            files.once(lambda: released.rename(path))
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


def _require_free_or_same(folder: Path, settings: Settings) -> None:
    """Lets the grid grow or shrink. Another change would replace tables with unrelated ones."""
    require(not (folder / SETTINGS).exists(), f"{folder} holds a run. Choose another --workdir.")
    if (folder / _RECORD).exists():
        before = stored_settings(files.read_json(folder / _RECORD)["settings"])
        require_unchanged(folder, differences(before, settings))
