"""Any causal model of transformers as a chat model, with labels that may start alike."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.base.errors import UserError, reason_of, require
from hiconcept_jax.models.called import AskedClassifier, Said
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.models.pretrained import evaluating, logits_in
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.config import position_limit
from hiconcept_jax.networks.loading.live import LiveModel, ModelSource
from hiconcept_jax.networks.loading.model_files import quiet_transformers
from hiconcept_jax.networks.tokenizing.prompts import chat_tokenizer

_BATCH_TOKENS = 512  # Each of them gets a logit for every token of the vocabulary.


class TorchChatClassifier(AskedClassifier):
    def __init__(
        self, files: ModelSource, settings: ModelSettings, cache_dir: Path | None, reason: str
    ) -> None:
        """`reason` says why it does not run in Flax."""
        super().__init__(settings)
        self._files, self._cache_dir = files, cache_dir
        self._causal = not files.config.get("is_encoder_decoder")
        self._module = files.module if isinstance(files, LiveModel) else self._load(reason)
        self._pose()

    def asking(self, question: ModelSettings) -> Classifier:
        other: Any = super().asking(question)
        other._pose()
        return other

    def cost(self, texts: Sequence[str]) -> Int[np.ndarray, " N"]:
        return (self._tokenizer(texts).lengths + len(self._tokenizer.prefix)) * len(self._forks)

    def _pose(self) -> None:
        files, own = self._files, self.question
        length = min(own.max_length or files.token_limit, position_limit(files.config))
        pose = functools.partial(
            chat_tokenizer, files, own, cache_dir=self._cache_dir, causal=self._causal
        )
        self._paths = pose(length=length).label_paths(own.labels)
        # The beginnings of an answer after which the next token is needed.
        self._forks = sorted({path[:n] for path in self._paths for n in range(len(path))})
        self._tokenizer = pose(length=length - max(map(len, self._forks)))

    def _call(self, texts: list[str]) -> Said:
        prompts = [[*self._tokenizer.prefix, *ids] for ids in self._tokenizer(texts).ids]
        tokens = sorted({token for path in self._paths for token in path})
        size = max(_BATCH_TOKENS // max(map(len, prompts)), 1) if self._causal else 1
        batches = [prompts[start : start + size] for start in range(0, len(prompts), size)]
        after = {
            fork: np.concatenate([self._next(batch, fork, tokens) for batch in batches])
            for fork in self._forks
        }
        chances = {
            path: np.exp(sum(after[path[:n]][:, tokens.index(t)] for n, t in enumerate(path)))
            for path in self._paths
        }
        scores = np.zeros((len(texts), len(self.class_names)))
        for path, label in self._paths.items():
            scores[:, label] += chances[path]
            starts = (path[:n] for n in range(len(path) - 1, 0, -1) if path[:n] in self._paths)
            if shorter := next(starts, None):  # "Refund" is no answer where "refund late" is.
                scores[:, self._paths[shorter]] -= chances[path]
        return self.biased(scores.clip(1e-300)), None

    def _next(
        self, prompts: list[list[int]], answer: Sequence[int], tokens: list[int]
    ) -> Float[np.ndarray, "n T"]:
        """Returns those tokens' log-probabilities after each prompt and the answer's beginning."""
        import torch

        config, device = self._module.config, self._module.device
        rows = [torch.tensor([*row, *answer] if self._causal else row).long() for row in prompts]
        # Padding follows the token that is read, and so changes nothing.
        inputs = {"input_ids": torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)}
        last = [len(row) - 1 for row in rows] if self._causal else [-1]
        if not self._causal:
            first = config.decoder_start_token_id or config.pad_token_id
            inputs["decoder_input_ids"] = torch.tensor([[first, *answer]])
        with torch.no_grad(), evaluating(self._module):
            logits = logits_in(self._module(**{k: x.to(device) for k, x in inputs.items()}))
        return logits[range(len(rows)), last].cpu().double().log_softmax(-1)[:, tokens].numpy()

    @quiet_transformers()
    def _load(self, reason: str) -> Any:
        try:
            import torch
        except ImportError as error:
            raise UserError(f"{reason} That needs: pip install 'hiconcept-jax[torch]'") from error
        import transformers

        files: Any = self._files
        auto = (
            transformers.AutoModelForCausalLM
            if self._causal
            else transformers.AutoModelForSeq2SeqLM
        )
        try:
            module, report = auto.from_pretrained(
                files.folder,
                use_safetensors=files.torch_files[0].suffix == ".safetensors",
                dtype=getattr(torch, self.question.dtype),
                trust_remote_code=self.question.trust_remote_code,
                output_loading_info=True,
            )
        except Exception as error:  # transformers and a model's own code raise many kinds.
            raise UserError(f"{files.name} is no NLI or chat model: {reason_of(error)}") from error
        require(
            module.can_generate() and not report["missing_keys"] and _generates(files.config),
            f"{files.name} was not trained to write text, so it can't be given --labels. Give an "
            "NLI or a chat model.",
        )
        return module.to("cuda" if torch.cuda.is_available() else "cpu")


def _generates(config: dict[str, Any]) -> bool:
    """A masked model loads as a causal one too, and would give nonsense."""
    return not any(
        "Masked" in name or "PreTraining" in name for name in config.get("architectures") or ()
    )
