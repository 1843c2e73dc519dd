"""A transformers model in memory, offered as a model's files are."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import require
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.loading.weights import Checkpoint, LiveCheckpoint
from hiconcept_jax.networks.tokenizing.tokens import TokenizerDescription, describe_tokenizer

_TASKS = ("text-classification", "sentiment-analysis", "text-generation")
_CALL_OPTIONS = {"padding": None, "truncation": None}
_MULTI_LABEL = "multi_label_classification"


class LiveModel:
    """A model and its tokenizer. Neither is ever changed."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if hasattr(model, "task") and hasattr(model, "model"):
            require(
                model.task in _TASKS,
                f"A {model.task} pipeline is no text classifier. Pass a function from texts to "
                "probabilities.",
            )
            applied = getattr(model, "_postprocess_params", {}).get("function_to_apply")
            require(
                "sigmoid" not in str(applied).lower()
                or model.model.config.num_labels == 1
                or model.model.config.problem_type == _MULTI_LABEL,
                "The pipeline applies a sigmoid, but its model's config implies a softmax. Set "
                f"pipeline.model.config.problem_type = {_MULTI_LABEL!r}.",
            )
            model, tokenizer = model.model, model.tokenizer if tokenizer is None else tokenizer
        require(
            hasattr(tokenizer, "convert_tokens_to_ids"),
            "A transformers model needs its tokenizer too: pass tokenizer=, as AutoTokenizer "
            "gives it.",
        )
        self.module, self.python_tokenizer = model, tokenizer
        inner = model.get_base_model() if hasattr(model, "peft_config") else model
        self.name: str = model.config.name_or_path or type(inner).__name__
        self.config: dict[str, Any] = json.loads(model.config.to_json_string(use_diff=False))
        for place in ("_name_or_path", "transformers_version"):  # They decide nothing.
            self.config.pop(place, None)
        self.is_stock = type(model).__module__.startswith("transformers.models.")
        # A class of the user's own is judged by what it returns, not by its name.
        stock = type(inner).__module__.startswith("transformers.models.")
        self.config["architectures"] = [type(inner).__name__] if stock else None

    @staticmethod
    def accepts(model: object) -> bool:
        """Says whether it is a transformers model, a PEFT model or a pipeline."""
        return any(
            hasattr(getattr(part, "config", None), "to_json_string") and hasattr(part, "state_dict")
            for part in (model, getattr(model, "model", None) if hasattr(model, "task") else None)
        )

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return LiveCheckpoint(self.name, self.module.state_dict())

    def fingerprint(self, cache_dir: Path | None, *facts: object) -> str:
        """Hashes the weights, the vocabulary and the facts."""
        state = hashlib.sha256()
        for tensor in self.module.state_dict().values():
            state.update(tensor.float().cpu().contiguous().numpy().data)
        described = msgspec.to_builtins(self.describe_tokenizer(cache_dir))
        if described:  # Each call of a tokenizer leaves its options there.
            described["backend"] = json.loads(described["backend"]) | _CALL_OPTIONS
        tokenizer = described or self.python_tokenizer.get_vocab()
        adapters = [str(getattr(part, "scaling", "")) for part in self.module.modules()]
        return hashing.fingerprint([], None, state.hexdigest(), tokenizer, adapters, *facts)

    def describe_tokenizer(self, cache_dir: Path | None) -> TokenizerDescription | None:
        return describe_tokenizer(self.python_tokenizer)


ModelSource = ModelFiles | LiveModel
