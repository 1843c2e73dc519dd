"""SHAP's partition explainer, from the `shap` package, as an outside peer."""

import importlib.util
from collections.abc import Sequence

import numpy as np

from hiconcept_jax.attribution.phrases.game import Game, Score, word_sets
from hiconcept_jax.attribution.phrases.perturbation import Scores, leave_one_out
from hiconcept_jax.core.errors import require

_HIDDEN = "[hidden]"  # No word looks like this.


def partition_shap(score: Score, words: Sequence[str], samples: int) -> Scores:
    """SHAP groups the words and picks the masks. `score` hides words as for any other method."""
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
