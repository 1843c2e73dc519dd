"""Loads a classifier's files with transformers, and refuses one that would be partly untrained."""

import logging
from typing import Any

import jax
import torch
import transformers

from hiconcept_jax.base.errors import UserError, reason_of, require
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.model_files import ModelFiles, quiet_transformers

logger = logging.getLogger(__name__)


@quiet_transformers()
def load_pretrained(base: ModelFiles, adapter: ModelFiles | None, settings: ModelSettings) -> Any:
    options: dict[str, Any] = {} if adapter is None else _adapter_labels(adapter, base)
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
        import peft

        supplied = {name.removeprefix("base_model.model.") for name in _adapter_weights(adapter)}
        missing -= supplied
        model = peft.PeftModel.from_pretrained(model, adapter.folder)
        if hasattr(model, "merge_and_unload"):  # Virtual tokens can't be merged into weights.
            model = model.merge_and_unload()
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
