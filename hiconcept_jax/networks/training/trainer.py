"""Trains a classifier's network, and measures the result."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import sharding
from hiconcept_jax.core.descent import Feed, Monitor, Optimizer, Terms, descend
from hiconcept_jax.core.metrics import accuracy
from hiconcept_jax.models.settings import FinetuneSettings
from hiconcept_jax.networks.families.bert import EncoderNetwork
from hiconcept_jax.networks.network import Batch, Network
from hiconcept_jax.networks.scratch.network import dropout
from hiconcept_jax.networks.tokenizing import packing
from hiconcept_jax.networks.training.starts import Start, Trainee

logger = logging.getLogger(__name__)


# Softens the predictions that are imitated, so that a confident one's log-odds still count.
TEMPERATURE = 2.0
_TEXTS_IN_A_ROW = 2, 4, 8
_FEWEST_ROWS = 4  # Of a packed batch, so that several devices can share it.


def train_classifier(
    start: Start,
    texts: Sequence[str],
    labels: Int[np.ndarray, "N G"] | Float[np.ndarray, "N G O"],
    class_names: tuple[str, ...],
    options: FinetuneSettings,
    monitor: Monitor,
) -> dict[str, bytes]:
    """Returns the trained model's files by name, in the order to write them.

    `labels` are gold options, or else predictions to imitate, as `softened` returns them.
    """
    for_weights, for_descent = jax.random.split(jax.random.key(options.seed))
    trainee = start.trainee(texts, class_names, for_weights)
    feed = _feed(trainee, labels, options.batch_size)
    optimizer = optimizer_for(len(texts), options)
    logger.info("Training a classifier on %d texts for %d steps", len(texts), optimizer.steps)
    network = descend(
        functools.partial(_loss, start.output, options.dropout),
        trainee.network,
        None,
        feed=feed,
        optimizer=optimizer,
        key=for_descent,
        monitor=monitor,
        phase="classifier",
    )
    return trainee.export(jax.tree.map(sharding.to_host, network))


def _feed(trainee: Trainee, labels: np.ndarray, batch_size: int) -> Feed:
    """Returns batches of `batch_size` texts. Short and long ones share a row, where that pays."""
    inputs: Any = trainee.inputs
    lengths, network = inputs.lengths, trainee.network
    counts = [n for n in _TEXTS_IN_A_ROW if batch_size % (n * _FEWEST_ROWS) == 0]
    if not (isinstance(network, EncoderNetwork) and counts and len(lengths) >= batch_size):
        return Feed(lambda n: (inputs.batch(n, lengths.max()), labels[n]), len(lengths), batch_size)
    dealt = {slots: packing.deal_rows(lengths, slots) for slots in (1, *counts)}
    longest = {slots: max(int(lengths[row].sum()) for row in dealt[slots]) for slots in dealt}
    # A token's attention runs over its whole row, and costs about as much as its products do
    # where the row is three times as long as the model is wide.
    width = network.words.shape[1]
    slots = min(dealt, key=lambda n: longest[n] / n * (1 + longest[n] / (3 * width)))
    rows = dealt[slots]
    # An empty slot reads its row's first text, and has no label.
    unknown = np.full_like(labels[:1], -1 if labels.ndim == 2 else 0)
    targets = np.concatenate([labels, unknown])[[row + [-1] * (slots - len(row)) for row in rows]]

    def take(numbers: Int[np.ndarray, " n"]) -> tuple[Batch, np.ndarray]:
        own = [rows[number] for number in numbers]
        return packing.pack(inputs, own, longest[slots], slots), targets[numbers]

    return Feed(take, len(rows), batch_size // slots)


def optimizer_for(rows: int, options: FinetuneSettings) -> Optimizer:
    steps = max(1, round(options.epochs * max(1, rows // options.batch_size)))
    return Optimizer(
        steps,
        options.learning_rate,
        warmup_steps=int(options.warmup_share * steps),
        final_share=options.final_rate_share,
        clip_norm=options.clip_norm,
    )


def softened(output: Output, probabilities: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N G O"]:
    powers = output.options(probabilities) ** (1 / TEMPERATURE)
    return (powers / powers.sum(axis=-1, keepdims=True)).astype(np.float32)


def _loss(
    output: Output,
    dropout_rate: float,
    network: Any,
    _: None,
    batch: tuple[Batch, Int[Array, "B G"] | Float[Array, "B G O"]],
    key: PRNGKeyArray,
) -> Terms:
    inputs, labels = batch
    logits = network(inputs, functools.partial(dropout, key, dropout_rate))
    if isinstance(inputs, packing.PackedTokens):
        labels = labels.reshape(-1, *labels.shape[2:])
    if labels.ndim == 3:
        return {"imitation": -jnp.sum(labels * output.log_options(logits / TEMPERATURE), -1).mean()}
    known = labels >= 0
    gold = jnp.take_along_axis(output.log_options(logits), (labels * known)[..., None], axis=-1)
    return {"cross_entropy": -jnp.mean(gold[..., 0], where=known)}


def labelled_accuracy(
    classifier: Network, texts: Sequence[str], labels: Int[np.ndarray, "N G"]
) -> float | None:
    """Returns the share of the known labels that the model gets right."""
    if not len(texts):
        return None
    decisions = classifier.predict(texts).decisions
    return accuracy(labels[labels >= 0], decisions[labels >= 0])
