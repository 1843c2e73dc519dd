"""Runs any transformers sequence classifier in PyTorch, and finds its last linear layer."""

import os
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Float

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.models.loading.model_files import ModelFiles
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.models.tokenizing.tokens import Tokens

# Otherwise transformers asks the Hub to convert a .bin checkpoint, in a background thread.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")


class TorchModel:
    def __init__(
        self, base: ModelFiles, adapter: ModelFiles | None, settings: ModelSettings, probe: Tokens
    ) -> None:
        """`probe` is a batch of two texts, the second shorter than the first."""
        self._name = settings.name
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.module = _load(base, adapter, settings).to(device).eval()
        self._config = self.module.config.get_text_config()
        self._has_pad = getattr(self._config, "pad_token_id", None) is not None
        self._last = self._find_last_linear(rows_of(probe, [0]))
        # Some models read a fixed position, such as the last, or let padding leak in.
        gap = np.abs(self._run(probe)[1][1] - self._run(rows_of(probe, [1]))[1][0]).max()
        self._can_pad = gap <= (1e-4 if settings.dtype == "float32" else 5e-2)

    def head(self) -> tuple[Float[np.ndarray, "D L"], Float[np.ndarray, " L"]]:
        weight, bias = _to_numpy(self._last.weight).T, self._last.bias
        return weight, np.zeros(weight.shape[1], np.float32) if bias is None else _to_numpy(bias)

    def run(
        self, tokens: Tokens, *, alone: bool = False
    ) -> tuple[Float[np.ndarray, "B D"], Float[np.ndarray, "B L"]]:
        """The vectors that feed the last linear layer, and the model's own logits."""
        count = len(tokens.ids)
        groups = (
            [list(range(count))] if self._can_pad and not alone else [[i] for i in range(count)]
        )
        vectors, logits = zip(*(self._run(rows_of(tokens, rows)) for rows in groups), strict=True)
        return np.concatenate(vectors), np.concatenate(logits)

    def _run(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        seen = []
        hook = self._last.register_forward_hook(lambda _, xs, y: seen.append((xs[0], y)))
        try:
            logits = self._forward(tokens)
        finally:
            hook.remove()
        inputs, outputs = (x.reshape(len(logits), -1, x.shape[-1]) for x in seen[-1])
        # Decoders score every position and keep one. It is the one that equals the logits.
        gaps, position = (outputs - logits[:, None]).abs().amax(dim=-1).min(dim=-1)
        require(
            not (gaps > 1e-5).any(),
            f"The logits of {self._name} do not come straight from its last linear layer, so it "
            "cannot be split there. Export its activations and head as arrays instead.",
        )
        return _to_numpy(inputs[torch.arange(len(logits)), position]), _to_numpy(logits)

    def _forward(self, tokens: Tokens) -> Any:
        if not self._has_pad:
            # A decoder finds the end of a text by the pad id, so pick one that no text holds.
            used = np.unique(np.asarray(tokens.ids)[tokens.mask])
            self._config.pad_token_id = int(np.setdiff1d(np.arange(len(used) + 1), used)[0])
        arrays = {
            "input_ids": np.where(tokens.mask, tokens.ids, self._config.pad_token_id),
            "attention_mask": tokens.mask,
        }
        if tokens.segments.any():
            arrays["token_type_ids"] = tokens.segments
        device = self.module.device
        with torch.inference_mode():
            return self.module(
                **{k: torch.tensor(v).long().to(device) for k, v in arrays.items()}
            ).logits

    def _find_last_linear(self, tokens: Tokens) -> Any:
        called = []
        linears = (part for part in self.module.modules() if isinstance(part, torch.nn.Linear))
        hooks = [part.register_forward_hook(lambda m, *_: called.append(m)) for part in linears]
        logits = self._forward(tokens)
        for hook in hooks:
            hook.remove()
        require(
            called and called[-1].out_features == logits.shape[-1],
            f"{self._name} does not end in a linear layer, so it cannot be split there. "
            "Export its activations and head as arrays instead.",
        )
        return called[-1]


def rows_of(tokens: Tokens, rows: list[int]) -> Tokens:
    """Those rows, without the padding that all of them have."""
    length = np.flatnonzero(np.asarray(tokens.mask)[rows].any(axis=0)).max(initial=0) + 1
    return Tokens(*(np.asarray(array)[rows, :length] for array in tokens))


def _to_numpy(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _load(base: ModelFiles, adapter: ModelFiles | None, settings: ModelSettings) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options: dict[str, Any] = {} if adapter is None else _adapter_labels(adapter, base)
    try:
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            base.folder,
            dtype=getattr(torch, settings.dtype),
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=adapter is not None,
            **options,
        )
    except Exception as error:  # transformers and a model's own code raise many kinds.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"transformers cannot load {base.name} as a classifier: {reason}"
        ) from error
    missing = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    if adapter is not None:
        import peft

        supplied = {name.removeprefix("base_model.model.") for name in _adapter_weights(adapter)}
        missing -= supplied
        model = peft.PeftModel.from_pretrained(model, adapter.folder).merge_and_unload()
    require(
        not missing,
        f"{settings.name} lacks the weights {', '.join(sorted(missing)[:4])}, which would be left "
        "untrained. Give a complete, fine-tuned classifier.",
    )
    return model


def _adapter_weights(adapter: ModelFiles) -> dict[str, Any]:
    import peft

    return peft.utils.load_peft_weights(str(adapter.folder), device="cpu")


def _adapter_labels(adapter: ModelFiles, base: ModelFiles) -> dict[str, Any]:
    """An adapter's folder may hold a config.json. If not, only its head tells the class count."""
    if labels := adapter.config.get("id2label"):
        named = {int(index): label for index, label in labels.items()}
        return {"id2label": named, "problem_type": adapter.config.get("problem_type")}
    head_names = ("classifier.weight", "score.weight", "out_proj.weight")
    heads = [w for name, w in _adapter_weights(adapter).items() if name.endswith(head_names)]
    if not heads or len(heads[-1]) == len(base.config.get("id2label", "01")):
        return {}
    return {"num_labels": len(heads[-1])}
