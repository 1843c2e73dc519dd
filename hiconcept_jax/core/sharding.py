"""Data parallelism over all devices, on one host or several.

Every host runs the same program on the same data, and each device computes a slice of each batch.
With one device, everything here does nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")

_AXIS = "data"


@functools.cache
def mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (_AXIS,))


def weight_spec(shape: tuple[int, ...], devices: int) -> PartitionSpec:
    """Splits a matrix, or each of a stack of them, along its longer side that divides evenly."""
    axes = [axis for axis in range(len(shape))[-2:] if shape[axis] % devices == 0]
    if len(shape) < 2 or not axes:
        return PartitionSpec()
    return PartitionSpec(*[None] * max(axes, key=lambda axis: shape[axis]), _AXIS)


def assemble(
    shape: tuple[int, ...], read: Callable[[tuple[slice, ...]], np.ndarray], *, spread: bool
) -> jax.Array:
    """An array on every device, or spread over them. A host reads only what its devices hold."""
    if jax.device_count() == 1:
        return jax.device_put(read((slice(None),) * len(shape)))
    spec = weight_spec(shape, jax.device_count()) if spread else PartitionSpec()
    return jax.make_array_from_callback(shape, NamedSharding(mesh(), spec), read)  # type: ignore[arg-type]


def replicated(tree: Any) -> Any:
    """On every device. What already lies on the mesh stays as it is."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    return jax.tree.map(lambda x: _place(x, PartitionSpec()), tree)


def split_rows(tree: Tree) -> Tree:
    """Gives each device a slice of the first axis, where it divides evenly."""
    if jax.device_count() == 1:
        return tree
    return jax.tree.map(lambda x: _place(x, _row_spec(x)), tree)


def constrain_rows(tree: Tree) -> Tree:
    """As `split_rows`, inside a compiled function."""
    if jax.device_count() == 1:
        return tree
    shardings = jax.tree.map(lambda x: NamedSharding(mesh(), _row_spec(x)), tree)
    return jax.lax.with_sharding_constraint(tree, shardings)


def to_host(array: Any) -> np.ndarray:
    """The whole array, on every host."""
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def _row_spec(array: Any) -> PartitionSpec:
    divides = array.ndim and len(array) % jax.device_count() == 0
    return PartitionSpec(_AXIS) if divides else PartitionSpec()


def _place(array: Any, spec: PartitionSpec) -> jax.Array:
    if isinstance(array, jax.Array) and len(array.sharding.device_set) == jax.device_count():
        return array
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        bits = _place(jax.random.key_data(array), spec)
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(array))
    host = np.asarray(array)
    return jax.make_array_from_callback(host.shape, NamedSharding(mesh(), spec), host.__getitem__)
