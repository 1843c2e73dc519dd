"""Finds a model's files in a folder or on the Hub, fetching only those that are asked for."""

import contextlib
import functools
import http
import importlib.metadata
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import UserError, reason_of, require
from hiconcept_jax.networks.loading.weights import Checkpoint
from hiconcept_jax.networks.tokenizing.tokens import TokenizerDescription, describe_tokenizer
from hiconcept_jax.networks.tokenizing.word_pieces import describe_word_pieces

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
    "bpe.codes",
)
# What else belongs to a tokenizer or to generating. No prediction here depends on these.
_COMPANIONS = (
    *("chat_template.*", "additional_chat_templates/*", "generation_config.json"),
    *("tokenizer*", "*vocab*", "*.model", "*.spm", "*.tiktoken", "tekken.json"),
)


class Unported(UserError):
    """The model may be sound, but there is no Flax port of its architecture or file format."""


class ModelFiles:
    """One revision of one model. A copy in the Hub's cache is used without asking the Hub."""

    def __init__(self, name: str, revision: str = "", trusted: bool = False) -> None:
        """`trusted` lets the tokenizer run code that it brings."""
        require(name, "No model was given. Set model.name to a Hub id or a folder.")
        self.name, self._trusted = name, trusted
        path = Path(name).expanduser()
        self._is_local = path.is_dir()
        require(
            self._is_local or not (path.exists() or name.startswith((".", "/", "~"))),
            f"model.name={name!r} is not a folder. Give the folder that holds {CONFIG}.",
        )
        require(
            not (self._is_local and revision),
            f"model.revision is for a Hub id, and {name} is a folder. Leave it empty.",
        )
        configs = [CONFIG, ADAPTER_CONFIG]
        self.folder = (
            path.resolve() if self._is_local else _snapshot(name, revision or None, configs)
        )
        self.commit = "" if self._is_local else self.folder.name
        found = {n: _read_object(self.folder / n) for n in configs if (self.folder / n).is_file()}
        require(
            found,
            f"{name} has no {CONFIG}. Give a model that was written by save_pretrained.",
        )
        self.config = found.get(CONFIG, {})
        # For a PEFT adapter, the model that it changes.
        self.adapter_base_revision: str = found.get(ADAPTER_CONFIG, {}).get("revision") or ""
        self.adapter_base: str = found.get(ADAPTER_CONFIG, {}).get("base_model_name_or_path", "")

    @property
    def is_setfit(self) -> bool:
        try:
            return bool(self._fetch(["config_setfit.json", "model_head.pkl"]))
        except UserError:  # The Hub is out of reach.
            return False

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.name, self.weights)

    def fingerprint(self, cache_dir: Path | None, *facts: object) -> str:
        """Hashes the weights, the tokenizer and the facts."""
        return hashing.fingerprint([*self.weights, *self.tokenizer], cache_dir, *facts)

    def describe_tokenizer(self, cache_dir: Path | None) -> TokenizerDescription | None:
        """Importing transformers takes seconds, so each tokenizer is built by it only once."""
        by_name = {path.name: path for path in self.tokenizer}
        # Whatever is wrong with the files, transformers gives the better message.
        with contextlib.suppress(Exception):
            if "tokenizer_class" not in self.config and (
                plain := describe_word_pieces(self.config.get("model_type", ""), by_name)
            ):
                return plain
        versions = [importlib.metadata.version(name) for name in ("transformers", "tokenizers")]
        key = hashing.fingerprint(self.tokenizer, cache_dir, self.config, versions)
        found = hashing.remembered(
            cache_dir,
            f"tokenizers/{key}.json",
            lambda: msgspec.to_builtins(describe_tokenizer(self.python_tokenizer)),
        )
        return found and TokenizerDescription(**found)

    @functools.cached_property
    def python_tokenizer(self) -> Any:
        """The tokenizer as transformers builds it."""
        with quiet_transformers():
            from transformers import AutoTokenizer

            try:
                return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=self._trusted)
            except Exception as error:  # The tokenizers library raises a bare Exception.
                fix = "Install what it needs, or save it again."
                if self._tokenizer_has_code and not self._trusted:
                    fix = "If you trust its own code, set model.trust_remote_code=true."
                raise UserError(
                    f"The tokenizer of {self.name} cannot be loaded ({reason_of(error)}). {fix}"
                ) from error

    @property
    def _tokenizer_has_code(self) -> bool:
        paths = self._fetch(VOCABULARIES, TOKENIZER_EXTRAS)
        return any("auto_map" in _read_object(p) for p in paths if p.name == TOKENIZER_EXTRAS[0])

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
        require(paths, f"{self.name} has no {' or '.join(names)}. Save or fetch it again.")
        if self.config.get("auto_map"):
            paths += self._code()
        return paths + [path for path in [self.folder / ADAPTER_CONFIG] if path.is_file()]

    @functools.cached_property
    def adapter_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of a PEFT adapter's weights, under the names that its base gives them."""
        path = self.torch_files[0]
        try:
            if path.suffix == ".safetensors":
                with safe_open(path, "numpy") as file:
                    shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
            else:
                import torch

                saved = torch.load(path, "meta", weights_only=True)
                shapes = {name: weight.shape for name, weight in saved.items()}
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"{path} is damaged ({error}). Fetch or save it again.") from error
        return {name.removeprefix("base_model.model."): tuple(s) for name, s in shapes.items()}

    @property
    def token_limit(self) -> int:
        """The length to which its tokenizer cuts a text."""
        paths = (p for p in self.tokenizer if p.name == TOKENIZER_EXTRAS[0])
        config = next(map(_read_object, paths), {})
        return int(config.get("model_max_length") or config.get("max_len") or 10**9)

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
        code = self._code() if self._trusted and self._tokenizer_has_code else []
        return self._fetch(VOCABULARIES, TOKENIZER_EXTRAS) + code

    def companions(self) -> dict[str, bytes]:
        """Returns the files that a trained copy keeps as they are, by name."""
        self._fetch(VOCABULARIES, _COMPANIONS)
        paths = [*self.tokenizer, *(p for name in _COMPANIONS for p in self.folder.glob(name))]
        return {p.relative_to(self.folder).as_posix(): p.read_bytes() for p in paths if p.is_file()}

    def optional(self, name: str) -> list[Path]:
        """Returns that file, if the model has it."""
        return self._fetch([CONFIG], [name])[1:]

    def _code(self) -> list[Path]:
        self._fetch(["*.py"])
        return sorted(self.folder.glob("*.py"))

    def _fetch(self, one_of: Sequence[str], extras: Sequence[str] = ()) -> list[Path]:
        if not self._is_local:
            # A snapshot is named after its commit, which keeps all files at one revision.
            _snapshot(self.name, self.folder.name, one_of, extras)
        return [path for name in (*one_of, *extras) if (path := self.folder / name).is_file()]


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """Holds back its notices, such as that PyTorch is missing, and then restores its settings."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger = logging.getLogger("transformers")
    with contextlib.ExitStack() as restore:
        logger.addFilter(is_error)  # Importing it resets the level, but keeps a filter.
        restore.callback(logger.removeFilter, is_error)
        import transformers

        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if transformers.logging.is_progress_bar_enabled():
            restore.callback(transformers.logging.enable_progress_bar)
            transformers.logging.disable_progress_bar()
        yield


def _snapshot(
    name: str, revision: str | None, one_of: Sequence[str], extras: Sequence[str] = ()
) -> Path:
    import huggingface_hub.errors

    def download(cached: bool) -> Path:
        folder = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=[*one_of, *extras], local_files_only=cached
        )
        return Path(folder)

    folder, complete = None, False
    try:
        folder, complete = download(cached=True), True
    except (OSError, ValueError) as error:  # Not cached, or only in part.
        folder = Path(partial) if (partial := getattr(error, "snapshot_path", "")) else None
    usable = folder and any(any(folder.glob(pattern)) for pattern in one_of)
    if folder and ((usable and complete) or huggingface_hub.constants.HF_HUB_OFFLINE):
        return folder
    try:
        return download(cached=False)
    except Exception as error:  # The client's network errors share no narrower base class.
        if folder and usable:  # transformers fetches only the files that it reads.
            return folder
        # A refusal can come wrapped in an error that blames the network.
        for cause in (error, error.__cause__):
            if isinstance(cause, huggingface_hub.errors.HfHubHTTPError) and (
                isinstance(cause, huggingface_hub.errors.GatedRepoError)
                or cause.response.status_code == http.HTTPStatus.FORBIDDEN
            ):
                raise UserError(
                    f"The Hugging Face Hub refuses the model {name!r}, which is gated or closed to "
                    "your token. Ask for access on its page, and then run `hf auth login`. "
                    f"({reason_of(cause)})"
                ) from error
        raise UserError(
            f"The model {name!r} is not a folder, and could not be fetched from the Hugging Face "
            "Hub. Check model.name, model.revision and the network; for a private model, run `hf "
            f"auth login`. ({type(error).__name__}: {reason_of(error)})"
        ) from error


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error}). Save the model again.") from error
    require(isinstance(content, dict), f"{path} is not a JSON object. Save the model again.")
    return content
