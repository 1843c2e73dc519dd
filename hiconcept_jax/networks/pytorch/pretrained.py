"""Loads a classifier's files with transformers, and refuses one that would be partly untrained."""

import logging
from collections.abc import Mapping
from typing import Any

import jax
import torch
import transformers

from hiconcept_jax.base.errors import UserError, reason_of, require
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.model_files import ModelFiles, quiet_transformers

logger = logging.getLogger(__name__)


@quiet_transformers()
def load_pretrained(
    base: ModelFiles, adapter: ModelFiles | None, head: Mapping[str, Any], settings: ModelSettings
) -> Any:
    """`head` is a config with the problem type and, for an adapter, the labels."""
    options = {"problem_type": head["problem_type"]} if "problem_type" in head else {}
    if adapter is not None:
        options["id2label"] = {int(index): label for index, label in head["id2label"].items()}
        options["label2id"] = {label: index for index, label in options["id2label"].items()}
    try:
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            base.folder,
            # Left open, it would ask the Hub to convert a .bin checkpoint, in a background thread.
            use_safetensors=base.torch_files[0].suffix == ".safetensors",
            dtype=getattr(torch, settings.dtype),
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=adapter is not None,
            **options,
        )
    except Exception as error:  # transformers and a model's own code raise many kinds.
        raise UserError(
            f"transformers cannot load {base.name} as a classifier: {reason_of(error)}"
        ) from error
    missing = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    if adapter is not None:
        missing -= adapter.adapter_shapes.keys()
        model = _adapted(model, adapter)
    require(
        not missing,
        f"{settings.name} lacks the weights {', '.join(sorted(missing)[:4])}, which would be left "
        "untrained. Give a complete, fine-tuned classifier.",
    )
    logger.info("PyTorch computes on %s", device := own_device())
    return model.to(device)


def own_device() -> str:
    """Returns this process's GPU, or "cpu".

    Under Slurm, a node's tasks see all its GPUs, and JAX gives each task one of them.
    """
    if not torch.cuda.is_available():
        return "cpu"
    first = jax.config.values["jax_cuda_visible_devices"].partition(",")[0]
    # Where the scheduler has bound a task to its GPU, that is the only one.
    return f"cuda:{int(first) % torch.cuda.device_count()}" if first.isdecimal() else "cuda"


def _adapted(model: Any, adapter: ModelFiles) -> Any:
    """Returns the base model with the adapter on it, and with the tokens that were added for it."""
    import peft

    table, config = model.get_input_embeddings(), model.config.get_text_config()
    place = next(name for name, part in model.named_modules() if part is table)
    for name, shape in adapter.adapter_shapes.items():
        if name.startswith(f"{place}.") and name.endswith(".weight"):
            model.resize_token_embeddings(shape[0], mean_resizing=False)
    # A decoder reads the last token that is not this one.
    if (pad := adapter.config.get("pad_token_id")) is not None and pad < config.vocab_size:
        config.pad_token_id = pad
    try:
        model = peft.PeftModel.from_pretrained(model, adapter.folder)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"The adapter {adapter.name} does not fit {adapter.adapter_base}: {reason_of(error)}"
        ) from error
    # Virtual tokens can't be merged into weights.
    return model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
