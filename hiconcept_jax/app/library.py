"""The Python entry points that take a model: they open it, and explain new texts with it."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.app import requests
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.directory import (
    CONCEPTS,
    FITTED,
    read_account,
    read_concepts,
    read_header,
    read_report,
)
from hiconcept_jax.app.encoders import encoder_when_needed
from hiconcept_jax.app.opening import open_classifier, open_given, with_data, with_labels
from hiconcept_jax.app.reopening import reopen
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import read_other
from hiconcept_jax.app.workload import workload_of
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import local_path, require, require_choice
from hiconcept_jax.concepts.methods import stored_classes
from hiconcept_jax.core.compiling import on_host
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.data.load import texts_in
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.explain.account import Account
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecord, ConceptRecords
from hiconcept_jax.explain.fitted.concept_words import rule_for
from hiconcept_jax.explain.fitted.explaining import explain_texts
from hiconcept_jax.explain.phrases.explaining import explain_words
from hiconcept_jax.explain.phrases.masking import Concept, MaskedText
from hiconcept_jax.explain.phrases.methods import require_applicable
from hiconcept_jax.explain.relevance import word_relevance
from hiconcept_jax.explain.text_account import TextAccount, account_for_texts, margin_classes
from hiconcept_jax.explain.units import Encode
from hiconcept_jax.explain.word_concepts import WordConcepts
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.networks import checkpoints
from hiconcept_jax.networks.network import Network, network_of
from hiconcept_jax.report.explanation import ExplanationView, SideBySide, WordExplanationView
from hiconcept_jax.report.pages import framed
from hiconcept_jax.report.run_page import RunReport, render_report
from hiconcept_jax.text.pairs import whole_characters

_TEXTS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    """Fitted concepts with their classifier. In a notebook it shows the report."""

    folder: Path | None  # None for a run that was not saved.
    settings: Settings
    classifier: Network
    concepts: ConceptModel
    live: list[ConceptRecord]
    report: Callable[[], RunReport]
    account: Account | None = None  # That of the data set.
    word_concepts: Concepts | WordConcepts | None = None
    encoder: Callable[[], Encode | None] = lambda: None

    def explain(self, text: str, between: Sequence[str] | None = None) -> ExplanationView:
        require(isinstance(text, str), "explain takes one text. For several, use explain_all.")
        return next(self.explain_all([text], between))

    def explain_all(
        self, texts: Any, between: Sequence[str] | None = None
    ) -> Iterator[ExplanationView]:
        """Yields one explanation for each text, in order, as they become ready.

        `texts` is a list, a Series, a DataFrame or a `datasets.Dataset`. `between` names the
        two classes whose margin the account explains, or one label of a multi-label model.
        """
        require(
            self.account or between is None,
            "between needs a run with an account, and this one has none.",
        )
        classes = margin_classes(self.classifier, between)
        layer, pairs = self.settings.model.layer, bool(self.settings.data.pair_column)
        rule = rule_for(self.classifier, linearized=bool(self.account))
        for some in texts_to_explain(texts, self.settings.data):
            found = explain_texts(
                self.classifier, layer, self.concepts, self.live, some, pairs, rule
            )
            accounts = self._accounts([one.text for one in found], classes)
            for one, account in zip(found, accounts, strict=True):
                yield ExplanationView(**vars(dataclasses.replace(one, account=account)))

    def _accounts(self, texts: list[str], classes: tuple[int, int]) -> Sequence[TextAccount | None]:
        if not (self.account and self.word_concepts):
            return [None] * len(texts)
        found = word_relevance(self.classifier, texts, self.word_concepts.layer, classes)
        names, middle = self.account.names, self.account.middle
        return account_for_texts(
            self.classifier, self.word_concepts, names, found, middle, self.encoder()
        )

    def __repr__(self) -> str:
        place = repr(str(self.folder)) if self.folder else "in memory"
        return f"Run({place}, {len(self.live)} live concepts)"

    def _repr_html_(self) -> str:
        return framed(render_report(self.report()))


def texts_to_explain(texts: Any, own: DataSettings) -> Iterator[list[str]]:
    """Yields a caller's texts, some at a time."""
    require(not isinstance(texts, str), "explain_all takes a list. For one text, use explain.")
    texts = read_other(texts_in, texts, DataSettings(pair_column=own.pair_column), own)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        yield texts[start : start + _TEXTS_AT_ONCE]


@on_host("run_concepts")
def run_concepts(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    class_names: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    config: str | os.PathLike[str] = "custom",
    overrides: Mapping[str, Any] | None = None,
    workdir: str | os.PathLike[str] | None = None,
) -> Run:
    """Does what `train` does, in memory, and returns the run.

    Args:
        model: A Hub id, a folder, a transformers or PEFT model, a pipeline or a SetFit model.
        data: A path, a Hub id, a DataFrame, a Series, a `datasets.Dataset` or a list of texts.
        tokenizer: That of a transformers model.
        class_names: Names to use in place of the model's own.
        labels: The classes of a zero-shot, chat or served model.
        config: A config file or a preset, for the other settings.
        overrides: Settings by key, such as {"concepts.count": 20}.
        workdir: A run directory to save and resume in. Without it, nothing is written.
    """
    from hiconcept_jax.app.training import train

    folder = None if workdir is None else local_path("workdir", workdir)
    settings = load_settings(str(config), with_labels(overrides, labels))
    settings, data = with_data(settings, data)
    given = GivenModel(model, tokenizer, class_names)
    settings, classifier, location = open_given(settings, given, folder and settings.cache)
    workload = workload_of(settings, classifier, location, data)
    concepts, results = train(settings, workload, folder)
    settings, report = workload.settled(settings), results.report
    return Run(
        folder,
        settings,
        workload.network,
        concepts,
        report.concepts.concepts,
        lambda: report,
        report.account,
        results.word_concepts,
        encoder_when_needed(results.word_concepts, None, folder and settings.cache),
    )


def load_run(
    folder: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
) -> Run:
    """Opens what `train` wrote. `model` is for one that has moved, or that lives only in memory."""
    folder = Path(folder).expanduser()
    require(
        read_header(folder).command == "train",
        f"{folder} holds an audit, which has no fitted concepts. Open it with load_audit.",
    )
    require(
        (folder / FITTED).is_dir(),
        f"The run in {folder} is unfinished: it lacks {FITTED}. Run train again to complete it.",
    )
    settings, classifier, _ = reopen(folder, overrides, model, tokenizer)
    network = network_of(classifier, Ability.SPLIT, "A run of fitted concepts")
    concepts = checkpoints.load_module(folder / FITTED, stored_classes())
    live = files.read_record(folder / CONCEPTS, ConceptRecords).concepts
    report, account = functools.partial(read_report, folder), read_account(folder)
    word_concepts = read_concepts(folder) if account else None
    encoder = encoder_when_needed(word_concepts, overrides, settings.cache)
    return Run(folder, settings, network, concepts, live, report, account, word_concepts, encoder)


@dataclasses.dataclass(frozen=True, repr=False)
class Explainer:
    settings: Settings
    classifier: Classifier
    run: Run | None = None

    def explain(
        self, text: str, method: str = "hedge", concept: int | None = None
    ) -> WordExplanationView:
        """Explains the predicted class or, with a run, the score of the concept with that id."""
        return self.side_by_side(text, [method], concept).explanations[0]

    def side_by_side(
        self, text: str, methods: Sequence[str], concept: int | None = None
    ) -> SideBySide:
        require(methods and not isinstance(methods, str), "Give a list of one or more methods.")
        masked = self.masked(text, concept)
        for method in methods:
            require_applicable(method, masked.classifier, concept is not None)
        options, seed = self.settings.phrases, self.settings.seed
        if isinstance(served := self.classifier, ServedClassifier):
            options = requests.for_words(served, options, methods, masked.count)
        found = (explain_words(copy.copy(masked), name, options, seed) for name in methods)
        return SideBySide([WordExplanationView(**vars(one)) for one in found])

    def masked(self, text: str, concept: int | None = None) -> MaskedText:
        """Returns the scoring function that the methods use."""
        require(isinstance(text, str), "Give one text at a time.")
        text = whole_characters(text)
        if concept is None:
            return MaskedText(self.classifier.tried_on([text]), text)
        require(self.run, "Only a run has concepts. Give its workdir in place of a config.")
        assert self.run
        require_choice("live concept", str(concept), [str(live.id) for live in self.run.live])
        chosen = Concept(self.run.concepts, self.settings.model.layer, int(concept))
        return MaskedText(self.classifier, text, chosen)


def load_explainer(
    config: Any = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    workdir: str | os.PathLike[str] | None = None,
    model: Any = None,
    tokenizer: Any = None,
    class_names: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    output: str | None = None,
) -> Explainer:
    """Opens a classifier for word methods: a model, or that of a config or of a finished run.

    `model` is anything that `run_concepts` takes, or a function from a list of texts to their
    probabilities. For a function, `output` may be "multi_label" or "regression". An object may
    also stand first, in the place of the config.
    """
    changes = with_labels(overrides, labels)
    if not isinstance(config, str | os.PathLike | None):
        require(
            model is None, "Two models were given. The first argument is a config, or the model."
        )
        config, model = None, config
    if model is None and not isinstance(changes.get("model.name", ""), str | os.PathLike):
        model = changes.pop("model.name")
    require(
        (config is None or workdir is None)
        and any(x is not None for x in (config, workdir, model)),
        "Give a model, a config or a workdir, but not both of the last two.",
    )
    if workdir is not None:
        own = {
            key: changes.pop(key) for key in list(changes) if key.startswith(("phrases.", "seed"))
        }
        if read_header(folder := Path(workdir).expanduser()).command == "audit":
            settings, classifier, _ = reopen(folder, changes, model, tokenizer)
            return Explainer(settings.replace(own), classifier)
        run = load_run(workdir, changes, model=model, tokenizer=tokenizer)
        return Explainer(run.settings.replace(own), run.classifier, run)
    settings = load_settings(str(config or "custom"), changes)
    if model is None:
        cache = local_path("cache_dir", settings.cache)
        return Explainer(settings, open_classifier(settings, cache))
    given = GivenModel(model, tokenizer, class_names, output)
    return Explainer(*open_given(settings, given, None)[:2])
