"""Watches a gradient descent: shows its progress, and saves checkpoints on a timer."""

import logging
import time
from pathlib import Path

import numpy as np

from hiconcept_jax.app import termination
from hiconcept_jax.app.progress import progress_bar
from hiconcept_jax.base import hosts
from hiconcept_jax.core.descent import LossCurves, Monitor, State
from hiconcept_jax.networks import checkpoints

logger = logging.getLogger(__name__)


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
