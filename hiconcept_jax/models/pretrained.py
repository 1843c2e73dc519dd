"""A transformers model with its tokenizer, called in the way that its documentation shows."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.called import CalledClassifier, Said
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.text.pairs import split_pair


class PretrainedClassifier(CalledClassifier):
    """Subclasses call what is wrapped around such a model. Nothing of the user's is changed."""

    problem_type: str | None = None  # Where the wrapper reads the logits its own way.

    def __init__(self, module: Any, tokenizer: Any, names: Any, settings: ModelSettings) -> None:
        require(
            hasattr(tokenizer, "convert_tokens_to_ids"),
            "A transformers model needs its tokenizer too: pass tokenizer=, as AutoTokenizer "
            "gives it.",
        )
        super().__init__(names, None, settings)
        self.module, self.tokenizer = module, tokenizer
        self.max_length = settings.max_length  # 0 until the model's own limit is known.

    @property
    def has_own_code(self) -> bool:
        """Whether the user's code handles the texts. A few rows would not show all that it does."""
        return is_overridden(self.tokenizer, "__call__", "_encode_plus")

    def take_after(self, output: Output, names: tuple[str, ...], max_length: int) -> None:
        """Learns what the bare network's config says."""
        self._kind, self.max_length = output, max_length
        self.settle(1 if output.has_one_logit else len(names), names)

    def _call(self, texts: list[str]) -> Said:
        import torch

        with torch.no_grad(), evaluating(self.module):
            logits = torch.cat(list(map(self._logits, texts)))
        return self._activated(logits.float().cpu().numpy()), None

    def _logits(self, text: str) -> Any:
        options = {"truncation": True, "max_length": self.max_length, "return_tensors": "pt"}
        first, second = split_pair(text)
        # A byte-level tokenizer gives an empty text no tokens, and so nothing to classify.
        sides = [first or " "] if second is None else [first, second]
        inputs, device = self.tokenizer(*sides, **options), next(self.module.parameters()).device
        unread = unread_inputs(self.module)
        return logits_in(
            self.module(**{k: x.to(device) for k, x in inputs.items() if k not in unread})
        )

    def _activated(self, logits: Float[np.ndarray, "n L"]) -> Float[np.ndarray, "n L"]:
        if self.output is Output.REGRESSION:
            return logits.astype(float)
        one_each = self.output in (Output.ONE_LOGIT, Output.MULTI_LABEL)
        return expit(logits.astype(float)) if one_each else softmax(logits.astype(float), axis=1)


def is_overridden(owner: Any, *methods: str) -> bool:
    """Says whether any of those methods comes from outside Hugging Face's libraries."""
    homes = (getattr(getattr(owner, name, None), "__module__", None) for name in methods)
    libraries = ("transformers.", "sentence_transformers.")
    return any(home and not home.startswith(libraries) for home in homes)


def unread_inputs(module: Any) -> set[str]:
    """Returns the usual inputs that a forward method of the user's own does not take."""
    taken = inspect.signature(module.forward).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        return set()
    return {"input_ids", "attention_mask", "token_type_ids"} - taken.keys()


def logits_in(result: Any) -> Any:
    """Finds the logits in what a forward method returned."""
    result = result.get("logits") if isinstance(result, Mapping) else result
    return result[0] if isinstance(result, tuple) else getattr(result, "logits", result)


@contextlib.contextmanager
def evaluating(*modules: Any) -> Iterator[None]:
    """Turns dropout off, and then gives each part of the PyTorch modules its mode back."""
    modes = [(part, part.training) for module in modules for part in module.modules()]
    try:
        for part, _ in modes:
            part.training = False
        yield
    finally:
        for part, mode in modes:
            part.training = mode
