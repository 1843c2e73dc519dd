"""HEDGE (Chen, Zheng and Ji 2020): divide a text, again and again, where it interacts least."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.explain.phrases.game import Attribution, Game, Score, Span, WordSet, word_set
from hiconcept_jax.explain.settings import PhraseSettings

Bounds = tuple[int, int]
Cut = tuple[WordSet, WordSet, tuple[WordSet, ...]]  # The two halves, and the neighbouring spans.

_NEIGHBOURS = 2  # On each side.


def expected_calls(count: int) -> int:
    """A generous estimate of the distinct masks that a text of `count` words needs."""
    return 5 * count**2


def hedge(
    score: Score,
    count: int,
    sentence_starts: Collection[int] = (),
    max_calls: int = PhraseSettings.max_calls,
) -> Attribution:
    """The hierarchy of a text of `count` words. Its spans come in the order of the cuts.

    A text too long for `max_calls` is divided into its sentences first, and those, strongest
    first, into words until the budget is spent. Every word and sentence is scored in any case.
    """
    if not count:
        return Attribution(np.zeros(0))
    game, found = Game(score, count), [(0, count)]
    scores = game.margins([1 << word for word in range(count)])
    starts = sorted({start for start in sentence_starts if 0 < start < count})
    sentences = [(0, count)]
    if expected_calls(count) > max_calls and starts:
        sentences = list(itertools.pairwise([0, *starts, count]))
        strengths = game.margins([word_set(*sentence) for sentence in sentences])
        found += _divide(game, (0, count), starts, max_calls // 2)
        found += [sentence for sentence in sentences if sentence not in found]
        sentences = [sentences[i] for i in np.argsort(-strengths, kind="stable")]
    for start, end in sentences:
        found += _divide(game, (start, end), range(start + 1, end), max_calls)
    margins = game.margins([word_set(*bounds) for bounds in found]).tolist()
    spans = [Span(*bounds, margin) for bounds, margin in zip(found, margins, strict=True)]
    return Attribution(scores, spans, complete=sum(b - a == 1 for a, b in found) == count)


def cut_at(partition: Sequence[Bounds], index: int, point: int) -> Cut:
    start, end = partition[index]
    before = partition[max(0, index - _NEIGHBOURS) : index]
    near = [*before, *partition[index + 1 : index + 1 + _NEIGHBOURS]]
    return word_set(start, point), word_set(point, end), tuple(word_set(*span) for span in near)


def interaction(game: Game, cut: Cut) -> float:
    """φ: the Shapley interaction index of the two halves, in the game with their neighbours."""
    both, left, right, neither = game.values(_needed(cut)).reshape(4, -1)
    return float(_weights(len(cut[2])) @ (both - left - right + neither))


def _divide(game: Game, whole: Bounds, points: Collection[int], max_calls: int) -> list[Bounds]:
    """The halves that cuts at `points` make, until the next cut would exceed the budget."""
    partition, halves = [whole], []
    known: dict[Cut, float] = {}
    for _ in points:
        cuts = {
            (index, point): cut_at(partition, index, point)
            for index, (start, end) in enumerate(partition)
            for point in range(start + 1, end)
            if point in points
        }
        changed = [cut for cut in cuts.values() if cut not in known]
        new = game.unseen(words for cut in changed for words in _needed(cut))
        if new and game.calls + len(new) > max_calls:
            break
        game.evaluate(new)
        known |= {cut: interaction(game, cut) for cut in changed}
        _, index, point = min((known[cut], *place) for place, cut in cuts.items())
        start, end = partition[index]
        partition[index : index + 1] = [(start, point), (point, end)]
        halves += partition[index : index + 2]
    return halves


def _needed(cut: Cut) -> list[WordSet]:
    left, right, near = cut
    contexts = [0]
    for span in near:
        contexts += [context | span for context in contexts]
    return [context | own for own in (left | right, left, right, 0) for context in contexts]


@functools.cache
def _weights(count: int) -> Float[np.ndarray, " S"]:
    """For the subsets of `count` neighbours, in the order of `_needed`. They sum to one."""
    sizes = [subset.bit_count() for subset in range(2**count)]
    return np.array([1 / ((count + 1) * math.comb(count, size)) for size in sizes])
