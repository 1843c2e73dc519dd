"""Runs a model in batches that fit the device: sized beforehand, and halved on running out."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from hiconcept_jax.base import hosts
from hiconcept_jax.base.errors import is_out_of_memory, require
from hiconcept_jax.core import memory, sharding
from hiconcept_jax.core.batching import plan_batches

# Of the free memory. The rest is for the batch before, and for the allocator's gaps.
_USABLE_PERCENT = 70

logger = logging.getLogger(__name__)


class Step(NamedTuple):
    """One planned batch."""

    rows: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]  # Of those rows among the results.
    shape: tuple[int, int]
    batch: Callable[[], Any]
    slots: int = 1  # The results of each row of the batch. Several, if its texts are packed.
    starts: Int[np.ndarray, " n"] | None = None  # Each packed text's first token in its row.

    @property
    def tokens(self) -> int:
        """The tokens that each device gets, with their padding."""
        return math.prod(self.shape) // jax.device_count()

    @property
    def is_smallest(self) -> bool:
        """Whether each device gets a single row."""
        return self.shape[0] <= jax.device_count()


class ByToken(NamedTuple):
    """Marks a result of [B, P, ...]. Each text gets its row of it, from its own first token on."""

    values: Any


def batch_positions(device: str = "") -> int:
    """Tokens in a batch: on a CPU few enough to stay in its cache, elsewhere enough to fill it."""
    return 1024 if (device or jax.default_backend()) == "cpu" else 32768


def padded_steps(
    take: Callable[[Int[np.ndarray, " B"], int], Any],
    lengths: Int[np.ndarray, " N"],
    rows: Int[np.ndarray, " n"],
    positions: int,
    fine: bool = False,
    shape_cost: int = 0,
) -> Iterator[Step]:
    """Plans those rows in padded batches. `take` makes one from its rows and its length."""
    for places, size, length in plan_batches(lengths[rows], positions, fine, shape_cost):
        batch = functools.partial(take, rows[places], length)
        yield Step(rows[places[:size]], np.arange(size), (len(places), length), batch)


@dataclasses.dataclass
class BatchSizes:
    """The tokens in one model's batches. It remembers, for each kind of work, what has fitted."""

    given: int = 0  # model.batch_tokens
    compiled: bool = False  # Whether the model is a JAX program, whose needs XLA can tell.
    usual: Callable[[], int] = batch_positions  # For the device that the model runs on.
    release: Callable[[], object] = lambda: None  # Frees what a failed batch left there.
    _lowered: dict[str, int] = dataclasses.field(default_factory=dict)
    _measured: list[tuple[str, int, int]] = dataclasses.field(default_factory=list)

    def tokens(self, work: str) -> int:
        """Returns the tokens that a device now gets in each batch of that work."""
        return self._lowered.get(work) or self.given or self.usual()

    def run(
        self,
        work: str,
        rows: Int[np.ndarray, " n"],
        plan: Callable[[Int[np.ndarray, " m"], int], Iterable[Step]],
        compute: Callable[[Any], Any],
    ) -> Iterator[tuple[Int[np.ndarray, " b"], Any]]:
        """Yields each batch's rows with their results, on the host and without padding rows.

        Args:
            work: Names the computation, in messages too.
            rows: Those to compute. Each is yielded once, whatever fails on the way.
            plan: Cuts rows into batches of about that many tokens for each device.
            compute: From a batch to a pytree of arrays. Its weights must be loaded already.
        """
        while len(rows):
            steps, done = list(plan(rows, self.tokens(work))), 0
            if self._lowers_to_fit(work, steps, compute):
                continue
            launched = (compute(sharding.split_rows(step.batch())) for step in steps)
            try:
                # JAX returns before a batch is done, so the next one runs while this one is used.
                for results, _ in itertools.pairwise(itertools.chain(launched, [None])):
                    yield steps[done].rows, _on_host(results, steps[done])
                    done += 1
                return
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                cause = str(error).partition("\n")[0]
            # Outside the handler, since the traceback holds on to the failed batch's arrays.
            self._halve(work, steps[done : done + 2], cause)
            self.release()
            rows = np.concatenate([step.rows for step in steps[done:]])

    def _lowers_to_fit(self, work: str, steps: list[Step], compute: Callable[[Any], Any]) -> bool:
        """Measures the heaviest batch. Returns whether the plan must be made again."""
        if self.given or not self.compiled or (free := memory.free_bytes()) is None:
            return False
        # One text cannot be cut further, so measuring it would only cost a compilation.
        divisible = [step for step in steps if not step.is_smallest]
        step = max(divisible, key=lambda step: step.tokens * step.shape[1], default=None)
        if step is None or any(
            known == work and step.tokens <= tokens and step.shape[1] <= length
            for known, tokens, length in self._measured
        ):
            return False
        batch = sharding.split_rows(step.batch())
        try:
            needed = memory.working_bytes(lambda: compute(batch))
        except Exception as error:  # A TPU refuses to compile what cannot fit.
            if not is_out_of_memory(error):
                raise
            needed = free
        percent = hosts.largest(math.ceil(100 * needed / max(free, 1)))
        if (excess := percent / _USABLE_PERCENT) > 1:
            now = min(step.tokens, self.tokens(work))
            self._lowered[work] = max(1, now >> math.ceil(math.log2(excess)))
            logger.info("To fit the device, %s runs %d tokens at once", work, self.tokens(work))
            return True
        self._measured.append((work, step.tokens, step.shape[1]))
        return False

    def _halve(self, work: str, running: list[Step], cause: str) -> None:
        """Lowers the size after one of those batches has run out of memory."""
        tokens = [step.tokens for step in running if not step.is_smallest]
        now = min(max(tokens, default=0), self.tokens(work))
        require(
            now > 1,
            f"The device ran out of memory in {work}, on one text ({cause}). Lower "
            "model.max_length, or use a smaller model or a device with more memory.",
        )
        half = now // 2
        # The other hosts may have had room, and they would go on with the old plan.
        require(
            jax.process_count() == 1,
            f"The device ran out of memory in {work}. Set model.batch_tokens={half}, and run again "
            "to resume.",
        )
        logger.warning("Out of memory in %s. Going on with %d tokens at once.", work, half)
        self._lowered[work] = half


def _on_host(results: Any, step: Step) -> Any:
    def of_texts(result: Any) -> Any:
        if not isinstance(result, ByToken):
            return sharding.to_host(result)[step.places]
        values = sharding.to_host(result.values)
        starts = 0 * step.places if step.starts is None else step.starts
        return [values[p // step.slots, s:] for p, s in zip(step.places, starts, strict=True)]

    return jax.tree.map(of_texts, results, is_leaf=lambda result: isinstance(result, ByToken))
