"""Progress bars and warnings, on standard error."""

import logging
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

from hiconcept_jax.base import hosts

logger = logging.getLogger(__name__)


def progress_bar(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    # A batch job's log gets a line now and then, not ten a second.
    seconds = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        mininterval=seconds,
        maxinterval=max(seconds, 10),
        leave=False,
        delay=seconds,
        disable=not hosts.is_leader(),
    )


def with_progress(description: str, unit: str, items: Sequence[Any]) -> Iterator[Any]:
    """Yields the items under a progress bar."""
    with progress_bar(description, len(items), unit) as bar:
        for item in items:
            yield item
            bar.update()


def announce(warnings: list[str]) -> list[str]:
    """Logs the warnings, and returns them for the record."""
    for warning in warnings:
        logger.warning(warning)
    return warnings
