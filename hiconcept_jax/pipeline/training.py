"""The main job: extract, fit, score, describe, report."""

import io
import logging
from pathlib import Path

import numpy as np

from hiconcept_jax.core import scoring
from hiconcept_jax.describe.naming import name_concepts
from hiconcept_jax.pipeline import fitting, highlights, report_content, toy_results, workdir
from hiconcept_jax.pipeline.error_analysis import analyse_errors, write_fixes
from hiconcept_jax.pipeline.evaluation import evaluate
from hiconcept_jax.pipeline.findings import describe_concepts, doubts_about_dead, live_concepts
from hiconcept_jax.pipeline.predictions import write_predictions
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import Subject, open_subject
from hiconcept_jax.pipeline.wording import Wording
from hiconcept_jax.report import run_page
from hiconcept_jax.storage import checkpoints, files
from hiconcept_jax.text.keywords import words_of

logger = logging.getLogger(__name__)


def train(settings: Settings, folder: Path | None, name: str) -> Path:
    """Writes a run directory, and returns it. Without `folder`, it is named after `name`."""
    subject = open_subject(settings)
    settings = subject.settings  # With the layer that the method chose.
    run = folder or workdir.default_workdir(name, settings, subject.fingerprint)
    record = {
        "fingerprint": subject.fingerprint,
        "classifier_fingerprint": subject.classifier.fingerprint,
        "model_location": subject.model_location,
        "class_names": subject.classifier.class_names,
        "output": subject.classifier.output,
        "data_origin": subject.examples.origin,
    }
    with workdir.claim(run, settings, record):
        warnings = _announce(subject.check_predictions())
        fitted = fitting.fit(subject, settings, run / workdir.CHECKPOINTS)
        logger.info("Fitted %d concepts in %.1f s", fitted.concepts.count, fitted.seconds)
        checkpoints.save_module(run / workdir.FITTED, fitted.concepts)
        files.write_json(run / "losses.json", {"phases": fitted.curves})
        _write_results(run, subject, fitted, warnings + _announce(fitted.warnings))
        run_page.write_report(run)
    return run


def _write_results(
    run: Path, subject: Subject, fitted: fitting.Fitted, warnings: list[str]
) -> None:
    concepts, wording = fitted.concepts, Wording(subject)
    measured = scoring.measure(concepts, subject.head, subject.split("test"))
    # Coherence is scored before the boosts, as `compare` scores it for every method.
    plain_keywords = wording.keywords(concepts)
    metrics = evaluate(
        subject, concepts, measured, subject.settings.scores, wording, plain_keywords
    )
    live = live_concepts(subject, concepts, measured)
    carded = live[: run_page.MOST_CARDS]
    examples = highlights.top_examples(subject, concepts, carded)
    keywords = wording.keywords(concepts, highlights.boosts(examples, concepts.count))
    found = describe_concepts(subject, concepts, measured, metrics, keywords, live)
    doubts = _announce(doubts_about_dead(found["hidden"], subject.settings.concepts.dead_below))
    names = name_concepts(subject.settings.naming, [words_of(keywords[i]) for i in carded])
    for concept, name in zip(found["concepts"], names, strict=False):
        concept["name"] = name
    errors, fixes = analyse_errors(subject, measured, live)
    content = report_content.overview(subject, found["concepts"]) | {
        "keeps_residual": concepts.keeps_residual,
        "cards": report_content.cards(subject, carded, keywords, examples),
        "errors": errors,
        "rows": report_content.table_rows(subject, measured, live, fixes),
    }

    files.write_json(run / "concepts.json", found)
    files.write_json(run / run_page.CONTENT, content)
    removals = io.BytesIO()
    np.savez(removals, intact=measured.intact, removed=measured.removed)
    files.write_bytes(run / workdir.REMOVALS, removals.getvalue())
    write_predictions(run / "predictions.csv", subject)
    if errors:
        write_fixes(run, fixes)
    toy_results.write_patches(run, subject, concepts, carded)
    extras = {"causal_weight": fitted.causal_weight, "warnings": warnings + doubts}
    files.write_json(run / "metrics.json", metrics | extras)


def _announce(warnings: list[str]) -> list[str]:
    for warning in warnings:
        logger.warning(warning)
    return warnings
