"""Looks into any transformers classifier through hooks, and leaves it as it was."""

import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch.overrides import TorchFunctionMode

from hiconcept_jax.base.errors import require
from hiconcept_jax.models.pretrained import evaluating, logits_in, unread_inputs
from hiconcept_jax.networks.ported import require_embedded
from hiconcept_jax.networks.tokenizing.tokens import Tokens

logger = logging.getLogger(__name__)

_FLOAT32_ROUNDING = 1e-4


class _Enough(Exception):
    """Ends a forward pass at the states that were asked for."""


class _InFloat32(TorchFunctionMode):
    """Widens the arguments of each function as it is called, so that no weight is changed."""

    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        def widened(x: Any) -> Any:
            if torch.is_tensor(x):
                return x.to(widened(x.dtype))
            return torch.float32 if x is torch.bfloat16 or x is torch.float16 else x

        return function(*map(widened, given), **{k: widened(x) for k, x in (named or {}).items()})


class TorchModel:
    """Finds the model's last linear layer and its blocks by watching it run."""

    def __init__(self, module: Any, name: str, probe: Tokens, segmented: bool) -> None:
        """`probe` is a batch of two texts, the second shorter than the first.

        `segmented` says whether its tokenizer gives token types, also for a single text.
        """
        self.segmented = segmented
        self.module, self._name, self._lock = module, name, threading.RLock()
        self._config = module.config.get_text_config()
        self._weight = next(module.parameters())
        # Such layers round their input by its range over the whole batch, and pass no gradients.
        self.is_quantized = any(".quantized." in type(m).__module__ for m in module.modules())
        is_coarse = self.is_quantized or self._weight.dtype.itemsize < 4
        self.tolerance = 5e-2 if is_coarse else _FLOAT32_ROUNDING
        self._unread = unread_inputs(module)
        require(
            "input_ids" not in self._unread,
            f"The forward method of {name} takes no input_ids. Name its arguments as transformers "
            "does, or pass a function from texts to probabilities.",
        )
        self._vocabulary_size = 2**31
        with contextlib.suppress(AttributeError, NotImplementedError):  # It may have no such table.
            self._vocabulary_size = module.get_input_embeddings().num_embeddings
        self._last: Any = None
        self.blocks: list[Any] = []
        self.depth = self.width = 0
        self._can_pad = self._tokens_first = False
        self.probe = rows_of(probe, [0])
        self._explore(self.probe)
        self._can_pad = not self.is_quantized and self._ignores_padding(probe)
        if not self._can_pad:
            logger.info("A batch would change the answers of %s, so each text runs alone.", name)

    @property
    def device_type(self) -> str:
        return self._weight.device.type

    def release_memory(self) -> None:
        """Hands back the blocks that PyTorch keeps, since a smaller batch may fit none of them."""
        if self.device_type != "cpu":
            torch.get_device_module(self.device_type).empty_cache()

    def head(self) -> tuple[Float[np.ndarray, "D L"], Float[np.ndarray, " L"]] | None:
        """Returns the last linear layer, or None if the logits don't come straight from one."""
        if self._last is None:
            return None
        if not _is_plain(self._last):
            return self._measured_head(self._last)
        weight, bias = to_numpy(self._last.weight).T, self._last.bias
        return weight, np.zeros(weight.shape[1], np.float32) if bias is None else to_numpy(bias)

    def run(
        self, tokens: Tokens, *, alone: bool = False
    ) -> tuple[Float[np.ndarray, "B D"], Float[np.ndarray, "B L"]]:
        """Returns what feeds the last linear layer (the logits, without one), and the logits."""
        vectors, logits = self.by_group(tokens, lambda _, batch: self._run(batch), alone)
        if self.is_quantized and (head := self.head()):
            # The layer rounds its input, so take the nearest vectors that give its own logits.
            vectors = vectors + (logits - vectors @ head[0] - head[1]) @ np.linalg.pinv(head[0])
        return vectors, logits

    def states(self, tokens: Tokens, layer: int) -> Float[np.ndarray, "B P D"]:
        """Returns the token states after that many blocks."""

        def run(_: object, batch: Tokens) -> tuple[np.ndarray]:
            seen = []

            def stop(states: Any) -> None:
                seen.append(states)
                raise _Enough

            with torch.no_grad(), self.at_layer(layer, stop), contextlib.suppress(_Enough):
                self.forward(batch)
            return (padded_to(to_numpy(seen[0]), tokens.ids.shape[1]),)

        return self.by_group(tokens, run)[0]

    def resume(
        self,
        layer: int,
        values: Float[np.ndarray, "B P D"],
        mask: Bool[np.ndarray, "B P"],
        pull: Float[np.ndarray, "B L"] | None = None,
    ) -> np.ndarray:
        """Returns the logits from those states on or, with `pull`, the gradient of logits · pull.

        The earlier blocks run on placeholder tokens, and their result is replaced.
        """
        mask = np.asarray(mask)
        values = np.where(mask[..., None], np.asarray(values), 0)
        special = [getattr(self._config, f"{name}_token_id", None) for name in ("pad", "eos")]
        filler = np.full(mask.shape, next(i for i in itertools.count() if i not in special))

        def run(rows: list[int], batch: Tokens) -> tuple[np.ndarray]:
            given = self._tensor(values[rows, : batch.ids.shape[1]]).to(self._weight.dtype)
            given.requires_grad_(pull is not None)
            with torch.set_grad_enabled(pull is not None), self.at_layer(layer, lambda _: given):
                logits = self.forward(batch)
            if pull is None:
                return (to_numpy(logits),)
            (gradient,) = torch.autograd.grad(
                logits, given, self._tensor(np.asarray(pull)[rows]).to(logits)
            )
            return (padded_to(to_numpy(gradient), mask.shape[1]),)

        with torch.inference_mode(False):  # The caller's mode would forbid the gradient.
            return self.by_group(Tokens(filler, mask, np.zeros_like(filler)), run)[0]

    def can_resume(self, layer: int) -> bool:
        """Says whether that layer's states alone decide the logits.

        In BART no layer's do. DeBERTa's convolution reads the embeddings past the first block.
        """
        require(
            not self.is_quantized,
            f"{self._name} is quantised, so no gradient reaches its layers. Use model.layer=-1.",
        )
        tokens = self.probe
        try:
            found = self.resume(layer, self.states(tokens, layer), np.asarray(tokens.mask))
        except (ValueError, RuntimeError, IndexError):  # The placeholder tokens were refused.
            return False
        return bool(np.abs(found - self.run(tokens)[1]).max() <= self.tolerance)

    def reads_zero_segments(self) -> bool:
        """Says whether token types of zero differ from none, as they do in GPT-2 and XLM."""
        with_them, given = self.run(self.probe)[1], self.segmented
        self.segmented = False
        without, self.segmented = self.run(self.probe)[1], given
        return bool(np.abs(with_them - without).max() > self.tolerance)

    def by_group(
        self, tokens: Tokens, run: Callable[[list[int], Tokens], Any], alone: bool = False
    ) -> Any:
        """Runs together only the rows that get what they would get alone, and keeps their order."""
        ids, mask = np.asarray(tokens.ids), np.asarray(tokens.mask)
        # BART and T5 refuse a batch whose rows hold unequally many end tokens.
        end = (
            getattr(self._config, "eos_token_id", None) if self._config.is_encoder_decoder else None
        )
        keys = (
            ((ids == end) & mask).sum(axis=1)
            if self._can_pad and not alone
            else np.arange(len(ids))
        )
        groups = [np.flatnonzero(keys == key).tolist() for key in np.unique(keys)]
        with self._lock:
            results = [run(rows, rows_of(tokens, rows)) for rows in groups]
        unsort = np.argsort(np.concatenate(groups))
        return tuple(np.concatenate(parts)[unsort] for parts in zip(*results, strict=True))

    def forward(self, tokens: Tokens) -> Any:
        """Returns the logits in evaluation mode, and restores the model's mode and config."""
        require_embedded(self._name, [np.asarray(tokens.ids)[tokens.mask]], self._vocabulary_size)
        pad = given_pad = getattr(self._config, "pad_token_id", None)
        if pad is None:
            # A decoder finds the end of a text by the pad id, so pick one that no text holds.
            used = np.unique(np.asarray(tokens.ids)[tokens.mask])
            pad = int(np.setdiff1d(np.arange(len(used) + 1), used)[0])
        arrays = {
            "input_ids": np.where(tokens.mask, tokens.ids, pad),
            "attention_mask": tokens.mask,
        }
        if self.segmented or tokens.segments.any():
            arrays["token_type_ids"] = tokens.segments
        inputs = {
            name: self._tensor(a).long() for name, a in arrays.items() if name not in self._unread
        }
        try:
            self._config.pad_token_id = pad
            with evaluating(self.module):
                result = self.module(**inputs)
        finally:
            self._config.pad_token_id = given_pad
        logits = logits_in(result)
        require(
            getattr(logits, "ndim", 0) == 2,
            f"{self._name} does not return one row of logits for each text. Give a sequence "
            "classifier.",
        )
        return logits

    @contextlib.contextmanager
    def at_layer(self, layer: int, change: Callable[[Any], Any]) -> Iterator[None]:
        """Shows `change` the [B, P, D] states after that many blocks. It may return others."""
        calls = itertools.count()

        def hook(_: object, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
            if next(calls) != layer:
                return None
            turned = (lambda x: x.transpose(0, 1)) if self._tokens_first else (lambda x: x)
            if (new := change(turned(given[0] if given else named["hidden_states"]))) is None:
                return None
            if given:
                return (turned(new), *given[1:]), named
            return (), named | {"hidden_states": turned(new)}

        hooks = [block.register_forward_pre_hook(hook, with_kwargs=True) for block in self.blocks]
        with hooked(hooks):
            yield

    def _tensor(self, array: Any) -> Any:
        return torch.tensor(np.asarray(array), device=self._weight.device)

    def vectors_during(self, call: Callable[[], object]) -> Float[np.ndarray, "1 D"]:
        """Returns what feeds the last linear layer while the user's own code runs one text."""
        seen: dict[str, Any] = {}
        hooks = [
            self._last.register_forward_hook(lambda _, xs, y: seen.update(last=(xs[0], y))),
            self.module.register_forward_hook(lambda *call: seen.update(logits=logits_in(call[2]))),
        ]
        with self._lock, hooked(hooks):
            call()
        vectors = _feeding(seen["last"], seen["logits"]) if len(seen) == 2 else None
        # Zeros give other answers than the user's, and so rule this way of running it out.
        return np.zeros((1, self._last.in_features)) if vectors is None else to_numpy(vectors[:1])

    def vectors_and_logits(self, tokens: Tokens) -> tuple[Any, Any]:
        seen: list[Any] = []
        watched = [self._last] if self._last else []
        hooks = [m.register_forward_hook(lambda _, xs, y: seen.append((xs[0], y))) for m in watched]
        with hooked(hooks):
            logits = self.forward(tokens)
        vectors = _feeding(seen[-1], logits) if seen else logits
        require(
            vectors is not None,
            f"The logits of {self._name} do not come straight from its last linear layer.",
        )
        return vectors, logits

    def _run(self, tokens: Tokens) -> tuple[np.ndarray, ...]:
        with torch.no_grad():
            return tuple(map(to_numpy, self.vectors_and_logits(tokens)))

    def _ignores_padding(self, probe: Tokens) -> bool:
        """Some models read a fixed position, such as the last, or let padding leak in."""

        def agrees(tolerance: float) -> bool:
            padded, alone = (self._run(batch)[1][-1] for batch in (probe, rows_of(probe, [1])))
            return np.abs(padded - alone).max() <= tolerance * max(1, np.abs(alone).max())

        # In half precision, rounding alone moves the logits as far as a leak does.
        with contextlib.suppress(Exception), _InFloat32():
            return agrees(_FLOAT32_ROUNDING)
        return agrees(self.tolerance)  # It has a kernel that takes no float32.

    def _explore(self, tokens: Tokens) -> None:
        """Takes the last linear layer that runs, and the first list of blocks that reads tokens."""
        linears: list[Any] = []
        blocks: list[tuple[Any, tuple[int, ...]]] = []
        length, parts = tokens.ids.shape[1], list(self.module.modules())

        def note_block(
            owner: Any, _: object, given: tuple[Any, ...], named: dict[str, Any]
        ) -> None:
            shape = tuple(getattr(given[0] if given else named.get("hidden_states"), "shape", ()))
            if len(shape) == 3 and shape[:2] in ((1, length), (length, 1)):
                blocks.append((owner, shape))

        hooks = [
            *(
                m.register_forward_hook(lambda m, xs, y: linears.append((m, (xs[0], y))))
                for m in parts
                if hasattr(m, "in_features")  # A linear layer, or an adapter around one.
            ),
            *(
                block.register_forward_pre_hook(functools.partial(note_block, m), with_kwargs=True)
                for m in parts
                if isinstance(m, torch.nn.ModuleList)
                for block in m
            ),
        ]
        with torch.no_grad(), hooked(hooks):
            logits = self.forward(tokens)
        self.logit_count = logits.shape[1]
        for layer, call in linears:  # An inner layer ends before the adapter that holds it.
            if (vectors := _feeding(call, logits)) is None:
                continue
            if not _is_plain(layer):
                weight, bias = self._measured_head(layer)
                gap = np.abs(to_numpy(vectors) @ weight + bias - to_numpy(logits)).max()
                if gap > 10 * self.tolerance:
                    continue
            self._last = layer
            break
        if blocks:
            owner, shape = blocks[0]
            self.blocks, self.width, self._tokens_first = list(owner), shape[2], shape[0] > 1
            self.depth = sum(found is owner for found, _ in blocks)

    def _measured_head(self, layer: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns the weight and bias that a layer acts by, with any adapter or hook on it."""
        units = self._tensor(np.eye(layer.in_features + 1, layer.in_features))
        with torch.no_grad(), evaluating(layer):
            outputs = to_numpy(layer(units.to(self._weight.dtype)))
        return outputs[:-1] - outputs[-1], outputs[-1]


@contextlib.contextmanager
def hooked(handles: Iterable[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for handle in handles:
            stack.enter_context(handle)
        yield


def _is_plain(layer: Any) -> bool:
    return type(layer) is torch.nn.Linear and not layer._forward_hooks


def rows_of(tokens: Tokens, rows: list[int]) -> Tokens:
    """Returns those rows, without the padding that all of them have."""
    length = np.flatnonzero(np.asarray(tokens.mask)[rows].any(axis=0)).max(initial=0) + 1
    return Tokens(*(np.asarray(array)[rows, :length] for array in tokens))


def to_numpy(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def padded_to(values: Float[np.ndarray, "B p ..."], length: int) -> Float[np.ndarray, "B P ..."]:
    values = values[:, :length]
    return np.pad(values, [(0, 0), (0, length - values.shape[1]), *[(0, 0)] * (values.ndim - 2)])


def _feeding(call: tuple[Any, Any], logits: Any) -> Any:
    """Returns the inputs of a linear layer whose outputs are the logits, or None."""
    inputs, outputs = call
    if (
        not torch.is_tensor(outputs)
        or outputs.shape[-1] != logits.shape[-1]
        or outputs.numel() % logits.numel()
    ):
        return None
    inputs, outputs = (x.reshape(len(logits), -1, x.shape[-1]) for x in (inputs, outputs))
    # Decoders score every position and keep one. It is the one that equals the logits.
    gaps, position = (outputs - logits[:, None]).abs().amax(dim=-1).min(dim=-1)
    return None if (gaps > 1e-5).any() else inputs[torch.arange(len(logits)), position]
