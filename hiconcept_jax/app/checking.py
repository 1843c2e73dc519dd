"""`check`: predict the rows, run each edit test, and compare with an old model."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.opening import (
    model_title,
    open_given,
    predict_rows,
    with_data,
    with_labels,
    without_folders,
)
from hiconcept_jax.app.progress import with_progress
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import answered_rows, open_rows
from hiconcept_jax.audit.check_record import CheckRecord
from hiconcept_jax.audit.model_diff import Diff, diff_models
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.class_matching import require_fitting_labels
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.models.server import origin_of
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.report.check_output import junit_xml, render_check, summary_lines
from hiconcept_jax.report.pages import framed
from hiconcept_jax.text.excerpts import rate
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.trials.edit_tests import EditResult, EditTest, run_test
from hiconcept_jax.trials.sample import NEUTRAL_TEXTS, Rows, Sample
from hiconcept_jax.trials.statistics import share_interval


class Named(NamedTuple):
    classifier: Classifier
    title: str


@dataclasses.dataclass(frozen=True, repr=False)
class Checks:
    """The results of edit tests, and of a comparison. In a notebook it shows their page."""

    record: CheckRecord

    @property
    def passed(self) -> bool:
        return self.record.passed

    @property
    def tests(self) -> list[EditResult]:
        return self.record.tests

    @property
    def diff(self) -> Diff | None:
        return self.record.diff

    def to_json(self) -> str:
        return files.json_text(files.fields_of(self.record))

    def to_junit(self) -> str:
        return junit_xml(self.record)

    def to_html(self) -> str:
        return render_check(self.record).decode()

    def __bool__(self) -> bool:
        """So that `assert run_checks(...)` cannot pass while a test fails."""
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(summary_lines(self.record))

    def _repr_html_(self) -> str:
        return framed(render_check(self.record))


def run_checks(
    model: Any,
    data: Any = None,
    tests: Sequence[EditTest] = (),
    *,
    tokenizer: Any = None,
    class_names: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    output: str | None = None,
    against: Any = None,
    against_tokenizer: Any = None,
    config: str | os.PathLike[str] = "custom",
    overrides: Mapping[str, Any] | None = None,
) -> Checks:
    """Does what `check` does. It writes nothing.

    Args:
        model: As for `run_audit`, and so are `tokenizer`, `class_names`, `labels`, `output`,
            `config` and `overrides`.
        data: The texts to edit. Tests of your own pairs need none.
        tests: From the functions of `hiconcept_jax.edits`.
        against: An old model to compare with. If it is an object, `class_names` and `output`
            hold for it too; a folder or a Hub id has its own.
        against_tokenizer: Its tokenizer, if that is not `tokenizer`.
    """
    settings = load_settings(str(config), with_labels(overrides, labels))
    if data is not None:
        settings, data = with_data(settings, data)
    tests = [tests] if isinstance(tests, EditTest) else list(tests or ())
    require(
        all(isinstance(test, EditTest) for test in tests),
        "tests must be a list of what hc.edits.swap, insert, delete and pairs return, or what "
        "hc.edits.load returns.",
    )
    new, old = open_named(settings, GivenModel(model, tokenizer, class_names, output)), None
    if against is not None:
        given = GivenModel(against, against_tokenizer or tokenizer, class_names, output)
        by_name = isinstance(against, str | os.PathLike)
        old = open_old(settings, GivenModel(against) if by_name else given, new)
    return Checks(check(settings, new, old, tests, data))


def open_named(settings: Settings, given: GivenModel, cached: bool = False) -> Named:
    settings = settings.replace({"model.layer": LAST_LAYER})
    settings, classifier, _ = open_given(settings, given, settings.cache if cached else None)
    classifier.require(Ability.WORDS, "A check")
    return Named(classifier, model_title(settings))


def open_old(settings: Settings, given: GivenModel, new: Named, cached: bool = False) -> Named:
    """The key of the new model's server goes to no other."""
    if isinstance(served := new.classifier, ServedClassifier) and isinstance(given.model, str):
        same = origin_of(served.server.url) == origin_of(given.model)
        given = dataclasses.replace(given, with_key=same)
    return open_named(settings.replace({"model.revision": ""}), given, cached)


def check(
    settings: Settings, new: Named, old: Named | None, tests: Sequence[EditTest], data: Any = None
) -> CheckRecord:
    """Reads every row of `data`, or else of the source that the settings name, and checks on it."""
    require(
        tests or old, "There is nothing to check. Give a test, or an old model to compare with."
    )
    classifier, layout = new.classifier, settings.data
    if data is None and not layout.source:
        require(
            tests and all(test.pairs for test in tests),
            "Set --data (data.source) to the texts to check on. Only your own pairs need none.",
        )
        texts = [original for test in tests for original, _ in test.own_edits.values()]
        fields = ("first", "second") if PAIR_SEPARATOR in texts[0] else ("text",)
        numbers = np.arange(len(texts))
        examples = Examples(texts, numbers, numbers * 0, None, "your pairs", (), fields=fields)
        classifier = classifier.tried_on(texts)
    else:
        # Only a comparison reads labels, so only there can they be in the way.
        layout = layout if old else dataclasses.replace(layout, label_column="none")
        classifier, examples = open_rows(layout, classifier, data, split=False)
    for own in (classifier, old and old.classifier):
        if isinstance(own, ServedClassifier):
            edited = (2 * len(test.pairs) or 3 * len(examples.texts) for test in tests)
            own.announce(2 * len(examples.texts) + sum(edited) + NEUTRAL_TEXTS * bool(tests))
            examples = answered_rows(own, examples)[0]
    old = old and old._replace(classifier=old.classifier.tried_on(examples.texts))
    new = new._replace(classifier=classifier)
    return check_examples(new, old, tests, examples, settings.seed)[0]


def check_examples(
    new: Named,
    old: Named | None,
    tests: Sequence[EditTest],
    examples: Examples,
    seed: int,
    answered: Sample | None = None,
) -> tuple[CheckRecord, Sample, Sample]:
    """Returns the record, and the rows as the old and the new model answer them.

    `answered` is the rows as the old model answers them, where it has already run.
    """
    if old and old.title == new.title:  # As with v1/model and v2/model.
        old, new = (
            old._replace(title=f"the old {old.title}"),
            new._replace(title=f"the new {new.title}"),
        )
    if old:
        theirs, ours = old.classifier, new.classifier
        require(
            set(theirs.class_names) == set(ours.class_names)
            and theirs.output.has_level == ours.output.has_level,
            f"The two models must have the same classes. {old.title} has "
            f"{', '.join(theirs.class_names[:8])}, and {new.title} has "
            f"{', '.join(ours.class_names[:8])}. Set id2label in their config.json.",
        )
    sample, middle = sample_of(new.classifier, examples, seed)
    require_fitting_labels(examples, sample.rows.answers.decisions)
    results, diff, before = run_tests(sample, tests), None, sample
    if old:
        unlabelled = dataclasses.replace(examples, labels=None)
        before = answered or sample_of(old.classifier, unlabelled, seed, middle)[0]
        try:
            old_results = run_tests(before, tests)
        except UserError as error:
            raise UserError(f"With the old model: {error}") from error
        diff = diff_models(before, sample, old_results, results)
    return (
        CheckRecord(
            passed=all(result.passed for result in results) and not (diff and diff.is_worse),
            tests=results,
            diff=diff,
            model=new.title,
            old_model=old.title if old else None,
            data=without_folders(examples.origin),
            rows=len(examples.texts),
            output=new.classifier.output,
        ),
        before,
        sample,
    )


def sample_of(
    classifier: Classifier, examples: Examples, seed: int, middle: float | None = None
) -> tuple[Sample, float]:
    """Predicts the rows. It also returns where a regression flips: by default at its median."""
    texts, truncated = classifier.as_read(examples.texts)
    answers = predict_rows(classifier, examples.texts)
    if middle is None:
        by_value = classifier.output is Output.REGRESSION
        middle = float(np.median(answers.probabilities[:, 1])) if by_value else 0.0
    rows = Rows(
        texts, answers.centred(middle), examples.source_rows, examples.labels, examples.texts
    )
    predictor = Predictor(classifier, middle)
    return Sample(
        classifier, predictor, rows, examples.fields, truncated=truncated, seed=seed
    ), middle


def run_tests(sample: Sample, tests: Sequence[EditTest]) -> list[EditResult]:
    """A server may disagree with itself, so each limit rises by as much as that can explain."""
    served, noise, note = sample.classifier, 0.0, ""
    chats = tests and isinstance(served, ServedClassifier) and served.chats
    if chats and (differ := served.disagreement(sample.rows.texts)).any():  # type: ignore[attr-defined]
        noise = share_interval(int(differ.sum()), len(differ))[1]
        note = f" The limit allows for the {rate(differ.mean())} that differ when asked again."
    found = (
        run_test(sample, dataclasses.replace(test, max_rate=min(test.max_rate + noise, 1)))
        for test in with_progress("Testing", "test", tests)
    )
    return [dataclasses.replace(one, summary=one.summary + note) for one in found]
