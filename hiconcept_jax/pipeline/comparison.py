"""Runs the cells of a comparison. Each result is a file of its own, so nothing done is lost."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from hiconcept_jax.attribution.phrases.methods import NotApplicable
from hiconcept_jax.core import scoring
from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.pipeline import fitting, runtime, workdir
from hiconcept_jax.pipeline.evaluation import evaluate
from hiconcept_jax.pipeline.grid import Cell
from hiconcept_jax.pipeline.phrase_scoring import score_phrases
from hiconcept_jax.pipeline.settings import Settings, flatten
from hiconcept_jax.pipeline.subject import Subject, chooses_layer, open_subject
from hiconcept_jax.pipeline.verification import text_edit_metrics
from hiconcept_jax.pipeline.wording import Wording
from hiconcept_jax.report.comparison_plots import comparison_plots
from hiconcept_jax.report.comparison_tables import comparison_tables
from hiconcept_jax.storage import files
from hiconcept_jax.text.keywords import words_of

_RECORD = "comparison.json"

logger = logging.getLogger(__name__)


def compare(settings: Settings, cells: list[Cell], folder: Path) -> int:
    """Writes the tables and plots, and returns how many cells failed."""
    runtime.start(settings)
    _require_free_or_same(folder, settings)
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder, wait=False):
        (folder / "cells").mkdir(exist_ok=True)
        runner = _Runner(folder / "cells")
        results: list[dict[str, Any]] = []
        for number, cell in enumerate(cells, 1):
            label = {"case": cell.case, "swept": cell.swept, "method": cell.method}
            label["seed"] = str(cell.settings.seed)
            name = ", ".join(filter(None, (cell.case, cell.method, f"seed {label['seed']}")))
            logger.info("Cell %d of %d: %s", number, len(cells), name)
            try:
                results.append(label | {"metrics": runner.run(cell.settings)})
            except NotApplicable as error:
                logger.info("Left out: %s", error)
            except Exception as error:  # One failed cell must not cost the others.
                logger.warning(
                    "%s failed: %s", name, error, exc_info=not isinstance(error, UserError)
                )
                results.append(label | {"error": f"{error}" or type(error).__name__})
        failures = [result["error"] for result in results if "error" in result]
        require(results, "None of compare.methods applies to the classifier; see above.")
        require(len(failures) < len(results), f"Every cell failed. {''.join(failures[:1])}")
        record = {"settings": dataclasses.asdict(settings), "cells": results}
        files.write_json(folder / _RECORD, record)
        rendered = comparison_tables(results) | comparison_plots(results, settings.compare.sweep)
        for name, content in rendered.items():
            files.write_bytes(folder / name, content)
    return len(failures)


class _Runner:
    """Keeps the latest subject open. Cells that share one follow each other."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key: object = None
        self._opened: tuple[Subject, Wording] | UserError

    def run(self, settings: Settings) -> dict[str, Any]:
        subject, wording = self._open(settings)
        edits = vars(settings.verify) if settings.scores.text_edits else None
        phrases = [vars(settings.phrases)] if settings.phrases.method else []
        name = files.digest(workdir.identity(settings), edits, subject.fingerprint, *phrases)[:24]
        path = self._folder / f"{name}.json"
        if not path.exists():
            files.write_json(path, {"metrics": _run_cell(subject, wording, settings)})
        return files.read_json(path)["metrics"]

    def _open(self, settings: Settings) -> tuple[Subject, Wording]:
        key = (settings.model, settings.data, settings.finetune, chooses_layer(settings))
        if key != self._key:
            try:
                subject = open_subject(settings)
                for warning in subject.check_predictions():
                    logger.warning(warning)
                self._opened = subject, Wording(subject)
            except UserError as error:
                self._opened = error
            self._key = key
        if isinstance(self._opened, UserError):
            raise self._opened
        return self._opened


def _run_cell(subject: Subject, wording: Wording, settings: Settings) -> dict[str, Any]:
    if settings.phrases.method:
        return score_phrases(subject, settings)
    fitted = fitting.fit(subject, settings, checkpoints=None)
    concepts = fitted.concepts
    measured = scoring.measure(concepts, subject.head, subject.split("test"))
    keywords = wording.keywords(concepts)
    metrics = evaluate(subject, concepts, measured, settings.scores, wording, keywords)
    if settings.scores.text_edits:
        metrics |= text_edit_metrics(subject, wording, settings, concepts, measured, keywords)
    return metrics | {
        "fit_seconds": fitted.seconds,
        "causal_weight": fitted.causal_weight,
        "keywords": [words_of(found) for found in keywords],
    }


def _require_free_or_same(folder: Path, settings: Settings) -> None:
    """The grid may grow or shrink. Another change would replace tables with unrelated ones."""
    require(
        not (folder / workdir.SETTINGS).exists(), f"{folder} holds a run. Choose another --workdir."
    )
    if (folder / _RECORD).exists():
        before = Settings().replace(flatten(files.read_json(folder / _RECORD)["settings"]))
        workdir.require_unchanged(folder, workdir.differences(before, settings))
