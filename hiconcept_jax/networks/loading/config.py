"""What a sequence classifier's config.json says about its head, and what we refuse in it."""

from collections.abc import Mapping
from typing import Any

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import REGRESSION_CLASSES

# Fields that change the computation, with the one value that we implement. Empty ones are fine.
IMPLEMENTED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "is_causal": False,
    "add_cross_attention": False,
    "pruned_heads": None,
    "quantization_config": None,
    "auto_map": None,
}
ONE_LOGIT_CLASSES = ("negative", "positive")


def refuse_unimplemented(name: str, config: Mapping[str, Any]) -> None:
    for field, implemented in IMPLEMENTED.items():
        value = config.get(field)
        require(
            not value or value == implemented,
            f"{name} sets {field}={value!r} in config.json, which is not implemented. "
            "Give a model with the standard architecture.",
        )


def has_classification_head(config: Mapping[str, Any]) -> bool:
    return any(a.endswith("ForSequenceClassification") for a in config.get("architectures") or [])


def read_head(name: str, config: Mapping[str, Any]) -> tuple[Output, tuple[str, ...]]:
    """The kind of output, and one class name for each probability."""
    architectures = config.get("architectures") or []
    require(
        not architectures or has_classification_head(config),
        f"{name} is a {', '.join(architectures)}, so a classification head on it would be "
        "untrained. Give a model that was fine-tuned for sequence classification.",
    )
    problem = config.get("problem_type")
    labels = _labels(name, config)
    if problem == "regression":
        require(
            len(labels) == 1,
            f"{name} is a regression model with {len(labels)} outputs, and one can be explained. "
            "In Python, pass a function that returns one of them, with output='regression'.",
        )
        return Output.REGRESSION, REGRESSION_CLASSES
    if len(labels) == 1:
        (label,) = labels
        names = ONE_LOGIT_CLASSES if label == "LABEL_0" else (f"not {label}", label)
        return Output.ONE_LOGIT, names
    return Output.MULTI_LABEL if problem == "multi_label_classification" else Output.SOFTMAX, labels


def _labels(name: str, config: Mapping[str, Any]) -> tuple[str, ...]:
    named = config.get("id2label")
    if not named:
        return tuple(f"LABEL_{index}" for index in range(config.get("num_labels", 2)))
    labels = tuple(str(named[key]) for key in map(str, range(len(named))) if key in named)
    require(
        len(set(labels)) == len(named),
        f"id2label in the config.json of {name} is {named}. Give each of the ids 0 to "
        f"{len(named) - 1} a name of its own.",
    )
    return labels


def position_limit(config: Mapping[str, Any]) -> int:
    """Returns the most tokens that any architecture's config allows."""
    limit = config.get("max_position_embeddings") or config.get("n_positions") or -1
    # RoBERTa's relatives reserve two positions: their 514 hold 512 tokens.
    return 10**9 if limit < 0 else limit - 2 * (limit % 64 == 2)
