"""What `finetune` needs from a model: a network to train, and the files that hold the result."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import safetensors.numpy
from jaxtyping import PRNGKeyArray

from hiconcept_jax.core.outputs import Output
from hiconcept_jax.models.classifier import Inputs
from hiconcept_jax.models.loading.model_files import CONFIG, WEIGHTS
from hiconcept_jax.models.loading.weights import named_weights


@dataclasses.dataclass(frozen=True)
class Trainee:
    network: Any  # Called as `network(batch, dropout)`. Every array in it is trained.
    inputs: Inputs
    export: Callable[[Any], dict[str, bytes]]  # From the trained network to `exported_files`.


class Start(Protocol):
    """Where training starts. Opening one is cheap."""

    class_names: tuple[str, ...]  # Empty where the head is new, and the data names the classes.
    output: Output
    fingerprint: str

    def trainee(
        self, texts: Sequence[str], class_names: tuple[str, ...], key: PRNGKeyArray
    ) -> Trainee: ...


def exported_files(
    layout: Any, network: Any, config: Mapping[str, Any], tokenizer: Mapping[str, bytes]
) -> dict[str, bytes]:
    """In the order of writing. A folder is no model until it has a config, so that comes last."""
    weights = safetensors.numpy.save(named_weights(layout, network), metadata={"format": "pt"})
    # transformers loads weights in the type that the config states.
    config = {**config, **{key: "float32" for key in ("dtype", "torch_dtype") if key in config}}
    return {**tokenizer, WEIGHTS: weights, CONFIG: json.dumps(config, indent=2).encode()}
