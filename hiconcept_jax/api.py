"""HI-concept as functions of plain arrays."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hiconcept_jax.base.errors import require, require_choice
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.concepts.methods import METHODS, fit_concepts
from hiconcept_jax.concepts.own import as_concepts
from hiconcept_jax.concepts.settings import PAPER_COUNT, ConceptSettings
from hiconcept_jax.concepts.training import Task
from hiconcept_jax.core import scoring
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.arrays import ArrayActivations, as_batch, as_head, as_set
from hiconcept_jax.core.compiling import on_host
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import Monitor
from hiconcept_jax.core.interventions import removal_probabilities

logger = logging.getLogger(__name__)

_NEED_VALIDATION_ROWS = ("min_recovering_accuracy", "min_explained_variance", "dead_below")


@on_host("fit")
def fit(
    key: PRNGKeyArray,
    activations: ArrayActivations,
    head: Callable[..., Array],
    method: str | Callable[..., Any] = ConceptSettings.method,
    count: int = PAPER_COUNT,
    *,
    output: str | None = None,
    word_mask: Bool[ArrayLike, "N P"] | None = None,
    extra_loss: Callable[[ConceptModel, Any], Array] | None = None,
    **settings: Any,
) -> ConceptModel:
    """Finds `count` concepts in `activations`.

    Args:
        key: A JAX random key.
        activations: [N, D], [N, P, D], or `Activations(values, mask)` for padded rows.
        head: A `LinearHead`, or any JAX function from a batch of such activations to logits.
            With `Activations` it is called as `head(values, mask)`.
        method: A value of the setting `concepts.method`, or your own function. That is called
            as `method(key, activations, head, count, **settings)`, and returns the concepts.
        count: The number of concepts, HI-concept's context concept included.
        output: What a function's logits mean, as for `LinearHead`.
        word_mask: For "grounded", true at the positions that belong to a word. Arrays don't tell
            those from special tokens and punctuation, which `train` leaves out.
        extra_loss: `extra_loss(concepts, activations)` is added to the loss of each batch.
        **settings: Other settings under `concepts.`, such as `causal_weight=3.0`.
    """
    require(
        jax.dtypes.issubdtype(getattr(key, "dtype", bool), jax.dtypes.prng_key)
        or np.shape(key) == (2,),
        "The first argument must be a JAX random key, such as jax.random.key(0).",
    )
    with_loss = [name for name, own in METHODS.items() if own.learns_from_head]
    require(extra_loss is None or method in with_loss, f"extra_loss is for {', '.join(with_loss)}.")
    if callable(method):
        own = method(key, activations, head, count, **settings)
        as_concepts(own, lambda: _mean(as_batch(activations)))  # Refuses what breaks the contract.
        return own
    for name in settings:
        require_choice("setting", name, (f.name for f in dataclasses.fields(ConceptSettings)))
        require(
            name not in _NEED_VALIDATION_ROWS,
            f"{name} needs validation rows, which only the train command has. Leave it out, and "
            "check the concepts with score.",
        )
    chosen = ConceptSettings(method=method, count=count, **settings)
    psi = as_head(head, activations, output)
    rows = as_set(activations, psi)
    if word_mask is not None:
        shape = np.shape(as_batch(activations).mask)
        require(chosen.needs_gradients, f"method={method!r} has no use for a word_mask.")
        require(np.shape(word_mask) == shape, f"word_mask must have the shape {shape}.")
        rows = scoring.with_gradients(rows, psi, np.asarray(word_mask, bool))
    elif chosen.needs_gradients and rows.longest > 1:
        logger.warning("Without a word_mask, special tokens and punctuation can become concepts.")

    pooled = not isinstance(activations, Activations) and np.ndim(activations) == 2

    def extra(concepts: ConceptModel, batch: Activations) -> Array:
        assert extra_loss
        plain = batch.values[:, 0] if pooled else batch.values
        term = extra_loss(concepts, batch if isinstance(activations, Activations) else plain)
        require(jnp.shape(term) == (), f"extra_loss must return one number, not {jnp.shape(term)}.")
        return jnp.asarray(term, jnp.float32)

    return fit_concepts(key, Task(rows, psi, chosen, Monitor(), extra_loss and extra))


@on_host("score")
def score(
    concepts: ConceptModel,
    head: Callable[..., Array],
    activations: ArrayActivations,
    labels: Int[ArrayLike, "N *C"] | None = None,
    *,
    output: str | None = None,
) -> scoring.Scores:
    """Scores concepts on held-out rows.

    `labels` are class indexes, or [N, C] zeros and ones for a multi-label head; -1 is unlabelled.
    Without them, `completeness` and `classifier_accuracy` are None.
    """
    psi = as_head(head, activations, output)
    rows = as_set(activations, psi)
    concepts = as_concepts(concepts, lambda: rows.moments().mean)
    _require_width(concepts, rows.width)
    gold = None if labels is None else _gold_options(labels, psi.output, rows.probabilities.shape)
    return scoring.summarize(concepts, psi, rows, scoring.measure(concepts, psi, rows), gold)


def removal_effects(
    concepts: ConceptModel,
    head: Callable[..., Array],
    activations: ArrayActivations,
    *,
    output: str | None = None,
) -> Float[Array, "K N C"]:
    """Eq. 4: the probabilities without each concept, minus those with all of them.

    A negative entry means that the concept supports that class. Works under jit, vmap and grad.
    A row with a NaN or an infinity gets NaN.
    """
    batch = as_batch(activations)
    concepts = as_concepts(concepts, lambda: _mean(batch)).with_fixed_statistics()
    _require_width(concepts, batch.values.shape[-1])
    psi = as_head(head, activations, output)
    with scoring.full_precision():
        probabilities = removal_probabilities(concepts, psi, batch)
    finite = jnp.isfinite(batch.values).all(axis=-1).all(axis=-1, where=batch.mask)
    return jnp.where(finite[:, None], probabilities[1:] - probabilities[0], jnp.nan)


def _mean(batch: Activations) -> Float[Array, " D"]:
    return jnp.mean(batch.values, axis=(0, 1), where=batch.mask[..., None])


def _require_width(concepts: ConceptModel, width: int) -> None:
    fitted = concepts.directions.shape[1]
    require(width == fitted, f"The concepts were fitted on width {fitted}, not {width}.")


def _gold_options(
    labels: ArrayLike, output: Output, shape: tuple[int, ...]
) -> Int[np.ndarray, "N G"]:
    gold = np.asarray(labels)
    expected = shape if output is Output.MULTI_LABEL else shape[:1]
    options = output.gold_option_count(shape[1])
    require(gold.shape == expected, f"labels must have the shape {expected}, not {gold.shape}.")
    require(
        np.isin(gold, np.arange(-1, options)).all(),
        f"labels must be whole numbers from 0 to {options - 1}, or -1 for an unlabelled row.",
    )
    return gold.astype(np.int32).reshape(len(gold), -1)
