"""Opens the rows that `data.source` names."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hiconcept_jax.app.progress import announce, progress_bar
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.base.array_files import is_array_file, read_arrays
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.columns import text_column, with_usual_pair
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import load_examples, read_source, table_examples, table_texts
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import Table, select
from hiconcept_jax.experiments.toy_set import TOY, toy_examples
from hiconcept_jax.models.called import CalledClassifier
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.models.settings import LAST_LAYER

Rows = TypeVar("Rows")
_ASKED_AT_ONCE = 64


def open_examples(
    settings: DataSettings,
    class_names: Sequence[str],
    output: Output,
    data: object = None,
    split: bool = True,
) -> Examples:
    """Reads `data`, which is in memory, or else the source that the settings name.

    With no class names, as before a classifier is trained, the classes come from the data.
    """
    if output is Output.REGRESSION:  # Its gold values are no classes, and nothing reads them.
        settings = dataclasses.replace(settings, label_column="none")
    if settings.source == TOY and data is None and split:
        return toy_examples(settings, class_names, output)
    return load_examples(settings, class_names, output, data, split)


def open_rows(
    settings: DataSettings, classifier: Classifier, data: object = None, split: bool = True
) -> tuple[Classifier, Examples]:
    """Reads the rows for a classifier, and returns it as it is to run on them."""
    if isinstance(classifier, CalledClassifier):
        # Labels are matched to its classes, which only its answers to these texts may tell.
        data = table = read_source(settings, data)
        layout = with_usual_pair(table, settings)
        texts = table_texts(table, text_column(table, layout), layout.pair_column)
        filled = np.flatnonzero([bool(text) for text in texts])
        require(len(filled), "Every text is empty. Check data.text_column.")
        classifier = classifier.tried_on(select(texts, filled))
    examples = open_examples(settings, classifier.class_names, classifier.output, data, split)
    return classifier, examples


def answered_rows(served: ServedClassifier, examples: Examples) -> tuple[Examples, list[str]]:
    """Returns the rows to which the server gives a label, and a warning that counts the others."""
    texts, kept = examples.texts, list[bool]()
    with progress_bar("Asking", len(texts), "text") as bar:
        for start in range(0, len(texts), _ASKED_AT_ONCE):
            kept += served.predict_edits(texts[start : start + _ASKED_AT_ONCE]).scored.tolist()
            bar.update(len(kept) - start)
            require(
                any(kept),
                f"None of the first {len(kept)} texts got a label: {served.usual_reason}. Check "
                "--labels and model.instruction.",
            )
    said = (
        f"{kept.count(False):,} of {len(kept):,} rows got no label from the server, and are left "
        f"out. The most common reason: {served.usual_reason}"
    )
    return examples.take(np.flatnonzero(kept)), announce([said] * (not all(kept)))


def open_arrays(settings: Settings) -> tuple[Classifier, Examples]:
    """Opens a user's saved activations and head as a classifier and its examples."""
    from hiconcept_jax.networks.observed import ArrayClassifier

    source = settings.data.source
    head_file = settings.model.name or source
    require(
        is_array_file(source) and is_array_file(head_file) and settings.model.layer == LAST_LAYER,
        "Saved arrays need data.source (activations) and model.name (weight and bias) both to be "
        ".npz or .safetensors files, and no model.layer. Give a Hugging Face model as a folder.",
    )
    classifier = ArrayClassifier(head_file, source, settings.cache)
    classifier.use_threshold(settings.model.threshold)
    count, names = len(classifier.rows), classifier.class_names
    extras = read_arrays(source, required=(), optional=("texts", "labels"))
    for name, array in extras.items():
        require(array.shape[:1] == (count,), f"{name} in {source} must have {count} rows.")
    texts = extras["texts"].tolist() if "texts" in extras else [f"#{row}" for row in range(count)]
    columns, declared = {"text": texts}, {}
    if (labels := extras.get("labels")) is not None and labels.ndim == 1:
        columns["label"] = labels.tolist()
        declared = {"label": list(names)} if labels.dtype.kind in "iu" else {}
    elif labels is not None:
        require(labels.shape == (count, len(names)), f"labels must be [N] or [N, {len(names)}].")
        columns |= dict(zip(names, labels.T.tolist(), strict=True))
    table = Table(source, list(columns), list(columns.values()), label_names=declared)
    return classifier, table_examples(table, settings.data, names, classifier.output)


def read_other(
    read: Callable[[Any, DataSettings], Rows], path: Any, given: DataSettings, own: DataSettings
) -> Rows:
    """Reads a file or a table that is not the run's data, laid out as `given` says.

    Where that is silent, the run's `own` text column is used if it fits the file, and its own
    code page if the file is not Unicode.
    """
    if not (given.fallback_encoding or own.encoding.lower().startswith("utf")):
        given = dataclasses.replace(given, fallback_encoding=own.encoding)
    if own.text_column and not given.text_column:
        with contextlib.suppress(UserError):
            return read(path, dataclasses.replace(given, text_column=own.text_column))
    return read(path, given)
