"""Several short texts in one row of tokens, so that nothing is spent on padding."""

import bisect
import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

from hiconcept_jax.networks.tokenizing.tokens import TokenizedTexts, Tokens

# Attention runs over the whole row, which at this length adds a few percent to the work.
ROW_LENGTH, ROW_TEXTS = 128, 12


class PackedTokens(NamedTuple):
    tokens: Tokens
    starts: Int[Array | np.ndarray, "B P"]  # Where the text of each token starts in its row.
    firsts: Int[Array | np.ndarray, "B S"]  # Where each text starts; 0 in a slot without one.


def fill_rows(lengths: Int[np.ndarray, " N"]) -> list[list[int]]:
    """The texts of each row. A row always takes the longest text that still fits."""
    assert lengths.max(initial=0) <= ROW_LENGTH
    waiting: dict[int, list[int]] = {}
    for text, length in enumerate(lengths.tolist()):
        waiting.setdefault(length, []).append(text)
    sizes, rows = sorted(waiting), []
    while sizes:
        row: list[int] = []
        room = ROW_LENGTH
        while len(row) < ROW_TEXTS and (fitting := bisect.bisect(sizes, room)):
            size = sizes[fitting - 1]
            row.append(waiting[size].pop())
            room -= size
            if not waiting[size]:
                sizes.remove(size)
        rows.append(row)
    return rows


def deal_rows(lengths: Int[np.ndarray, " N"], slots: int) -> list[list[int]]:
    """Deals the texts into as few rows of `slots` texts as hold them, and of lengths as even.

    Each text, from the longest on, goes to the shortest row that has a free slot.
    """
    rows: list[list[int]] = [[] for _ in range(-(-len(lengths) // slots))]
    shortest = [(0, number) for number in range(len(rows))]
    for text in np.argsort(-lengths, kind="stable").tolist():
        total, number = heapq.heappop(shortest)
        rows[number].append(text)
        if len(rows[number]) < slots:
            heapq.heappush(shortest, (total + int(lengths[text]), number))
    return rows


def pack(
    inputs: TokenizedTexts,
    rows: Sequence[Iterable[int]],
    length: int = ROW_LENGTH,
    slots: int = ROW_TEXTS,
) -> PackedTokens:
    ids = np.full((len(rows), length), inputs.pad_id, np.int32)
    segments, starts, mask = np.zeros_like(ids), np.zeros_like(ids), np.zeros_like(ids, bool)
    firsts = np.zeros((len(rows), slots), np.int32)
    for number, row in enumerate(rows):
        start = 0
        for slot, text in enumerate(row):
            span = number, slice(start, start + inputs.lengths[text])
            ids[span], segments[span] = inputs.ids[text], inputs.segments[text]
            mask[span], starts[span], firsts[number, slot] = True, start, start
            start += inputs.lengths[text]
    return PackedTokens(Tokens(ids, mask, segments), starts, firsts)
