"""Keeps the processes of a job on several hosts in step. With one process it does nothing."""

import sys

import numpy as np


def count() -> int:
    # Hosts join through JAX, so a process that has not imported it is alone.
    return sys.modules["jax"].process_count() if "jax" in sys.modules else 1


def index() -> int:
    return sys.modules["jax"].process_index() if count() > 1 else 0


def is_leader() -> bool:
    return index() == 0


def largest(value: int) -> int:
    """Hosts must take every turn together, so whatever a clock or a signal decides goes here."""
    if count() == 1:
        return value
    from jax.experimental import multihost_utils

    return int(multihost_utils.process_allgather(np.int32(min(value, 2**31 - 1))).max())


def wait() -> None:
    largest(0)
