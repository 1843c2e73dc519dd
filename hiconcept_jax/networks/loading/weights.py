"""The one strict weight loader.

A *layout* is a network with a `Stored` in the place of each array. The same layout checks a
checkpoint, loads any part of it, and names a trained network's arrays for writing back.
"""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import ml_dtypes  # noqa: F401  # Teaches NumPy bfloat16, which safetensors needs.
import numpy as np
from safetensors import SafetensorError, safe_open

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.core import sharding
from hiconcept_jax.core.layers import Affine

FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
# Larger checkpoints are spread over the devices. Smaller ones are copied to each, which is faster.
SPREAD_ABOVE_BYTES = 4 << 30


@dataclasses.dataclass(frozen=True)
class Stored:
    name: str  # With `blocks`, "{}" stands for the block's number.
    shape: tuple[int, ...]  # As in the file.
    transposed: bool = False  # PyTorch keeps a linear map as [outputs, inputs].
    dtype: str = "float32"  # Once loaded.
    blocks: range | None = None  # Stacked along a new first axis.

    @property
    def loaded_shape(self) -> tuple[int, ...]:
        shape = self.shape[::-1] if self.transposed else self.shape
        return shape if self.blocks is None else (len(self.blocks), *shape)

    @property
    def names(self) -> list[str]:
        return [self.name] if self.blocks is None else [self.name.format(n) for n in self.blocks]


def stored(name: str, shape: tuple[int, ...], **options: Any) -> Any:
    """A `Stored`, typed so that it may stand where a module expects an array."""
    return Stored(name, shape, **options)


def stored_linear(name: str, inputs: int, outputs: int, dtype: str, bias: bool = False) -> Affine:
    weight = stored(f"{name}.weight", (outputs, inputs), transposed=True, dtype=dtype)
    return Affine(weight, stored(f"{name}.bias", (outputs,)) if bias else None)


def stack(block: Any, count: int) -> Any:
    """The layout of that many blocks, from the layout of one."""
    return jax.tree.map(lambda leaf: dataclasses.replace(leaf, blocks=range(count)), block)


class Checkpoint:
    """Safetensors files. Opening them reads only their headers."""

    def __init__(self, model_name: str, paths: Sequence[Path]) -> None:
        self._model_name = model_name
        self._spread = sum(path.stat().st_size for path in paths) > SPREAD_ABOVE_BYTES
        self._places: dict[str, tuple[Path, str]] = {}
        self._headers: dict[str, tuple[tuple[int, ...], str]] = {}
        for path in paths:
            try:
                with safe_open(path, "numpy") as file:
                    for key in file.keys():  # noqa: SIM118  # It is not iterable.
                        name, tensor = _modern_name(key), file.get_slice(key)
                        self._places[name] = path, key
                        self._headers[name] = tuple(tensor.get_shape()), tensor.get_dtype()
            except (SafetensorError, OSError) as error:
                raise UserError(f"{path} is damaged ({error}). Fetch or save it again.") from error

    def __contains__(self, name: object) -> bool:
        return name in self._headers

    def check(self, layout: Any, unused: str) -> None:
        """Requires exactly the layout's weights, apart from those that match `unused`."""
        model = self._model_name
        shapes = {name: leaf.shape for leaf in jax.tree.leaves(layout) for name in leaf.names}
        missing = [name for name in shapes if name not in self._headers]
        require(
            not missing,
            f"{model} lacks the weights {_some(missing)}, which would be left untrained. "
            "Give a complete, fine-tuned classifier.",
        )
        extra = [n for n in self._headers if n not in shapes and not re.search(unused, n)]
        require(
            not extra,
            f"{model} has weights that its config.json does not account for: {_some(extra)}. "
            "Give a model with the standard architecture, and the config that was saved with it.",
        )
        for name, expected in shapes.items():
            shape, dtype = self._headers[name]
            require(
                shape == expected,
                f"In {model}, {name} has the shape {shape}, but config.json implies {expected}. "
                "Use the config that was saved with these weights.",
            )
            require(
                dtype in FLOAT_TYPES,
                f"In {model}, {name} has the type {dtype}. Give a model that is not quantised.",
            )

    def load(self, layout: Any) -> Any:
        """The layout, or any part of it, with arrays in it."""
        return jax.tree.map(self._read, layout)

    def bytes_per_device(self, layout: Any) -> float:
        return loaded_bytes(layout) / (jax.device_count() if self._spread else 1)

    def _read(self, leaf: Stored) -> jax.Array:
        def read(index: tuple[slice, ...]) -> np.ndarray:
            blocks, part = (slice(None), index) if leaf.blocks is None else (index[0], index[1:])
            names = leaf.names[blocks]
            sizes = leaf.loaded_shape[-len(part) :] if part else ()
            shape = [len(range(size)[piece]) for size, piece in zip(sizes, part, strict=True)]
            tensors = np.empty((len(names), *shape), leaf.dtype)
            for number, name in enumerate(names):
                stored_part = part[::-1] if leaf.transposed else part
                tensor = self._tensor(name, None if tuple(shape) == sizes else stored_part)
                tensors[number] = tensor.T if leaf.transposed else tensor
            return tensors[0] if leaf.blocks is None else tensors

        return sharding.assemble(leaf.loaded_shape, read, spread=self._spread)

    def _tensor(self, name: str, part: tuple[slice, ...] | None) -> np.ndarray:
        path, key = self._places[name]
        # Closing the file each time keeps its mapped pages from piling up in memory.
        with safe_open(path, "numpy") as file:
            return file.get_tensor(key) if part is None else file.get_slice(key)[part]


class LiveCheckpoint(Checkpoint):
    """The tensors of a PyTorch model in memory. Loading copies them."""

    def __init__(self, model_name: str, tensors: Mapping[str, Any]) -> None:
        super().__init__(model_name, [])
        self._tensors = tensors
        self._headers = {
            name: (tuple(tensor.shape), "F32" if tensor.is_floating_point() else str(tensor.dtype))
            for name, tensor in tensors.items()
        }

    def _tensor(self, name: str, part: tuple[slice, ...] | None) -> np.ndarray:
        return self._tensors[name][part or ...].float().cpu().numpy()


def loaded_bytes(layout: Any) -> int:
    leaves = jax.tree.leaves(layout)
    return sum(math.prod(leaf.loaded_shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves)


def named_weights(layout: Any, network: Any) -> dict[str, np.ndarray]:
    """The inverse of `Checkpoint.load`: arrays under transformers' names, ready to be saved."""
    named = {}
    for leaf, array in zip(jax.tree.leaves(layout), jax.tree.leaves(network), strict=True):
        tensors = np.asarray(array)[None] if leaf.blocks is None else np.asarray(array)
        for name, tensor in zip(leaf.names, tensors, strict=True):
            named[name] = np.ascontiguousarray(tensor.T if leaf.transposed else tensor)
    return named


def _modern_name(key: str) -> str:
    key = key.replace("LayerNorm.gamma", "LayerNorm.weight")
    return key.replace("LayerNorm.beta", "LayerNorm.bias")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
