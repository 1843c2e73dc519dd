"""Small made-up activations, and a NumPy bottleneck to check the real one against."""

import jax
import numpy as np

import hiconcept_jax as hc
from hiconcept_jax.concepts.bottleneck.model import ContextBottleneck
from hiconcept_jax.core.activations import Moments


def clustered(rows=240, width=12, classes=3, positions=None, seed=0):
    """Activations around five centres, and a head that tells some of them apart."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(5, width))
    shape = (rows,) if positions is None else (rows, positions)
    values = 1 + centres[rng.integers(5, size=shape)] + 0.2 * rng.normal(size=(*shape, width))
    weight = (centres - centres.mean(axis=0))[:classes].T * 0.7
    return values.astype(np.float32), hc.LinearHead(
        weight, -values.reshape(-1, width).mean(0) @ weight
    )


def random_bottleneck(width=12, count=5, seed=0):
    keys = jax.random.split(jax.random.key(seed))
    moments = Moments(np.ones(width, np.float32), 8.0)
    directions = jax.random.normal(keys[0], (count, width))
    return ContextBottleneck.start(keys[1], moments, directions, 0.1, 16)


def decode_by_hand(model, vector, removed=()):
    centred = vector.astype(np.float64) - np.asarray(model.mean)
    codes = np.zeros(model.count)
    for i, direction in enumerate(np.asarray(model.directions)):
        cosine = centred @ direction / np.linalg.norm(centred) / np.linalg.norm(direction)
        codes[i] = cosine if cosine > float(model.threshold) and i not in removed else 0
    codes = codes / codes.sum() if codes.any() else codes
    first, second = jax.tree.map(np.asarray, (model.hidden, model.standardized))
    hidden = np.maximum(codes @ first.weight + first.bias, 0)
    return (hidden @ second.weight + second.bias) * float(model.deviation) + np.asarray(model.mean)


def probabilities_by_hand(model, head, values, removed=()):
    logits = np.stack([decode_by_hand(model, vector, removed) for vector in values])
    odds = np.exp(logits @ np.asarray(head.weight) + np.asarray(head.bias))
    return odds / odds.sum(axis=1, keepdims=True)
