"""All that `check` says, as a record."""

import dataclasses

from hiconcept_jax.audit.model_diff import Diff
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.trials.edit_tests import EditResult


@dataclasses.dataclass(frozen=True)
class CheckRecord:
    """What `check --json` prints."""

    passed: bool
    tests: list[EditResult]
    diff: Diff | None  # None without an old model.
    model: str
    old_model: str | None
    data: str
    rows: int
    output: Output
