"""SIGTERM, as schedulers send it: a loop saves its work first, and all else stops at once."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator

from hiconcept_jax.base import hosts


class Terminated(BaseException):
    """Not an Exception, so that no handler of failures takes it for one."""


@dataclasses.dataclass
class _Status:
    requested: bool = False
    deferred: bool = False


_status = _Status()


@contextlib.contextmanager
def handled() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _status.requested = _status.deferred = False
    before = signal.signal(signal.SIGTERM, _on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def defer() -> None:
    """Until `resume`, the signal is only noted. The caller polls `requested`."""
    _status.deferred = True


def requested() -> bool:
    return bool(hosts.largest(_status.requested))


def resume() -> None:
    _status.deferred = False
    if requested():
        raise Terminated


def _on_signal(*_: object) -> None:
    _status.requested = True
    if not _status.deferred:
        raise Terminated
