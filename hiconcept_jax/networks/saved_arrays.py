"""A user's own activations and linear head, standing in for a classifier."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hiconcept_jax.base import hashing
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.core.activations import Activations, ActivationSet
from hiconcept_jax.core.arrays import as_head, as_set
from hiconcept_jax.core.heads import Head, LinearHead
from hiconcept_jax.networks.network import Network, Phi


@dataclasses.dataclass(frozen=True)
class ArrayInputs:
    rows: ActivationSet

    @property
    def lengths(self) -> Int[np.ndarray, " N"]:
        return self.rows.lengths

    @property
    def truncated(self) -> Bool[np.ndarray, " N"]:
        return np.zeros(len(self.rows), bool)

    def offsets(self, row: int) -> Int[np.ndarray, "P 2"]:
        return np.zeros((self.lengths[row], 2), np.int32)

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> Activations:
        return self.rows.take(rows, length)


class ArrayClassifier(Network):
    """φ is a look-up, so it knows the file's own rows and can read no other text."""

    depth = 0

    def __init__(self, head_file: str, activation_file: str, cache_dir: Path | None) -> None:
        self._paths = [Path(head_file).expanduser(), Path(activation_file).expanduser()]
        self._cache_dir = cache_dir
        head = read_arrays(
            head_file, required=("weight",), optional=("bias", "class_names", "output")
        )
        output = str(head["output"]) if "output" in head else None
        self._head = LinearHead(head["weight"], head.get("bias"), output)
        self.output, self.width = self._head.output, len(self._head.weight)
        count = 2 if self.output.has_one_logit else self._head.weight.shape[1]
        self.class_names = tuple(map(str, head.get("class_names", range(count))))
        require(
            len(set(self.class_names)) == len(self.class_names) == count,
            f"class_names in {head_file} must hold {count} different names.",
        )
        arrays = read_arrays(activation_file, required=("activations",), optional=("mask",))
        values = arrays["activations"]
        given = Activations(values, arrays["mask"]) if "mask" in arrays else values  # type: ignore[arg-type]
        self.rows = as_set(given, as_head(self._head, given, None))

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashing.fingerprint(self._paths, self._cache_dir)

    def prepare(self, texts: Sequence[str]) -> ArrayInputs:
        raise UserError("This run was made from saved arrays, so it has no model to read a text.")

    def prepare_rows(self, texts: Sequence[str], source_rows: Int[np.ndarray, " N"]) -> ArrayInputs:
        return ArrayInputs(self.rows.subset(source_rows))

    def phi(self, layer: int) -> Phi:
        return lambda batch: batch

    def psi(self, layer: int) -> Head:
        return self._head

    def logits(self, batch: Activations) -> Float[Array, "B L"]:
        return jnp.asarray(self._head(*batch))
