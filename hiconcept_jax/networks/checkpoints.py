"""Orbax checkpoints: of a training state, and of a finished module."""

import contextlib
import dataclasses
import errno
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.core import sharding

Tree = TypeVar("Tree")

logger = logging.getLogger(__name__)

# In a path, Orbax and TensorStore take these for a pattern, a separator and their own lock file.
_MISREAD = ("[", "\\", ".__lock")


@contextlib.contextmanager
def _root_logger_kept() -> Iterator[None]:
    """Keeps Orbax from configuring the root logger, which is the application's to configure.

    Orbax logs through absl, which calls `logging.basicConfig` whenever the root has no handler.
    So the root is lent the handler that Python falls back on in that case.
    """
    with contextlib.ExitStack() as stack:
        if not logging.root.handlers:
            handler = logging.lastResort or logging.NullHandler()
            logging.root.addHandler(handler)
            stack.callback(logging.root.removeHandler, handler)
        yield


with _root_logger_kept():
    from orbax.checkpoint import v1 as ocp


def save_step(folder: Path, step: int, state: Any) -> None:
    """Keeps this step and the one before, in case the newer is damaged later."""
    older = [saved for saved in _steps(folder) if saved < step]
    _save(folder / str(step), jax.tree.leaves(state), {})
    files.remove(*(folder / str(stale) for stale in older[:-1]))


def restore_latest(folder: Path, like: Tree) -> Tree | None:
    """The newest step that loads, as host arrays in the structure of `like`."""
    targets, structure = jax.tree.flatten(like)
    for step in reversed(_steps(folder)):
        try:
            arrays, _ = _load(folder / str(step))
            if [array.shape for array in arrays] != [target.shape for target in targets]:
                raise DamagedCheckpoint("its shapes differ from this run's")
        except DamagedCheckpoint as error:
            logger.warning("Ignoring the checkpoint %s: %s", folder / str(step), error)
            continue
        return jax.tree.unflatten(structure, arrays)
    return None


def save_module(path: Path, module: Any) -> None:
    """Saves nested dataclasses of arrays with their layout, so that loading needs no template."""
    arrays: list[Any] = []

    def layout(node: Any) -> Any:
        if dataclasses.is_dataclass(node):
            fields = {f.name: layout(getattr(node, f.name)) for f in dataclasses.fields(node)}
            return {"class": type(node).__name__, "fields": fields}
        if isinstance(node, tuple):
            return {"items": [layout(item) for item in node]}
        if isinstance(node, jax.Array | np.ndarray):
            arrays.append(node)
            return {"array": len(arrays) - 1}
        return {"value": node}

    _save(path, arrays, {"layout": layout(module)})


def load_module(path: Path, classes: Iterable[type]) -> Any:
    """Builds only the given classes; nothing in the checkpoint is imported or executed."""
    by_name = {cls.__name__: cls for cls in classes}
    arrays, metadata = _load(path)

    def build(node: dict[str, Any]) -> Any:
        if "items" in node:
            return tuple(map(build, node["items"]))
        if "class" not in node:
            return jax.device_put(arrays[node["array"]]) if "array" in node else node["value"]
        if node["class"] not in by_name:
            raise UserError(f"{path} holds an unknown {node['class']}. Upgrade hiconcept_jax.")
        return by_name[node["class"]](**{name: build(f) for name, f in node["fields"].items()})

    return build(metadata["layout"])


class DamagedCheckpoint(UserError):
    pass


def _steps(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


@contextlib.contextmanager
def _plain(path: Path) -> Iterator[Path]:
    """Yields the path, or a link to it where Orbax would misread the path and lose the data."""
    path = path.absolute()
    if not any(mark in path.as_posix() for mark in _MISREAD):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "link")).symlink_to(path.parent)
        yield link / path.name


@_root_logger_kept()
def _save(path: Path, arrays: list[Any], metadata: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Host arrays, so that a checkpoint never records the devices that wrote it.
    leaves = {str(i): sharding.to_host(array) for i, array in enumerate(arrays)}
    metadata = {"format_version": files.FORMAT_VERSION, **metadata}
    try:
        with _plain(path) as place:
            ocp.save(place, leaves, overwrite=True, custom_metadata=metadata)
    except ValueError as error:  # TensorStore reports a full disk as one.
        if os.strerror(errno.ENOSPC) not in str(error):
            raise
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error


@_root_logger_kept()
def _load(path: Path) -> tuple[list[np.ndarray], Any]:
    try:
        with _plain(path) as place:
            metadata = ocp.metadata(place).custom_metadata
            leaves: Any = ocp.load(place)
        arrays = [np.asarray(leaves[str(i)]) for i in range(len(leaves))]
    except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file.
        reason = str(error).partition("\n")[0][:200]
        raise DamagedCheckpoint(f"{path} is damaged ({reason}). Run train again.") from error
    if metadata is None:
        raise DamagedCheckpoint(f"{path} has lost its metadata. Run train again.")
    files.require_known_version(metadata, path)
    return arrays, metadata
