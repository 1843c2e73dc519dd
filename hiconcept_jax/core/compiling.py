"""How programs are traced and compiled: in 32 bits, with options that suit a short job."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from jax.extend import core
from jaxtyping import PRNGKeyArray

from hiconcept_jax.base.errors import UserError

# They halve the compile time of JAX 0.10. A model runs as fast, and a long fit a tenth slower.
_QUICK_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 32),
    "xla_llvm_disable_expensive_passes": True,
    "xla_backend_optimization_level": 2,
}
_ONLY_COMPILING = contextvars.ContextVar("only_compiling", default=False)

Result = TypeVar("Result")

NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)

with jax.core.eval_context():  # A first import may come from inside a traced function.
    _UNTRACED = core.get_opaque_trace_state()


class _Reached(Exception):
    """Carries the program that `first_program` asked for."""


def quick_jit(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """Takes the arguments of `jax.jit`."""
    part = jax.jit(function, **jit_options)

    @functools.cache
    def whole() -> Any:
        return jax.jit(function, compiler_options=_known_options(), **jit_options)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        # JAX takes compiler options for a whole program only, not for a part of one.
        if is_traced():
            return part(*arguments, **named)
        with jax.enable_x64(False):
            if _ONLY_COMPILING.get():
                raise _Reached(whole().lower(*arguments, **named).compile())
            return whole()(*arguments, **named)

    return call


def first_program(compute: Callable[[], object]) -> jax.stages.Compiled | None:
    """Compiles the first `quick_jit` program that `compute` calls, and runs none.

    JAX keeps the program, so the real call does not compile it again.
    """
    token = _ONLY_COMPILING.set(True)
    try:
        compute()
    except _Reached as reached:
        return reached.args[0]
    finally:
        _ONLY_COMPILING.reset(token)
    return None


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts the work in a thread, since XLA compiles on one core. Returns a way to wait for it.

    Devices must all get their programs in one order, so with several the work is only put off.
    """
    if jax.device_count() > 1:
        return functools.cache(work)
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future.result


def is_traced() -> bool:
    """Says whether the caller runs under jit, vmap or grad."""
    return core.get_opaque_trace_state() != _UNTRACED


@contextlib.contextmanager
def on_host(name: str) -> Iterator[None]:
    """Marks a public function whose loops run in Python. It computes in 32 bits.

    In JAX's 64-bit mode, new arrays and random draws would otherwise differ.
    """
    try:
        with jax.enable_x64(False):
            yield
    except NEEDS_VALUES as error:
        if not is_traced():
            raise
        raise UserError(
            f"{name} needs real arrays, so it can't run under jit, vmap or grad. Call it outside "
            "them. What can be traced: removal_effects, a concept model's encode and decode, a "
            "LinearHead, and the functions of hc.losses."
        ) from error


@functools.cache
def _known_options() -> dict[str, Any]:
    """XLA drops options without notice, and refuses those that it has dropped."""

    def known(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: None).lower().compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if jax.default_backend() != "cpu":
        return {}
    wanted = dict(_QUICK_OPTIONS)
    if jax.config.values["jax_disable_most_optimizations"]:
        del wanted["xla_backend_optimization_level"]  # That one is lower still.
    return wanted if known(wanted) else {k: v for k, v in wanted.items() if known({k: v})}


_bits = quick_jit(lambda key: jax.random.bits(key))


@functools.partial(quick_jit, static_argnums=1)
def split_key(key: PRNGKeyArray, count: int) -> tuple[PRNGKeyArray, ...]:
    return tuple(jax.random.split(key, count))


def seed_from(key: PRNGKeyArray) -> int:
    """A seed for NumPy and scikit-learn."""
    return int(_bits(key)) >> 1
