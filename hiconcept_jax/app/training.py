"""`train`, the main job: open, extract, fit, score, describe, write."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from hiconcept_jax.app.accounting import Accounted, account_for
from hiconcept_jax.app.directory import (
    FITTED,
    RunResults,
    heading_of,
    owner_of,
    read_concepts,
    read_header,
    read_report,
    write_results,
)
from hiconcept_jax.app.extraction import Extracted, extract, training_gradients
from hiconcept_jax.app.folders import CHECKPOINTS, claim
from hiconcept_jax.app.identity import stored_settings
from hiconcept_jax.app.monitors import CheckpointMonitor, ProgressMonitor
from hiconcept_jax.app.opening import model_title, without_folders
from hiconcept_jax.app.progress import announce
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.concepts.methods import stored_classes
from hiconcept_jax.concepts.training import Task
from hiconcept_jax.concepts.tuning import BELOW_FLOORS, tuned_fit
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import LossCurves, Monitor
from hiconcept_jax.experiments.toy_recovery import concept_recovery
from hiconcept_jax.experiments.toy_set import TOY
from hiconcept_jax.explain.account import Account
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.fitted import highlights, report_content
from hiconcept_jax.explain.fitted.concept_effects import (
    describe_concepts,
    doubts_about_dead,
    live_concepts,
)
from hiconcept_jax.explain.fitted.concept_words import rule_for
from hiconcept_jax.explain.fitted.evaluation import Metrics, RunMetrics, evaluate
from hiconcept_jax.explain.fitted.mistakes import analyse_errors
from hiconcept_jax.explain.fitted.naming import name_concepts
from hiconcept_jax.explain.fitted.report_content import MOST_CARDS, ReportContent
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.explain.word_concepts import WordConcepts
from hiconcept_jax.networks import checkpoints
from hiconcept_jax.networks.checkpoints import DamagedCheckpoint
from hiconcept_jax.networks.store import Shard
from hiconcept_jax.report.run_page import RunReport, patches_png
from hiconcept_jax.text.keywords import Keyword, words_of

logger = logging.getLogger(__name__)


class Fitted(NamedTuple):
    concepts: ConceptModel
    causal_weight: float
    warnings: list[str]
    curves: list[LossCurves]
    seconds: float


class _Kept(NamedTuple):
    """A finished run's own account, with what its fitted concepts are made of."""

    account: Account
    concepts: Concepts | WordConcepts
    made_of: dict[int, list[tuple[int, float]]]


def train(
    settings: Settings,
    workload: Workload,
    folder: Path | None,
    listener: Callable[[Account], None] = lambda account: None,
) -> tuple[ConceptModel, RunResults]:
    """Fits and describes the concepts. It saves and resumes only if it is given a folder.

    `listener` hears of the account as soon as it is found.
    """
    settings = workload.settled(settings)
    settings.concepts.require_stored_method()
    with contextlib.ExitStack() as stack:
        if folder:
            header = workload.header(settings, "train")
            stack.enter_context(claim(folder, owner_of(header)))
        cache = folder and settings.cache
        accounted: Accounted | _Kept | None
        accounted, ready = _finished_account(folder, settings), list[Shard]()
        if not accounted:
            accounted, ready = account_for(workload, settings.account, cache)
        if accounted:
            listener(accounted.account)
        extracted = extract(workload, cache, settings.concepts.needs_gradients, ready)
        warnings = extracted.check_predictions()
        saved = _finished_fit(folder) if folder else None
        if not (fitted := saved):
            fitted = fit(extracted, settings, folder and folder / CHECKPOINTS)
            logger.info("Fitted %d concepts in %.1f s", fitted.concepts.count, fitted.seconds)
        results = describe(
            extracted, fitted, accounted, settings, warnings + announce(fitted.warnings)
        )
        if folder:
            if not saved:
                checkpoints.save_module(folder / FITTED, fitted.concepts)
            write_results(folder, header, results, extracted.examples, extracted.reading)
    return fitted.concepts, results


def fit(extracted: Extracted, settings: Settings, saved_in: Path | None) -> Fitted:
    """Fits the concepts under a progress bar, with checkpoints if there is a folder for them."""
    reading, monitors = extracted.reading, []
    rows, validation = (extracted.split(name).activations for name in ("train", "validation"))
    if settings.concepts.needs_gradients and reading.token_level:
        rows = dataclasses.replace(rows, gradients=training_gradients(extracted))

    def monitor_for(attempt: str) -> ProgressMonitor:
        seconds = settings.checkpoint_seconds
        monitors.append(
            CheckpointMonitor(saved_in / attempt, seconds) if saved_in else ProgressMonitor()
        )
        return monitors[-1]

    began, key = time.monotonic(), jax.random.key(settings.seed)
    task = Task(rows, reading.head, settings.concepts, Monitor())
    (concepts, weight, places), warnings = tuned_fit(key, task, validation, monitor_for)
    curves = [c.of_fit(places[c.phase]) if places else c for c in monitors[-1].curves]
    return Fitted(concepts, weight, warnings, curves, time.monotonic() - began)


def score(
    extracted: Extracted, concepts: ConceptModel, wording: Wording, settings: Settings
) -> tuple[Metrics, scoring.Measurements, list[list[Keyword]]]:
    """Measures the concepts on the test rows. The keywords are those of every method alike."""
    train, test = extracted.split("train"), extracted.split("test")
    measured = scoring.measure(concepts, test.head, test.activations)
    keywords = wording.keywords(concepts)
    labels = extracted.labels("test")
    metrics = evaluate(test, labels, concepts, measured, wording, keywords, settings.scores)
    if settings.data.source == TOY:  # Only there are the causes of the labels known.
        found = concept_recovery(concepts, train, test)
        metrics = dataclasses.replace(metrics, recovery=found)
    return metrics, measured, keywords


def describe(
    extracted: Extracted,
    fitted: Fitted,
    accounted: Accounted | _Kept | None,
    settings: Settings,
    warnings: list[str],
) -> RunResults:
    """Computes all that a run reports. It writes nothing."""
    concepts, examples = fitted.concepts, extracted.examples
    dead_below = settings.concepts.dead_below
    wording, test = Wording(extracted.split("train")), extracted.split("test")
    metrics, measured, _ = score(extracted, concepts, wording, settings)
    live = live_concepts(extracted.split("validation"), test, concepts, measured, dead_below)
    carded = live[:MOST_CARDS]
    rule = rule_for(test.classifier, linearized=bool(accounted))
    quoted = highlights.top_examples(wording.rows, concepts, carded, len(examples.texts), rule)
    # With more classes, a concept serves several, and a word's push is toward one of them.
    two_classes = len(test.classifier.class_names) == 2
    pushes = accounted.concepts.pushes if accounted and two_classes else {}
    keywords = wording.keywords(concepts, highlights.boosts(quoted, concepts.count), pushes)
    names = name_concepts(settings.naming, [words_of(keywords[i]) for i in carded])
    records = describe_concepts(
        test, concepts, measured, metrics, keywords, live, dict(zip(carded, names, strict=True))
    )
    warnings = warnings + announce(doubts_about_dead(records, dead_below))

    test_rows = test, extracted.labels("test"), extracted.source_rows("test"), measured
    backed = [concept.id for concept in records.concepts if concept.backed]
    errors, fixes = analyse_errors(*test_rows, backed)
    made_of = _made_of(extracted, concepts, accounted)
    train_rows = extracted.source_rows("train")
    content = ReportContent(
        model=model_title(settings),
        data=without_folders(examples.origin),
        train_rows=len(train_rows),
        # Saved arrays without texts get their row numbers in place of them.
        has_texts=any(text[:1] != "#" or not text[1:].isdigit() for text in examples.texts),
        restated_share=report_content.restated_share(records.concepts),
        keeps_residual=concepts.keeps_residual,
        cards=[
            report_content.card(i, keywords[i], quoted[i], wording.rows, train_rows, made_of[i])
            for i in carded
        ],
        errors=errors,
        rows=report_content.table_rows(*test_rows, backed, fixes),
        middle=test.middle,
    )
    patches = highlights.top_patches(test, concepts, carded)
    report = RunReport(
        heading_of(settings, test.classifier.class_names, test.classifier.output),
        RunMetrics(**vars(metrics), causal_weight=fitted.causal_weight, warnings=warnings),
        records,
        content,
        fitted.curves,
        b"" if patches is None else patches_png(patches, [f"Concept {i}" for i in carded]),
        account=accounted.account if accounted else None,
    )
    return RunResults(
        report, measured, list(fixes.values()), accounted.concepts if accounted else None
    )


def _made_of(
    extracted: Extracted, concepts: ConceptModel, accounted: Accounted | _Kept | None
) -> list[list[tuple[int, float]]]:
    if not accounted:
        return [[]] * concepts.count
    if isinstance(accounted, _Kept):
        return [accounted.made_of.get(i, []) for i in range(concepts.count)]
    rows = extracted.reading.activations.subset(np.array(accounted.rows))
    shares = np.array(accounted.shares)
    return [report_content.parts_of(own, shares) for own in scoring.presence(concepts, rows).T]


def _finished_account(folder: Path | None, settings: Settings) -> _Kept | None:
    """Returns a finished run's account, which stays even if its method has changed."""
    if not folder or stored_settings(read_header(folder).settings).account != settings.account:
        return None
    try:
        report, concepts = read_report(folder), read_concepts(folder)
    except (FileNotFoundError, UserError):
        return None
    made_of = {card.id: card.made_of for card in report.content.cards}
    return _Kept(report.account, concepts, made_of) if report.account else None


def _finished_fit(folder: Path) -> Fitted | None:
    """Returns a finished run's own concepts, which stay even if their method has changed."""
    try:
        report = read_report(folder)
        concepts = checkpoints.load_module(folder / FITTED, stored_classes())
    except (FileNotFoundError, DamagedCheckpoint):
        return None
    warnings = [text for text in report.metrics.warnings if text.startswith(BELOW_FLOORS)]
    return Fitted(concepts, report.metrics.causal_weight, warnings, report.phases, 0.0)
