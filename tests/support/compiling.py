"""Counts what JAX compiles."""

import contextlib

import jax.monitoring


@contextlib.contextmanager
def compilations():
    """Yields a list that gets the name of each program that is compiled or read from the cache."""
    names = []

    def note(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
