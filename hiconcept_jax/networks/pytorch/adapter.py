"""The PyTorch adapter: any Hugging Face classifier, from its files or from memory."""

import abc
import dataclasses
import functools
import importlib.util
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import sharding
from hiconcept_jax.core.activations import one_position
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER, ModelSettings
from hiconcept_jax.networks.batch_sizes import BatchSizes, batch_positions
from hiconcept_jax.networks.loading.config import (
    adapter_head,
    position_limit,
    read_head,
    with_output,
)
from hiconcept_jax.networks.loading.live import LiveModel, ModelSource
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.network import PROBE_TEXTS, Network, Objective, Phi, Trace
from hiconcept_jax.networks.tokenizing.python_tokenizer import open_tokenizer
from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokens

if TYPE_CHECKING:
    from hiconcept_jax.networks.pytorch.module import TorchModel


logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Outline:
    """What is known of a model without running it. It is cached, so a warm run needs no torch."""

    config: dict[str, Any]  # The fields that `read_head` reads.
    weight: list[list[float]] | None  # None: it does not end in a linear layer.
    bias: list[float] | None
    depth: int
    width: int


class TorchClassifier(Network):
    """What both kinds share. Subclasses say where the module comes from."""

    def __init__(
        self,
        tokenizer: ModelSource,
        config: Mapping[str, Any],
        settings: ModelSettings,
        cache_dir: Path | None,
    ) -> None:
        self._tokenizer_source, self._settings, self._cache_dir = tokenizer, settings, cache_dir
        self.max_length = min(settings.max_length or tokenizer.token_limit, position_limit(config))
        self.batch_tokens = settings.batch_tokens
        self._known: dict[str, Any] = {}
        described = self._remembered("description", self._describe)
        outline = _Outline(**described)
        self.output, self.class_names = read_head(settings.name, outline.config)
        self.abilities = frozenset(
            {Ability.TEXT, Ability.WORDS, Ability.TOKENS, *[Ability.SPLIT] * bool(outline.weight)}
        )
        weight = np.array(outline.weight or np.eye(len(outline.config["id2label"])))
        self._head = LinearHead(weight, outline.bias and np.array(outline.bias), self.output)  # type: ignore[arg-type]
        self.depth, self.width = outline.depth, outline.width or len(weight)
        self.psi(settings.layer)  # Refuses a layer that it can't be split at.

    @functools.cached_property
    def tokenizer(self) -> Callable[[Sequence[str]], TokenizedTexts]:
        return open_tokenizer(self._tokenizer_source, self.max_length, self._cache_dir)

    @functools.cached_property
    def model(self) -> "TorchModel":
        from hiconcept_jax.networks.pytorch.module import TorchModel

        module, probe = self._load(), self._probe()
        segmented = "token_type_ids" in self._tokenizer_source.python_tokenizer.model_input_names
        return TorchModel(module, self._settings.name, probe, segmented)

    @functools.cached_property
    def batches(self) -> BatchSizes:
        """PyTorch's device need not be JAX's: beside a TPU, it is the CPU."""
        model = self.model
        usual = functools.partial(batch_positions, model.device_type)
        return BatchSizes(self.batch_tokens, usual=usual, release=model.release_memory)

    def _probe(self) -> Tokens:
        inputs = self.tokenizer(PROBE_TEXTS)
        return inputs.batch(np.arange(2), int(inputs.lengths.max()))

    def prepare(self, texts: Sequence[str]) -> TokenizedTexts:
        # A byte-level tokenizer gives an empty text no tokens, and so nothing to classify.
        return self.tokenizer([text or " " for text in texts])

    def phi(self, layer: int) -> Phi:
        self._require_layer(layer)

        def activations(tokens: Tokens) -> tuple[Float[Array, "B P D"], Bool[Array, "B P"]]:
            tokens = jax.tree.map(sharding.to_host, tokens)
            if layer == LAST_LAYER:
                return one_position(jnp.asarray(self.model.run(tokens)[0]))
            return jnp.asarray(self.model.states(tokens, layer)), jnp.asarray(tokens.mask)

        return activations

    def psi(self, layer: int) -> Head:
        self._require_layer(layer)
        if layer == LAST_LAYER:
            return self._head
        require(
            self._remembered(f"resumes_at_{layer}", lambda: self.model.can_resume(layer)),
            f"In {self._settings.name}, the token states at layer {layer} do not decide the "
            "prediction alone, so concepts can't be removed there. Use model.layer=-1, or try "
            "another layer.",
        )
        return _RestInTorch(self, layer, self.output)

    def logits(self, batch: Tokens) -> Float[Array, "B L"]:
        return jnp.asarray(self.model.run(batch, alone=True)[1])

    def trace(self, batch: Tokens, layer: int, objective: Objective) -> Trace:
        from hiconcept_jax.networks.pytorch.relevance import trace

        return trace(self.model, jax.tree.map(sharding.to_host, batch), layer, objective)

    @property
    def _content(self) -> str:
        """The hash under which the cache keeps its facts."""
        return self.fingerprint

    @abc.abstractmethod
    def _load(self) -> Any:
        """Returns the PyTorch module."""

    def _remembered(self, fact: str, find: Callable[[], Any]) -> Any:
        """Finds a fact about the model once, and keeps it in the cache if there is one."""
        if fact not in self._known:
            name = f"heads/{self._content}.{fact}.json" if self._cache_dir else ""
            self._known[fact] = hashing.remembered(self._cache_dir, name, find)
        return self._known[fact]

    def _describe(self) -> dict[str, Any]:
        model, config = self.model, self.model.module.config
        names = config.id2label
        if len(names) != model.logit_count:
            names = {index: f"LABEL_{index}" for index in range(model.logit_count)}
        head = model.head()
        weight, bias = (array.tolist() for array in head) if head else (None, None)
        labels = {"id2label": names, "problem_type": config.problem_type}
        return vars(_Outline(labels, weight, bias, model.depth, model.width))


class AdaptedClassifier(TorchClassifier):
    """A model's files, or a PEFT adapter's, that no Flax port serves."""

    def __init__(
        self, files: ModelFiles, settings: ModelSettings, cache_dir: Path | None, reason: str
    ) -> None:
        """`reason` says why none does."""
        self._adapter, self._base = None, files
        if files.adapter_base:
            revision, trusted = files.adapter_base_revision, settings.trust_remote_code
            self._adapter, self._base = files, ModelFiles(files.adapter_base, revision, trusted)
        _refuse_prompt(settings, reason)
        if self._adapter is None:
            read_head(files.name, files.config)  # Refuses what torch would not help with.
        needed = ["torch", *["peft"] * bool(self._adapter)]
        require(
            all(importlib.util.find_spec(package) for package in needed),
            f"{reason} The PyTorch adapter can run it: pip install {' '.join(needed)} "
            "(the `torch` extra).",
        )
        require(
            settings.trust_remote_code or not self._base.config.get("auto_map"),
            f"{self._base.name} brings its own Python code. If you have read it and trust it, set "
            "model.trust_remote_code=true.",
        )
        if self._adapter is None:
            head = with_output(files.name, files.config, settings.output)
        else:
            configs = files.config, self._base.config
            head = adapter_head(files.name, *configs, files.adapter_shapes, settings.output)
        self._head_config = head
        logger.info("%s Using the PyTorch adapter.", reason)
        self.tokenizer_files = files if files.has_tokenizer else self._base
        super().__init__(self.tokenizer_files, self._base.config, settings, cache_dir)

    @functools.cached_property
    def fingerprint(self) -> str:
        typed = self._remembered("reads_segments", lambda: self.model.reads_zero_segments())
        return hashing.fingerprint([], None, self._content, "types") if typed else self._content

    def as_stored(self, fingerprint: str) -> Network | None:
        """In format 1, a single text got no token types."""
        if fingerprint == self._content != self.fingerprint:
            self.model.segmented, self.fingerprint = False, fingerprint
        return super().as_stored(fingerprint)

    @functools.cached_property
    def _content(self) -> str:
        models = [self._base, *filter(None, [self._adapter])]
        paths = [path for files in models for path in files.torch_files]
        problem = self._head_config.get("problem_type")
        saved = (models[-1].config or self._base.config).get("problem_type")
        return hashing.fingerprint(
            [*paths, *self.tokenizer_files.tokenizer],
            self._cache_dir,
            [files.config for files in models],
            self.max_length,
            self._settings.dtype,
            *[problem] * (problem != saved),  # model.output counts where it changes the reading.
        )

    def _load(self) -> Any:
        from hiconcept_jax.networks.pytorch.pretrained import load_pretrained

        return load_pretrained(self._base, self._adapter, self._head_config, self._settings)


class LiveTorchClassifier(TorchClassifier):
    """A model in memory. It runs on its own device, and in its own dtype."""

    def __init__(self, live: LiveModel, settings: ModelSettings) -> None:
        _refuse_prompt(settings, f"{live.name} does not run in Flax.")
        read_head(live.name, live.config)  # Refuses a model without a classification head.
        self._live = live
        super().__init__(live, live.config, settings, None)
        self.rounding = self.model.tolerance * (live.is_rounded or self.model.is_quantized)

    @functools.cached_property
    def fingerprint(self) -> str:
        # The weights don't tell which adapter is active, or what the user's own code does.
        logits = self.model.run(self._probe(), alone=True)[1]
        behaviour = np.rint(100 * logits).astype(int).tolist()
        return self._live.fingerprint(None, self._live.config, self.max_length, behaviour)

    def _load(self) -> Any:
        return self._live.module

    def _describe(self) -> dict[str, Any]:
        described = super()._describe()
        described["config"]["problem_type"] = self._live.config.get("problem_type")
        return described


@nnx.dataclass
class _RestInTorch(Head):
    """ψ at a token-level split, as a JAX function that calls PyTorch for values and gradients."""

    classifier: Any = nnx.static()
    layer: int = nnx.static()
    output: Output = nnx.static()

    def __call__(
        self, values: Float[Array, "B P D"], mask: Bool[Array, "B P"]
    ) -> Float[Array, "B L"]:
        model = self.classifier.model

        def call(shape: tuple[int, ...], *arrays: Array) -> Array:
            result = jax.ShapeDtypeStruct(shape, jnp.float32)
            resume = functools.partial(model.resume, self.layer)
            return jax.pure_callback(resume, result, *arrays, vmap_method="sequential")

        logits = jax.custom_vjp(lambda *batch: call((len(values), model.logit_count), *batch))
        logits.defvjp(
            lambda *batch: (logits(*batch), batch),
            lambda batch, pull: (call(values.shape, *batch, pull), None),
        )
        return logits(values, mask)


def _refuse_prompt(settings: ModelSettings, reason: str) -> None:
    require(
        not (settings.prompt or settings.label_words),
        f"{reason} The PyTorch adapter runs a model's own classification head, and takes no "
        "prompt. Leave model.prompt and model.label_words empty, or give a T5, Llama, Mistral "
        "or Qwen2 model in safetensors.",
    )
