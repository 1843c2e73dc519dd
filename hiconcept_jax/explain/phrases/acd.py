"""ACD (Singh, Murdoch and Yu 2019): grow phrases from the strongest words, by their CD scores."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.explain.phrases.game import Attribution, Span

Bounds = tuple[int, int]

_PERCENTILE = 99.5


def acd(score: Callable[[Sequence[Bounds]], Float[np.ndarray, " M"]], count: int) -> Attribution:
    """`score` takes phrases by their start and end. Each is asked for once."""
    known: dict[Bounds, float] = {}

    def learn(wanted: Sequence[Bounds]) -> None:
        if new := [bounds for bounds in dict.fromkeys(wanted) if bounds not in known]:
            known.update(zip(new, score(new).tolist(), strict=True))

    nodes = [(word, word + 1) for word in range(count)]
    learn(nodes)
    scores = np.array([known[node] for node in nodes])
    priority, selected = scores.copy(), np.zeros(count, bool)
    while not selected.all():
        waiting = np.abs(priority[~selected])
        least = np.percentile(waiting, _PERCENTILE)
        selected |= np.abs(priority) >= (np.sort(waiting)[-2] if len(waiting) in (4, 5) else least)
        edges = np.flatnonzero(np.diff(selected, prepend=False, append=False)).tolist()
        runs = list(zip(edges[::2], edges[1::2], strict=True))
        borders = [
            (word, run, (min(run[0], word), max(run[1], word + 1)))
            for run in runs
            for word in (run[0] - 1, run[1])
            if 0 <= word < count
        ]
        learn([*runs, *(grown for _, _, grown in borders)])
        for word, run, grown in borders:
            priority[word] = known[grown] - known[run]
        nodes += runs
    widest_first = sorted(dict.fromkeys(nodes), key=lambda node: node[0] - node[1])
    return Attribution(scores, [Span(*node, known[node]) for node in widest_first])
