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
_PROBLEM_TYPES: dict[str, str] = {
    Output.SOFTMAX: "single_label_classification",
    Output.MULTI_LABEL: "multi_label_classification",
    Output.REGRESSION: "regression",
}
_LAST_LAYERS = ("classifier.weight", "score.weight", "out_proj.weight", "logits_proj.weight")


def refuse_unimplemented(name: str, config: Mapping[str, Any]) -> None:
    for field, implemented in IMPLEMENTED.items():
        value = config.get(field)
        require(
            not value or value == implemented,
            f"{name} sets {field}={value!r} in config.json, which is not implemented. "
            "Give a model with the standard architecture.",
        )


def has_classification_head(config: Mapping[str, Any]) -> bool:
    """Says whether it was saved as a classifier. In a model's own code, that may have any name."""
    own = (config.get("auto_map") or {}).get("AutoModelForSequenceClassification", "")
    return any(
        name.endswith("ForSequenceClassification") or own.endswith(f".{name}")
        for name in config.get("architectures") or []
    )


def read_head(name: str, config: Mapping[str, Any]) -> tuple[Output, tuple[str, ...]]:
    """The kind of output, and one class name for each probability."""
    architectures = config.get("architectures") or []
    require(
        not architectures
        or has_classification_head(config)
        # Loading it shows whether that class finds all its weights.
        or "AutoModelForSequenceClassification" in (config.get("auto_map") or {}),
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


def with_output(name: str, config: dict[str, Any], output: str) -> dict[str, Any]:
    """Returns the config as `model.output` completes it: unchanged, if it implies that already."""
    if not output or read_head(name, config)[0] == output:
        return config
    require(
        not config.get("problem_type"),
        f"model.output={output} contradicts problem_type={config.get('problem_type')!r} in the "
        f"config.json of {name}. Leave model.output empty, or correct that file.",
    )
    completed = config | {"problem_type": _PROBLEM_TYPES.get(output)}
    require(
        read_head(name, completed)[0] == output,
        f"model.output={output} does not fit {name}, which has {len(_labels(name, config))} "
        "logits. One logit is one_logit or regression, and more are softmax or multi_label.",
    )
    return completed


def adapter_head(
    name: str,
    own: Mapping[str, Any],
    base: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    output: str,
) -> dict[str, Any]:
    """Returns a PEFT adapter's labels and problem type, from its own config or else its base's.

    PEFT saves neither. So a new head with no config.json beside it needs `model.output`.
    """
    config = own or base
    labels, problem = _labels(name, config), config.get("problem_type")
    # A head of several layers, such as DistilBERT's, ends in its narrowest.
    sizes = [shape[0] for weight, shape in shapes.items() if weight.endswith(_LAST_LAYERS)]
    count = min(sizes, default=len(labels))
    if sizes and not (count == len(labels) and (own or has_classification_head(base))):
        choices = ("one_logit", "regression") if count == 1 else ("softmax", "multi_label")
        require(
            output,
            f"The adapter {name} has a new head, and no config.json that says what its logits "
            f"mean. Set model.output={choices[0]} or model.output={choices[1]}, as it was trained, "
            "or call model.config.save_pretrained on its folder.",
        )
        problem = problem if problem == _PROBLEM_TYPES.get(output) else None
    if count != len(labels):
        labels = _labels(name, {"num_labels": count})
    named = {str(index): label for index, label in enumerate(labels)}
    return with_output(name, {"id2label": named, "problem_type": problem}, output)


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
