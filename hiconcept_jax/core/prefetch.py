"""Overlaps the host's work on the next item with the device's work on this one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def prefetched(load: Callable[[Key], Item], keys: Iterable[Key]) -> Iterator[Item]:
    """`map(load, keys)`, one item ahead, in a thread."""
    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for key in keys:
            ready, waiting = waiting, pool.submit(load, key)
            if ready is not None:
                yield ready.result()
        if waiting is not None:
            yield waiting.result()
