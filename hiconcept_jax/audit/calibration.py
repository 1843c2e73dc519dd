"""Whether a prompted model would be right more often without its liking for some label words."""

import numpy as np
from jaxtyping import Float, Int

_ROUNDS = 200
_SHARPNESS = 4  # Sharpened probabilities count answers, and still change smoothly with a bias.
_FEWEST_ROWS = 100
_WORTH_TELLING = 0.05  # The least gain in accuracy on the rows that did not choose the bias.


def matching_bias(
    logs: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"]
) -> Float[np.ndarray, " C-1"]:
    """Returns what to add to the label words, so that each is answered as often as it is right.

    The last column is "Other". The bias also lifts the best word above it in all but 1% of rows.
    """
    words = logs[:, :-1]
    wanted = (np.bincount(labels, minlength=words.shape[1]) + 0.5) / (len(labels) + 0.5)
    bias = -words.mean(axis=0)
    for _ in range(_ROUNDS):
        shifted = words + bias
        votes = np.exp(_SHARPNESS * (shifted - shifted.max(axis=1, keepdims=True)))
        shares = np.mean(votes / votes.sum(axis=1, keepdims=True), axis=0)
        bias += np.log(wanted / shares.clip(1e-6)) / (2 * _SHARPNESS)
    bias -= bias.mean()
    return bias + max(0, np.quantile(logs[:, -1] - (words + bias).max(axis=1), 0.99))


def calibration_advice(
    probabilities: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"]
) -> list[str]:
    """Fits a bias on half of the labelled rows, and names it if it helps on the other half."""
    logs, labels = np.log(probabilities[labels >= 0].clip(1e-30), dtype=float), labels[labels >= 0]
    if len(labels) < _FEWEST_ROWS:
        return []
    bias = matching_bias(logs[::2], labels[::2]).round(1)
    before, after = (
        np.mean((logs[1::2] + added).argmax(axis=1) == labels[1::2])
        for added in (0, np.append(bias, 0))
    )
    if after - before < _WORTH_TELLING:
        return []
    return [
        f"The model favours some answers whatever the text. Adding {','.join(map(str, bias))} to "
        f"model.label_bias raises its accuracy from {before:.0%} to {after:.0%}, "
        f"on {len(labels) // 2} rows that did not choose those numbers."
    ]
