"""Word scores from hiding words. Each method takes any scoring function, and the word count."""

import importlib.util
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.explain.phrases.game import Game, Score, word_set, word_sets
from hiconcept_jax.explain.settings import PhraseSettings

Scores = Float[np.ndarray, " W"]

_RADIUS = 2
_LIME_WIDTH = 25


def leave_one_out(score: Score, count: int) -> Scores:
    game = Game(score, count)
    values = game.values([game.everything, *(game.everything ^ (1 << i) for i in range(count))])
    return values[0] - values[1:]


def l_shapley(score: Score, count: int, radius: int = _RADIUS) -> Scores:
    """Each word's exact Shapley value among the words within `radius` (Chen et al. 2019)."""
    require(radius >= 0, "radius must be 0 or more.")
    terms = []
    for word in range(count):
        start, end = max(0, word - radius), min(count, word + radius + 1)
        size = end - start
        for subset in range(2**size):
            if subset << start >> word & 1:
                weight = 1 / (size * math.comb(size - 1, subset.bit_count() - 1))
                terms.append((word, subset << start, weight))
    return _weighted_gains(Game(score, count), terms)


def c_shapley(score: Score, count: int, radius: int = _RADIUS) -> Scores:
    """As `l_shapley`, over unbroken phrases only."""
    require(radius >= 0, "radius must be 0 or more.")
    terms = [
        (word, word_set(start, end), 2 / math.prod(range(end - start, end - start + 3)))
        for word in range(count)
        for start in range(max(0, word - radius), word + 1)
        for end in range(word + 1, min(count, word + radius + 1) + 1)
    ]
    return _weighted_gains(Game(score, count), terms)


def sample_shapley(
    score: Score, count: int, samples: int = PhraseSettings.samples, seed: int = 0
) -> Scores:
    """The mean gain over random orders of the words, each of which takes `count` samples."""
    require(samples >= 1, "samples must be 1 or more.")
    rng, orders = np.random.default_rng(seed), max(1, samples // max(count, 1))
    terms = []
    for _ in range(orders):
        visible = 0
        for word in rng.permutation(count).tolist():
            visible |= 1 << word
            terms.append((word, visible, 1 / orders))
    return _weighted_gains(Game(score, count), terms)


def kernel_shap(
    score: Score, count: int, samples: int = PhraseSettings.samples, seed: int = 0
) -> Scores:
    """Lundberg and Lee (2017). It is exact where `samples` covers every subset."""
    if count < 2:
        return leave_one_out(score, count)
    if 2**count - 2 <= samples:
        masks = (np.arange(1, 2**count - 1)[:, None] >> np.arange(count) & 1).astype(bool)
        weights = np.array([1 / (math.comb(count, s) * s * (count - s)) for s in masks.sum(axis=1)])
    else:
        require(
            samples >= count,
            f"{samples} samples cannot tell {count} words apart. Raise phrases.samples.",
        )
        rng, sizes = np.random.default_rng(seed), np.arange(1, count)
        odds = 1 / (sizes * (count - sizes))
        masks = _random_masks(rng, rng.choice(sizes, samples, p=odds / odds.sum()), count)
        weights = np.ones(samples)
    game = Game(score, count)
    nothing, everything = game.values([0, game.everything])
    # Equal shares meet the constraint, and a fit on centred masks adds a part that sums to zero.
    share, root = (everything - nothing) / count, weights**0.5
    rest = game.values(word_sets(masks)) - nothing - share * masks.sum(axis=1)
    centred = masks - masks.mean(axis=1, keepdims=True)
    return share + np.linalg.lstsq(centred * root[:, None], rest * root, rcond=1e-10)[0]


def lime(score: Score, count: int, samples: int = PhraseSettings.samples, seed: int = 0) -> Scores:
    """Ridge regression on masks, weighted by their nearness to the text (Ribeiro et al. 2016)."""
    require(samples >= 2, "LIME needs 2 or more samples. Raise phrases.samples.")
    if not count:
        return np.zeros(0)
    rng = np.random.default_rng(seed)
    masks = _random_masks(rng, np.append(count, rng.integers(0, count, samples - 1)), count)
    values = Game(score, count).values(word_sets(masks))
    distances = 100 * (1 - masks.mean(axis=1) ** 0.5)
    weights = np.exp(-(distances**2) / (2 * _LIME_WIDTH**2))
    centred = masks - np.average(masks, axis=0, weights=weights)  # In place of an intercept.
    weighted = centred.T * weights
    return np.linalg.solve(weighted @ centred + np.eye(count), weighted @ values)


def _weighted_gains(game: Game, terms: list[tuple[int, int, float]]) -> Scores:
    """Sums weight × (v(S) − v(S without the word)) over terms of a word, a set S and a weight."""
    if not terms:
        return np.zeros(0)
    words, sets, weights = zip(*terms, strict=True)
    lacking = [visible ^ (1 << word) for word, visible in zip(words, sets, strict=True)]
    having, without = game.values([*sets, *lacking]).reshape(2, -1)
    return np.bincount(words, (having - without) * weights, game.count)


def _random_masks(
    rng: np.random.Generator, visible: Int[np.ndarray, " M"], count: int
) -> Bool[np.ndarray, "M W"]:
    return rng.permuted(np.arange(count) < visible[:, None], axis=1)


_HIDDEN = "[hidden]"  # No word looks like this.


def partition_shap(score: Score, words: Sequence[str], samples: int) -> Scores:
    """Runs the `shap` package's partition explainer, which groups the words and picks the masks."""
    require(
        importlib.util.find_spec("shap"),
        "partition_shap needs the shap package: pip install shap (the `benchmarks` extra).",
    )
    if len(words) < 2:
        return leave_one_out(score, len(words))
    import shap

    game = Game(score, len(words))

    def model(texts: Sequence[str]) -> np.ndarray:
        masks = np.array([[word != _HIDDEN for word in text.split()] for text in texts])
        return game.values(word_sets(masks))

    # Without the space, SHAP would join the mask token to the next word.
    masker = shap.maskers.Text(r"\s+", mask_token=f"{_HIDDEN} ", collapse_mask_token=False)
    # SHAP reads "▁" as a space, and a word must stay one piece.
    text = " ".join("_".join(word.replace("▁", "_").split()) or "_" for word in words)
    explainer = shap.PartitionExplainer(model, masker)
    return explainer([text], max_evals=max(samples, 4), batch_size=64, silent=True).values[0]
