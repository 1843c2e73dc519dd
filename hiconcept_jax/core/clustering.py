"""Groups weighted directions, with no random start."""

import numpy as np
from jaxtyping import Float

_UNRELATED = 0.15  # A cosine that unrelated meanings reach.


def directions(vectors: Float[np.ndarray, "*rows D"]) -> Float[np.ndarray, "*rows D"]:
    """Scales each vector to length one. A zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def find_centres(
    points: Float[np.ndarray, "N D"],
    weights: Float[np.ndarray, " N"],
    count: int,
    leading: int,
    rounds: int,
) -> Float[np.ndarray, "K D"]:
    """Returns at most `count` centres of length one, for points of length one.

    It merges the `leading` heaviest points by Ward's rule on the sphere, and then moves the
    centres by `rounds` of k-means over all points. Random starts would give other groups on
    each run, and light points in the merge would form groups that share no meaning.
    """
    weighted = (points * weights[:, None]).astype(np.float32)
    centres = _merge(weighted[np.argsort(-weights, kind="stable")[:leading]], count)
    for _ in range(rounds):
        members = np.eye(len(centres), dtype=np.float32)[(points @ centres.T).argmax(axis=1)]
        centres = directions(members.T @ weighted + 1e-9 * centres)
    return centres


def anchored_centres(
    points: Float[np.ndarray, "N D"],
    weights: Float[np.ndarray, " N"],
    anchors: Float[np.ndarray, "A D"],
    count: int,
    least_cosine: float,
) -> Float[np.ndarray, "K D"]:
    """Returns at most `count` centres: the anchors that cover most, after two rounds of k-means.

    More rounds would fit the sample better, and lead two samples to different groups.
    """
    cosines, covered = points @ anchors.T, np.full(len(points), _UNRELATED)
    chosen: list[int] = []
    while len(chosen) < min(count, len(anchors)):
        gains = weights @ np.maximum(cosines - covered[:, None], 0)
        if gains.max() <= 1e-6 * weights.sum():
            break
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, cosines[:, chosen[-1]])
    centres = anchors[np.array(chosen, int)]
    for _ in range(2 * bool(chosen)):
        cosines = points @ centres.T
        members = np.eye(len(centres))[cosines.argmax(axis=1)].T * (cosines.max(1) > least_cosine)
        centres = directions(members * weights @ points + 1e-9 * centres)
    return centres


def _merge(weighted: Float[np.ndarray, "N D"], count: int) -> Float[np.ndarray, "K D"]:
    """Joins the two groups that lose least, again and again.

    A group's weighted cosines to its centre add up to the length of its sum. So a merge loses
    the two lengths less the length of the joint sum.
    """
    sums, alive = weighted.astype(np.float64), np.ones(len(weighted), bool)
    lengths = np.linalg.norm(sums, axis=1)

    def losses(group: int) -> Float[np.ndarray, " N"]:
        joint = lengths[group] ** 2 + lengths**2 + 2 * (sums @ sums[group])
        lost = lengths[group] + lengths - np.sqrt(joint.clip(0))
        return np.where(alive & (np.arange(len(sums)) != group), lost, np.inf)

    table = np.array([losses(group) for group in range(len(sums))])
    for _ in range(len(sums) - count):
        kept, gone = divmod(int(table.argmin()), len(sums))
        sums[kept] += sums[gone]
        alive[gone], lengths[kept] = False, np.linalg.norm(sums[kept])
        table[gone] = table[:, gone] = np.inf
        table[kept] = table[:, kept] = losses(kept)
    return directions(sums[alive]).astype(np.float32)
