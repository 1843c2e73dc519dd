"""`audit`: account, predict, look for each kind of finding, write."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hiconcept_jax.app import audit_table, requests
from hiconcept_jax.app.accounting import Accounted, account_for, open_encoder
from hiconcept_jax.app.audit_files import AuditResults, SavedAudit, holds_whole_audit, read_audit
from hiconcept_jax.app.commands import audit_commands
from hiconcept_jax.app.directory import RunHeader, owner_of, prediction_lines
from hiconcept_jax.app.extraction import doubts_about, extract
from hiconcept_jax.app.folders import CHECKPOINTS, claim, publish
from hiconcept_jax.app.opening import model_title, without_folders
from hiconcept_jax.app.progress import announce, progress_bar
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import open_rows
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.audit.additions import propose_additions
from hiconcept_jax.audit.audit_record import (
    AuditRecord,
    densities_of,
)
from hiconcept_jax.audit.claims import NO_BUDGET, Inquiry, judge, within_budget
from hiconcept_jax.audit.confusions import propose_confusions
from hiconcept_jax.audit.label_errors import propose_label_errors, with_other_causes
from hiconcept_jax.audit.negation import propose_negation
from hiconcept_jax.audit.overlap import propose_overlap
from hiconcept_jax.audit.prompts import propose_prompts
from hiconcept_jax.audit.sensitivity import propose_sensitivities
from hiconcept_jax.audit.shortcuts import Words, propose_shortcuts
from hiconcept_jax.audit.slices import propose_slices
from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import read_word_lists
from hiconcept_jax.data.table import select
from hiconcept_jax.explain.account import Account
from hiconcept_jax.explain.fitted import mistakes
from hiconcept_jax.explain.relevance import DELETIONS
from hiconcept_jax.explain.units import Unit
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.predictor import OverBudget, Predictor
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.models.variants import Asker
from hiconcept_jax.networks.sentence_encoder import SentenceEncoder
from hiconcept_jax.networks.store import Shard
from hiconcept_jax.report.audit_page import render_audit
from hiconcept_jax.text.english import WordList
from hiconcept_jax.text.excerpts import counted
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.passages import split_passages
from hiconcept_jax.trials.sample import Group, Rows, Sample

_BUDGET_TEXTS = 8000
_FULL_SIZE, _MOST_MORE = 6 * 768**2, 3  # A model below DistilBERT's size gets more tokens.
# Shares of the budget. The proofs get the rest.
_SWAP_SHARE, _WORD_SHARE, _CONFUSION_SHARE = 0.07, 0.25, 0.05
# The shares by which each search must have ended.
_ADDITION_END, _SWAP_END, _NEGATION_END, _WORD_END = 0.08, 0.3, 0.36, 0.65
_PROMPT_SHARE = 0.08
_PLACED_AT_ONCE = 1000


def open_audit(
    settings: Settings, classifier: Classifier, location: str, data: object = None
) -> Workload:
    classifier.require(Ability.WORDS, "An audit")
    require(settings.account.tokens, "An audit needs the account. Set account.tokens above 0.")
    classifier, examples = open_rows(settings.data, classifier, data)
    model = dataclasses.replace(settings.model, layer=LAST_LAYER)
    return Workload(classifier, examples, model, location)


def audit(
    settings: Settings,
    workload: Workload,
    folder: Path | None,
    listener: Callable[[Account], None] = lambda account: None,
) -> AuditResults | SavedAudit:
    """Audits the classifier. With a folder it saves and resumes, or finds the work done.

    `listener` hears of the concepts as soon as they are found.
    """
    settings, lists = workload.settled(settings), read_word_lists(settings.audit.word_lists)
    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(claim(folder, owner_of(_header(settings, workload))))
        saved = read_audit(folder) if folder and holds_whole_audit(folder) else None
        # Only its answers tell whether an opaque model is still the same, so those are asked again.
        served = workload.classifier if isinstance(workload.classifier, ServedClassifier) else None
        if saved and (served or not workload.classifier.opaque):
            listener(saved.record)
            return saved
        if served and folder:  # Not among the checkpoints, which a refused first run gives up.
            stack.enter_context(served.server.keeping(folder / "answers.jsonl"))

        def predictor(model: Classifier, name: str, middle: float = 0.0) -> Predictor:
            kept = None if served else folder and folder / CHECKPOINTS / name
            return stack.enter_context(Predictor(model, middle, kept, settings.checkpoint_seconds))

        results = _audit(settings, workload, lists, folder and settings.cache, predictor, listener)
        if folder and not saved:
            publish(folder, results.contents(folder))
    return saved or results


def _header(settings: Settings, workload: Workload) -> RunHeader:
    return workload.header(settings, "audit")


def _predicted(
    workload: Workload, cache: Path | None, ready: Sequence[Shard]
) -> tuple[Answers, float]:
    """Returns the answers to all rows, and the middle that was taken from a regression's values."""
    if not workload.classifier.opaque:
        reading = extract(workload, cache, ready=ready).reading
        return reading.answers, reading.middle
    values = workload.answers.probabilities[workload.examples.rows_of("train"), -1]
    middle = float(np.median(values)) if workload.classifier.output is Output.REGRESSION else 0.0
    return workload.answers.centred(middle), middle


def _audit(
    settings: Settings,
    workload: Workload,
    lists: Sequence[WordList],
    cache: Path | None,
    open_predictor: Callable[..., Predictor],
    listener: Callable[[Account], None],
) -> AuditResults:
    header, warnings = functools.partial(_header, settings, workload), list[str]()
    commands = functools.partial(audit_commands, settings, workload.classifier, workload.location)
    served = workload.classifier if isinstance(workload.classifier, ServedClassifier) else None
    if served:
        settings, workload, warnings = requests.within_calls(settings, workload)
    classifier, examples, deleting = workload.classifier, workload.examples, None
    if classifier.opaque:
        # Its account is most of its calls, and no cache holds it. So those answers are kept too.
        classifier = deleting = open_predictor(classifier, "deletions")
        deleting.remember(examples.texts, workload.answers)
    encoder = open_encoder(workload, settings.account, cache)
    accounted, ready = account_for(
        dataclasses.replace(workload, classifier=classifier),
        settings.account,
        cache,
        each_text=True,
        encoder=encoder,
        most_calls=requests.DELETIONS if served else DELETIONS,
    )
    assert accounted
    listener(accounted.account)
    answers, middle = _predicted(workload, cache, ready)
    warnings += doubts_about(classifier, examples, answers, fitting=False)
    rows = Rows(examples.texts, answers, examples.source_rows, examples.labels)
    asker = Asker(workload.classifier) if workload.classifier.question else None
    predictor = open_predictor(asker or workload.classifier, "edits", middle)
    sample = _sample(classifier, predictor, rows, examples, accounted, encoder, settings)
    budget = settings.audit.budget or _usual_budget(sample)
    predictor.budget = budget = requests.budget_left(settings, served) if served else budget
    with progress_bar("Editing texts", budget, "token") as bar:
        predictor.watch = bar.update
        notes = [requests.noise_note(served, sample)] if served else []
        words, inquiries = _proposals(sample, rows, lists, asker)
        confusable = any(one.claims for one in inquiries if one.kind == "confusion")
        findings, checks = judge(sample, inquiries, _CONFUSION_SHARE * budget * confusable)
    wrong, labels = rows.wrong, examples.labels
    table = audit_table.table_of(
        classifier,
        examples,
        rows,
        accounted,
        encoder,
        findings,
        0 if served else audit_table.TOKENS,
    )
    if skipped := predictor.skipped + (deleting.skipped if deleting else 0):
        why = f" The most common reason: {served.usual_reason}" if served else ""
        warnings += announce(
            [f"Skipped {counted(skipped, 'edited text')} that the model can't score.{why}"]
        )
    record = AuditRecord(
        **vars(accounted.account),
        findings=[with_other_causes(finding, findings) for finding in findings],
        checks=checks,
        deciding=[
            w
            for w in words.deciding
            if not any(w.words == f.words and f.kind == "shortcut" for f in findings)
        ],
        ignored=words.ignored,
        model=model_title(settings),
        data=without_folders(examples.origin),
        class_names=classifier.class_names,
        output=classifier.output,
        rows=len(examples.texts),
        sampled_rows=len(sample.rows.texts),
        labelled=int(rows.labelled.sum()),
        wrong=int(wrong.sum()),
        confusion=None
        if labels is None
        else mistakes.confusion(
            classifier.output,
            labels,
            answers.decisions,
            classifier.class_names,
        ),
        budget=budget,
        spent=predictor.spent,
        warnings=warnings,
        skipped=skipped,
        requests=served.requests if served else None,
        notes=notes,
    )
    return AuditResults(
        header,
        record,
        accounted.concepts,
        lambda folder: render_audit(record, table, commands(findings, folder)),
        functools.partial(prediction_lines, examples, classifier, answers, middle),
    )


def _proposals(
    sample: Sample, rows: Rows, lists: Sequence[WordList], asker: Asker | None
) -> tuple[Words, list[Inquiry]]:
    """Searches one half of the rows for each kind of fault."""
    predictor, prompts = sample.predictor, list[Inquiry]()
    if asker and asker.question and asker.question.route == "chat":
        prompts += propose_prompts(sample, asker, _PROMPT_SHARE * predictor.budget)
    budget, left = predictor.budget, predictor.budget - predictor.spent

    def allow(share: float) -> None:
        """However small the budget is, the searches must leave some for the proofs."""
        predictor.budget = budget - (1 - share) * left

    allow(_ADDITION_END)
    swaps = list(propose_additions(sample))
    allow(_SWAP_END)
    swaps += propose_sensitivities(sample, _SWAP_SHARE * left, lists)
    allow(_NEGATION_END)
    swaps.append(within_budget("sensitivity", "negation", lambda: propose_negation(sample)))
    if len(sample.fields) > 1:
        swaps.append(within_budget("shortcut", "overlap", lambda: propose_overlap(sample)))
    allow(_WORD_END)
    try:
        words = propose_shortcuts(sample, _WORD_SHARE * left)
    except OverBudget:
        words = Words(Inquiry("shortcut", "words", obstacle=NO_BUDGET), [], [])
    predictor.budget = budget
    errors = propose_confusions(sample), propose_slices(sample), propose_label_errors(sample, rows)
    return words, [*prompts, words.inquiry, *swaps, *errors]


def _usual_budget(sample: Sample) -> int:
    size = sample.classifier.depth * sample.classifier.width**2
    more = np.clip(_FULL_SIZE / size, 1, _MOST_MORE) if size else 1
    return int(round(_BUDGET_TEXTS * max(sample.cost(), 24) * more, -3))


def _sample(
    classifier: Classifier,
    predictor: Predictor,
    rows: Rows,
    examples: Examples,
    accounted: Accounted,
    encoder: SentenceEncoder | None,
    settings: Settings,
) -> Sample:
    """Takes the account's rows, and then the first others. A copy of a text is no new evidence."""
    firsts: dict[str, int] = {}
    for row in itertools.chain(accounted.rows, range(len(rows.texts))):
        if len(firsts) == settings.audit.rows:
            break
        firsts.setdefault(" ".join(rows.texts[row].casefold().split()), row)
    chosen = np.sort(list(firsts.values()))
    texts, truncated = classifier.as_read(select(rows.texts, chosen))
    places = {row: place for place, row in enumerate(chosen.tolist())}
    accounts = zip(accounted.rows, accounted.texts, strict=True)
    return Sample(
        classifier,
        predictor,
        Rows(
            texts,
            rows.answers.take(chosen),
            rows.source_rows[chosen],
            None if rows.labels is None else rows.labels[chosen],
            select(rows.texts, chosen),
        ),
        examples.fields,
        {places[row]: densities_of(account) for row, account in accounts if row in places},
        _groups(accounted, texts, encoder) if rows.labelled.any() else [],
        truncated,
        {name: select(cells, chosen) for name, cells in examples.columns.items()},
        settings.seed,
    )


def _groups(
    accounted: Accounted, texts: Sequence[str], encoder: SentenceEncoder | None
) -> list[Group]:
    """Returns the rows of each concept. Passages are placed by their meaning alone.

    Their relevance follows the prediction, and so would tie any concept to the model's errors.
    """
    concepts, shown = accounted.concepts, accounted.account.concepts
    if concepts.unit is Unit.WORD:
        return [Group(concept.title, concepts.keys(concept.id)) for concept in shown]
    if not (encoder and shown):
        return []
    held = np.zeros((len(texts), len(concepts.centres) + 1), bool)
    for first in range(0, len(texts), _PLACED_AT_ONCE):
        passages = [
            (row, field, passage)
            for row in range(first, min(first + _PLACED_AT_ONCE, len(texts)))
            for field, side in enumerate(texts[row].split(PAIR_SEPARATOR))
            for passage in split_passages(side)
        ]
        if passages:
            rows, fields, own = zip(*passages, strict=True)
            held[rows, concepts.nearest(*concepts.read(encoder(own)), np.array(fields))[0]] = True
    return [Group(concept.title, rows=held[:, concept.id]) for concept in shown]
