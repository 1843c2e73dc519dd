"""Trains a model that has no Flax port to imitate given predictions."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.models.settings import FinetuneSettings
from hiconcept_jax.networks.loading.model_files import CONFIG, ModelFiles, quiet_transformers
from hiconcept_jax.networks.pytorch.module import TorchModel
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokens
from hiconcept_jax.networks.training.trainer import TEMPERATURE, optimizer_for

_PARTS = 2


def imitate(
    model: TorchModel,
    output: Output,
    inputs: TokenizedTexts,
    targets: Float[np.ndarray, "N G O"],
    options: FinetuneSettings,
    progress: Callable[[Sequence[int]], Iterable[int]],
) -> None:
    """Changes the model in place. Its dropout stays off, as it is in what it imitates."""
    plan, weights = optimizer_for(len(targets), options), list(model.module.parameters())
    for weight in weights:
        weight.requires_grad_()  # A merged adapter leaves them frozen.
    adam, schedule = torch.optim.Adam(weights), plan.schedule()
    rng, size = np.random.default_rng(options.seed), min(options.batch_size, len(targets))
    order = np.concatenate([rng.permutation(len(targets)) for _ in range(int(options.epochs) + 1)])

    def learn(rows: np.ndarray, places: list[int], batch: Tokens) -> tuple[np.ndarray]:
        logits = model.forward(batch).float() / TEMPERATURE
        if output.has_one_logit or output is Output.MULTI_LABEL:
            logs = torch.nn.functional.logsigmoid(torch.stack([-logits, logits], dim=-1))
        else:
            logs = logits.log_softmax(dim=-1)[:, None]
        losses = -(torch.tensor(targets[rows[places]]).to(logs) * logs).sum(-1).mean(-1)
        (losses.sum() / size).backward()
        return (losses.detach().cpu().numpy(),)

    def learn_from(rows: np.ndarray) -> np.ndarray:
        tokens = inputs.batch(rows, int(inputs.lengths[rows].max()))
        return model.by_group(tokens, functools.partial(learn, rows))[0]

    for step in progress(range(plan.steps)):
        rows = order[step * size : (step + 1) * size]
        adam.zero_grad()
        # The shorter texts run apart, so that less is padded. The gradients add up.
        parts = np.array_split(rows[np.argsort(inputs.lengths[rows])], min(_PARTS, len(rows)))
        losses = np.concatenate([learn_from(part) for part in parts])
        require(np.isfinite(losses).all(), "The loss diverged. Lower finetune.learning_rate.")
        if plan.clip_norm:
            torch.nn.utils.clip_grad_norm_(weights, plan.clip_norm)
        adam.param_groups[0]["lr"] = float(schedule(step))
        adam.step()


@quiet_transformers()
def exported_files(model: TorchModel, tokenizer: ModelFiles) -> dict[str, bytes]:
    """Returns the model's files. A folder is no model without its config, so that comes last."""
    with tempfile.TemporaryDirectory() as folder:
        model.module.save_pretrained(folder)
        found = {p.name: p.read_bytes() for p in Path(folder).iterdir()} | tokenizer.companions()
    return dict(sorted(found.items(), key=lambda item: item[0] == CONFIG))
