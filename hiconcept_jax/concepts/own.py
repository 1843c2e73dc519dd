"""A researcher's own method, or own fitted concepts, as a `ConceptModel`."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.base.errors import UserError, reason_of, require
from hiconcept_jax.concepts.training import Task
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.layers import Affine

_CONTRACT = ("encode", "decode", "directions", "count")


@nnx.dataclass
class OwnConcepts(ConceptModel):
    """It calls the user's `encode` and `decode` on one row for each position."""

    encoder: Callable[[Array], Array] = nnx.data()
    decoder: Callable[[Array], Array] = nnx.data()
    directions: Float[Array, "K D"] = nnx.data()
    mean: Float[Array, " D"] = nnx.data()

    @property
    def readout(self) -> Affine:  # type: ignore[override]
        return Affine(jnp.eye(self.directions.shape[1]))

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return _by_row(self.encoder, values)

    def features(self, codes: Float[Array, "*rows K"]) -> Float[Array, "*rows D"]:
        return _by_row(self.decoder, codes)


def as_concepts(concepts: Any, mean: Callable[[], Any]) -> ConceptModel:
    """`mean` gives the activations' mean, for concepts that have none of their own."""
    if isinstance(concepts, ConceptModel):
        return concepts
    missing = [name for name in _CONTRACT if not hasattr(concepts, name)]
    require(
        not missing,
        f"Concepts need {', '.join(_CONTRACT)}, and this {type(concepts).__name__} lacks "
        f"{', '.join(missing)}.",
    )
    require(np.ndim(concepts.directions) == 2, "The concepts' directions must be [K, D].")
    count, width = np.shape(concepts.directions)
    centre = concepts.mean if np.shape(getattr(concepts, "mean", 0)) == (width,) else mean()
    encode, decode = (jax.tree_util.Partial(_Call(getattr(concepts, n))) for n in _CONTRACT[:2])
    arrays = jnp.asarray(concepts.directions, jnp.float32), jnp.asarray(centre, jnp.float32)
    own = OwnConcepts(encode, decode, *arrays)
    codes = jax.eval_shape(own.encoder, jnp.zeros((2, width)))
    require(
        codes.shape == (2, count) and jax.eval_shape(own.decoder, codes).shape == (2, width),
        f"With directions of {count, width}, encode must take [N, {width}] to [N, {count}], and "
        "decode must take that back.",
    )
    return own


def fit(key: PRNGKeyArray, task: Task) -> ConceptModel:
    """Calls the function that `concepts.method` names, as `hc.fit` would."""
    rows = task.train
    batch = rows.take(np.arange(len(rows)))
    given = batch.values[:, 0] if rows.longest == 1 else batch
    head = (
        (lambda x: task.head(x[:, None], jnp.ones((len(x), 1), bool)))
        if rows.longest == 1
        else task.head
    )
    concepts = function_named(task.settings.method)(key, given, head, task.settings.count)
    return as_concepts(concepts, lambda: rows.moments().mean)


def function_named(name: str) -> Callable[..., Any]:
    """Takes MODULE:FUNCTION or FILE.py:FUNCTION."""
    place, _, function = name.rpartition(":")
    try:
        return (
            runpy.run_path(place)[function] if place.endswith(".py") else pkgutil.resolve_name(name)
        )
    except (ImportError, OSError, KeyError, AttributeError, ValueError) as error:
        raise UserError(f"The method {name} can't be loaded ({reason_of(error)}).") from error


def source_of(name: str) -> str:
    """Returns the text of the method's file, so that a changed method is fitted anew."""
    return Path(inspect.getfile(inspect.unwrap(function_named(name)))).read_text(encoding="utf-8")


class _Call:
    """Hashes by identity, so that concepts which hold arrays or lists can be a static argument."""

    def __init__(self, method: Callable[[Array], Array]) -> None:
        self._method = method

    def __call__(self, rows: Array) -> Array:
        return self._method(rows)


def _by_row(
    function: Callable[[Array], Array], rows: Float[Array, "*rows I"]
) -> Float[Array, "*rows O"]:
    return function(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)
