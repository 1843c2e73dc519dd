"""Whether a prompted model would be right more often without its liking for some label words."""

import numpy as np
from jaxtyping import Float, Int

_ROUNDS = 200
_SHARPNESS = 4  # Sharpened probabilities count answers, and still change smoothly with a bias.
_FEWEST_ROWS = 100
_WORTH_TELLING = 0.05  # The least gain in accuracy on the rows that did not choose the bias.


def matching_bias(
    words: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"]
) -> Float[np.ndarray, " C"]:
    """Returns what to add to the words' logs, so that each is answered as often as it is right."""
    wanted = (np.bincount(labels, minlength=words.shape[1]) + 0.5) / (len(labels) + 0.5)
    bias = -words.mean(axis=0)
    for _ in range(_ROUNDS):
        shifted = words + bias
        votes = np.exp(_SHARPNESS * (shifted - shifted.max(axis=1, keepdims=True)))
        shares = np.mean(votes / votes.sum(axis=1, keepdims=True), axis=0)
        bias += np.log(wanted / shares.clip(1e-6)) / (2 * _SHARPNESS)
    return bias - bias.mean()


def calibration_advice(
    probabilities: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"]
) -> list[str]:
    """Fits a bias on half of the labelled rows, and names it if it helps on the other half."""
    logs, labels = np.log(probabilities[labels >= 0].clip(1e-30), dtype=float), labels[labels >= 0]
    if len(labels) < _FEWEST_ROWS:
        return []
    words, other = logs[::2, :-1], logs[::2, -1]
    bias = matching_bias(words, labels[::2])
    # The best word is also lifted above "Other", in all but 1% of rows.
    bias = (bias + max(0, np.quantile(other - (words + bias).max(axis=1), 0.99))).round(1)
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
