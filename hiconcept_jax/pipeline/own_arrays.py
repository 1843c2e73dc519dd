"""Opens a user's saved activations and head as a classifier and its examples."""

from hiconcept_jax.core.errors import require
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import table_examples
from hiconcept_jax.data.table import Table
from hiconcept_jax.models.saved_arrays import ArrayClassifier
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.storage.array_files import is_array_file, read_arrays


def open_arrays(settings: Settings) -> tuple[ArrayClassifier, Examples]:
    source = settings.data.source
    head_file = settings.model.name or source
    require(
        is_array_file(source) and is_array_file(head_file) and settings.model.layer == LAST_LAYER,
        "Saved arrays need data.source (activations) and model.name (weight and bias) both to be "
        ".npz or .safetensors files, and no model.layer. Give a Hugging Face model as a folder.",
    )
    classifier = ArrayClassifier(head_file, source, settings.cache)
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
