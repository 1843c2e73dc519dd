"""The audit in Python: `run_audit`, `load_audit`, and what they return."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.app.audit_files import AuditResults, SavedAudit, read_audit, save_audit
from hiconcept_jax.app.auditing import audit, open_audit
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.directory import saved_settings
from hiconcept_jax.app.encoders import encoder_when_needed
from hiconcept_jax.app.library import texts_to_explain
from hiconcept_jax.app.opening import open_given, with_data, with_labels
from hiconcept_jax.app.reopening import reopen
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.audit.audit_record import AuditRecord
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.base.errors import local_path, require
from hiconcept_jax.base.printing import printable
from hiconcept_jax.explain.account import Concept
from hiconcept_jax.explain.relevance import DELETIONS, word_relevance
from hiconcept_jax.explain.text_account import MEASURED, account_for_texts, margin_classes
from hiconcept_jax.explain.units import Encode
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.report.explanation import AccountView
from hiconcept_jax.report.pages import framed
from hiconcept_jax.text.excerpts import counted
from hiconcept_jax.text.pairs import PAIR_SEPARATOR, whole_characters


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """A model's findings and concepts. In a notebook it shows the report."""

    folder: Path | None  # None for an audit that was not saved.
    settings: Settings
    _results: AuditResults | SavedAudit
    _classifier: Callable[[], Classifier]
    _encoder: Callable[[], Encode | None]

    @property
    def record(self) -> AuditRecord:
        return self._results.record

    @property
    def findings(self) -> list[Finding]:
        return self.record.findings

    @property
    def concepts(self) -> list[Concept]:
        return self.record.concepts

    def explain(
        self, text: str | tuple[str, str], between: Sequence[str] | None = None
    ) -> AccountView:
        """Returns the account of a text, or of a pair of sentences."""
        require(
            isinstance(text, str | tuple), "explain takes one text. For several, use explain_all."
        )
        return next(self.explain_all([text], between))

    def explain_all(
        self, texts: Any, between: Sequence[str] | None = None
    ) -> Iterator[AccountView]:
        """Yields the account of each text, in order. The arguments are as in `Run.explain_all`."""
        classifier, concepts, record = self._classifier(), self._results.word_concepts, self.record
        classes, paired = margin_classes(classifier, between), bool(self.settings.data.pair_column)
        for some in texts_to_explain(texts, self.settings.data):
            some = list(map(whole_characters, some))
            require(
                all((PAIR_SEPARATOR in text) == paired for text in some if text),
                "This audit's model reads pairs of sentences. Give a file with both columns, or in "
                "Python a tuple of two texts."
                if paired
                else "This audit's model reads single texts, and was given a pair.",
            )
            if isinstance(classifier, ServedClassifier):
                classifier.announce(len(some) * (DELETIONS + MEASURED))
            found = word_relevance(classifier, some, concepts.layer, classes)
            for one in account_for_texts(
                classifier, concepts, record.names, found, record.middle, self._encoder()
            ):
                yield AccountView(**vars(one))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the files that the command writes. It never overwrites another audit."""
        save_audit(self._results, local_path("folder", folder))

    def __repr__(self) -> str:
        lines = [f"  {finding.id}: {printable(finding.title)}" for finding in self.findings]
        return "\n".join(
            [
                f"Audit({counted(len(self.findings), 'finding')}, "
                f"{counted(len(self.concepts), 'concept')})",
                *lines,
            ]
        )

    def _repr_html_(self) -> str:
        return framed(self._results.page)


def run_audit(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    class_names: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    output: str | None = None,
    config: str | os.PathLike[str] = "custom",
    overrides: Mapping[str, Any] | None = None,
    workdir: str | os.PathLike[str] | None = None,
) -> Audit:
    """Does what `audit` does, and returns the audit.

    Args:
        model: A Hub id, a folder, a transformers or PEFT model, a pipeline, a SetFit model, or a
            function from a list of texts to their probabilities.
        data: A path, a Hub id, a DataFrame, a Series, a `datasets.Dataset` or a list of texts.
        tokenizer: That of a transformers model.
        class_names: Names to use in place of the model's own.
        labels: The classes of a zero-shot, chat or served model.
        output: For a function that is no single choice: "multi_label" or "regression".
        config: A config file or a preset, for the other settings.
        overrides: Settings by key, such as {"audit.budget": 500_000}.
        workdir: A directory to save and resume in. Without it, nothing is written.
    """
    folder = None if workdir is None else local_path("workdir", workdir)
    settings, data = with_data(load_settings(str(config), with_labels(overrides, labels)), data)
    given = GivenModel(model, tokenizer, class_names, output)
    settings, classifier, location = open_given(settings, given, folder and settings.cache)
    workload = open_audit(settings, classifier, location, data)
    results = audit(settings, workload, folder)
    encoder = encoder_when_needed(results.word_concepts, None, folder and settings.cache)
    return Audit(folder, workload.settled(settings), results, lambda: workload.classifier, encoder)


def load_audit(
    folder: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
) -> Audit:
    """Opens what `audit` wrote. The model is opened only to explain a text.

    `model` is for one that has moved, or that lives only in memory.
    """
    source = Path(folder).expanduser()
    saved = read_audit(source)
    classifier = functools.cache(lambda: reopen(source, overrides, model, tokenizer).classifier)
    encoder = encoder_when_needed(saved.word_concepts, overrides, None)
    return Audit(source, saved_settings(source), saved, classifier, encoder)
