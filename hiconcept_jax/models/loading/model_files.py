"""Finds a model's files in a folder or on the Hub, fetching only those that are asked for."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.core.errors import UserError, require

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = "model.safetensors"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spiece.model",
    "tokenizer.model",
    "spm.model",
)
TOKENIZER_EXTRAS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
)


class Unported(UserError):
    """The model may be sound, but there is no Flax port of its architecture or file format."""


class ModelFiles:
    """One revision of one model. A copy in the Hub's cache is used without asking the Hub."""

    def __init__(self, name: str) -> None:
        require(name, "No model was given. Set model.name to a Hub id or a folder.")
        self.name = name
        path = Path(name).expanduser()
        self._is_local = path.is_dir()
        require(
            self._is_local or not (path.exists() or name.startswith((".", "/", "~"))),
            f"model.name={name!r} is not a folder. Give the folder that holds {CONFIG}.",
        )
        configs = [CONFIG, ADAPTER_CONFIG]
        self.folder = path.resolve() if self._is_local else _snapshot(name, None, configs)
        found = {n: _read_object(self.folder / n) for n in configs if (self.folder / n).is_file()}
        require(
            found,
            f"{name} has no {CONFIG}. Give a model that was written by save_pretrained.",
        )
        self.config = found.get(CONFIG, {})
        # For a PEFT adapter, the model that it changes.
        self.adapter_base: str = found.get(ADAPTER_CONFIG, {}).get("base_model_name_or_path", "")

    @functools.cached_property
    def weights(self) -> list[Path]:
        if paths := self._weights(WEIGHTS):
            return paths
        raise Unported(f"{self.name} has no {WEIGHTS}.")

    @functools.cached_property
    def torch_files(self) -> list[Path]:
        """The weights in any form that transformers reads, and the code that comes with them."""
        names = ADAPTER_WEIGHTS if self.adapter_base else (WEIGHTS, "pytorch_model.bin")
        paths = next(filter(None, map(self._weights, names)), [])
        require(paths, f"{self.name} has no {' or '.join(names)}. Save the model again.")
        if self.config.get("auto_map"):
            self._fetch(["*.py"])
            paths += sorted(self.folder.glob("*.py"))
        return paths + [path for path in [self.folder / ADAPTER_CONFIG] if path.is_file()]

    @property
    def has_tokenizer(self) -> bool:
        return any(
            path.name in VOCABULARIES for path in self._fetch(VOCABULARIES, TOKENIZER_EXTRAS)
        )

    def _weights(self, name: str) -> list[Path]:
        found = self._fetch([name, f"{name}.index.json"])
        if not found or found[0].name == name:
            return found[:1]
        shards = sorted(set(_read_object(found[0]).get("weight_map", {}).values()))
        paths = [path for shard in shards for path in self._fetch([shard])]
        missing = [shard for shard in shards if self.folder / shard not in paths]
        require(not missing, f"{self.name} lacks {', '.join(missing)}. Copy the model again.")
        return paths

    @functools.cached_property
    def tokenizer(self) -> list[Path]:
        # Without this check transformers would build a tokenizer that knows no words.
        require(
            self.has_tokenizer,
            f"{self.name} has no tokenizer. Call tokenizer.save_pretrained on the same folder.",
        )
        return self._fetch(VOCABULARIES, TOKENIZER_EXTRAS)

    def _fetch(self, one_of: Sequence[str], extras: Sequence[str] = ()) -> list[Path]:
        if not self._is_local:
            # A snapshot is named after its commit, which keeps all files at one revision.
            _snapshot(self.name, self.folder.name, one_of, extras)
        return [path for name in (*one_of, *extras) if (path := self.folder / name).is_file()]


def _snapshot(
    name: str, revision: str | None, one_of: Sequence[str], extras: Sequence[str] = ()
) -> Path:
    import huggingface_hub

    def download(cached: bool) -> Path:
        folder = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=[*one_of, *extras], local_files_only=cached
        )
        return Path(folder)

    try:
        folder = download(cached=True)
        if any(any(folder.glob(pattern)) for pattern in one_of):
            return folder
    except (OSError, ValueError):
        pass  # Not cached, or only in part.
    try:
        return download(cached=False)
    except Exception as error:  # The client's network errors share no narrower base class.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The model {name!r} is not a folder, and could not be fetched from the Hugging Face "
            "Hub. Check model.name and the network; for a private model, run `hf auth login`. "
            f"({type(error).__name__}: {reason})"
        ) from error


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error}). Save the model again.") from error
    require(isinstance(content, dict), f"{path} is not a JSON object. Save the model again.")
    return content
