"""`jax.jit` for programs that take longer to compile than to run, such as those on random keys."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

# On a CPU they halve the compile time of JAX 0.10, and make large products a tenth slower.
_QUICK_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 32),
}


def quick_jit(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """Its arguments are positional."""

    @functools.cache
    def jitted() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=_known_options(), **jit_options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # JAX takes compiler options for a whole program only, not for a part of one.
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
        return (function if traced else jitted())(*arguments)

    return call


@functools.cache
def _known_options() -> dict[str, Any]:
    """XLA drops options without notice, and refuses those that it has dropped."""

    def known(name: str, value: Any) -> bool:
        try:
            jax.jit(lambda: None).lower().compile({name: value})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    on_cpu = jax.default_backend() == "cpu"
    return {name: value for name, value in _QUICK_OPTIONS.items() if on_cpu and known(name, value)}


_bits = quick_jit(lambda key: jax.random.bits(key))


@functools.partial(quick_jit, static_argnums=1)
def split_key(key: PRNGKeyArray, count: int) -> tuple[PRNGKeyArray, ...]:
    return tuple(jax.random.split(key, count))


def seed_from(key: PRNGKeyArray) -> int:
    """A seed for NumPy and scikit-learn."""
    return int(_bits(key)) >> 1
