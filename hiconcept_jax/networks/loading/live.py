"""A transformers model in memory, offered as a model's files are."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec

from hiconcept_jax.base import hashing
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.loading.weights import Checkpoint, LiveCheckpoint
from hiconcept_jax.networks.tokenizing.tokens import TokenizerDescription, describe_tokenizer

_CALL_OPTIONS = {"padding": None, "truncation": None}


class LiveModel:
    """A model and its tokenizer. Neither is ever changed."""

    def __init__(self, model: Any, tokenizer: Any, problem_type: str | None = None) -> None:
        """`problem_type` replaces the config's, for a wrapper that reads the logits its own way."""
        self.module, self.python_tokenizer = model, tokenizer
        inner = model.get_base_model() if hasattr(model, "peft_config") else model
        self.name: str = model.config.name_or_path or type(inner).__name__
        self.config: dict[str, Any] = json.loads(model.config.to_json_string(use_diff=False))
        for place in ("_name_or_path", "transformers_version"):  # They decide nothing.
            self.config.pop(place, None)
        self.config |= {"problem_type": problem_type} if problem_type else {}
        self.token_limit: int = tokenizer.model_max_length
        self.is_rounded = next(model.parameters()).dtype.itemsize < 4
        # Only such a model can be copied into Flax. A quantised layer packs its weights.
        self.is_stock = type(model).__module__.startswith("transformers.models.") and all(
            hasattr(value, "is_floating_point") for value in model.state_dict().values()
        )
        # A class of the user's own is judged by what it returns, not by its name.
        stock = type(inner).__module__.startswith("transformers.models.")
        self.config["architectures"] = [type(inner).__name__] if stock else None

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return LiveCheckpoint(self.name, self.module.state_dict())

    def fingerprint(self, cache_dir: Path | None, *facts: object) -> str:
        """Hashes the weights, the vocabulary and the facts."""
        state = hashlib.sha256()
        for value in self.module.state_dict().values():
            for tensor in value if isinstance(value, tuple) else [value]:
                if hasattr(tensor, "dequantize"):
                    plain = tensor.dequantize() if tensor.is_quantized else tensor
                    state.update(plain.float().cpu().contiguous().numpy().data)
        described = msgspec.to_builtins(self.describe_tokenizer(cache_dir))
        if described:  # Each call of a tokenizer leaves its options there.
            described["backend"] = json.loads(described["backend"]) | _CALL_OPTIONS
        tokenizer = described or self.python_tokenizer.get_vocab()
        adapters = [str(getattr(part, "scaling", "")) for part in self.module.modules()]
        return hashing.fingerprint([], None, state.hexdigest(), tokenizer, adapters, *facts)

    def describe_tokenizer(self, cache_dir: Path | None) -> TokenizerDescription | None:
        return describe_tokenizer(self.python_tokenizer)


ModelSource = ModelFiles | LiveModel
