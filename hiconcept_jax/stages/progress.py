"""Progress bars on standard error, and checkpoints on a timer."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from hiconcept_jax.base import hosts
from hiconcept_jax.core.descent import LossCurves, Monitor, State
from hiconcept_jax.networks import checkpoints
from hiconcept_jax.stages import termination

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


def make_room(bar: tqdm) -> None:
    """Takes a bar off the terminal, for a line of results. Its next update draws it again."""
    if sys.stderr.isatty():
        bar.clear()


def with_progress(description: str, unit: str, items: Sequence[Any]) -> Iterator[Any]:
    """Yields the items under a progress bar."""
    with progress_bar(description, len(items), unit) as bar:
        for item in items:
            yield item
            bar.update()


class ProgressMonitor(Monitor):
    """Shows a bar for each phase, and keeps the loss curves."""

    def __init__(self) -> None:
        self.curves: list[LossCurves] = []

    def begin(self, phase: str, state: State, steps: int) -> State:
        self._phase = phase
        self._bar = progress_bar(f"Fitting ({phase})", steps, "step", int(state.step))
        return state

    def update(self, state: State) -> None:
        self._bar.update(int(state.step) - self._bar.n)

    def end(self, state: State) -> None:
        self._bar.close()
        terms = {name: np.asarray(curve).tolist() for name, curve in state.curves.items()}
        self.curves.append(LossCurves(self._phase, int(state.step), terms))


class CheckpointMonitor(ProgressMonitor):
    """Also saves each phase under `folder`, on a timer and at its end, and resumes from there."""

    def __init__(self, folder: Path, seconds: float) -> None:
        super().__init__()
        self._folder, self._seconds = folder, seconds
        self._saved_at = time.monotonic()

    def begin(self, phase: str, state: State, steps: int) -> State:
        restored = checkpoints.restore_latest(self._folder / phase, state)
        state = state if restored is None else restored
        self._saved_step = int(state.step)
        if 0 < self._saved_step < steps:
            logger.info("Resuming %s at step %d of %d", phase, self._saved_step, steps)
        termination.defer()
        return super().begin(phase, state, steps)

    def update(self, state: State) -> None:
        super().update(state)
        due = hosts.largest(time.monotonic() - self._saved_at >= self._seconds)
        if (stopping := termination.requested()) or due:
            self._save(state)
        if stopping:
            raise termination.Terminated

    def end(self, state: State) -> None:
        super().end(state)
        self._save(state)
        termination.resume()

    def _save(self, state: State) -> None:
        if int(state.step) > self._saved_step:
            checkpoints.save_step(self._folder / self._phase, int(state.step), state)
            self._saved_step, self._saved_at = int(state.step), time.monotonic()


def announce(warnings: list[str]) -> list[str]:
    """Logs the warnings, and returns them for the record."""
    for warning in warnings:
        logger.warning(warning)
    return warnings
