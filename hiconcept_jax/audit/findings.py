"""What the audit reports."""

import dataclasses
from collections.abc import Sequence

from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.edit_tests import EditTest, EditTests
from hiconcept_jax.trials.evidence import Status
from hiconcept_jax.trials.sample import Example
from hiconcept_jax.trials.standards import STANDARDS

EXAMPLES = 3


@dataclasses.dataclass(frozen=True)
class GroupRate:
    """The share of the same texts that get a finding's class with one word of its list."""

    word: str
    rate: float
    texts: int
    alone: bool = False  # Whether those are harmless sentences, and no rows.


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str
    topic: str  # What sort of shortcut, swap or slice it is.
    title: str
    details: list[str]
    advice: str
    rate: float
    interval: tuple[float, float]
    measure: str  # What `rate` is a share of, in words.
    texts: int  # How many `rate` was measured on.
    importance: float  # The lower bound of its lead over the control.
    examples: list[Example]
    control_rate: float | None = None
    control: str = ""  # What `control_rate` is, in words.
    words: list[str] = dataclasses.field(default_factory=list)
    labels: list[str] = dataclasses.field(default_factory=list)
    rows: list[int] = dataclasses.field(default_factory=list)
    rows_without_words: list[int] = dataclasses.field(default_factory=list)  # Of a confusion.
    field: str | None = None  # The column, for a model that reads pairs.
    shift: float | None = None  # The mean change in log-odds.
    unsure_rate: float | None = None  # The flips among the least sure tenth of the texts.
    # The test that shows it: `edit`, on texts that `prepare` has changed first.
    prepare: tuple[Edit, ...] = ()
    edit: Edit | None = None
    id: str = ""
    min_push: float | None = None  # Where `rate` counts pushes of this size, and not flips.
    groups: list[GroupRate] = dataclasses.field(default_factory=list)
    # Tests of sentences that the audit wrote itself, which no edit of the rows would give.
    written: list[EditTest] = dataclasses.field(default_factory=list)
    flags: str = ""  # Of a prompt: the command's flags that ask in the variant's way.

    @property
    def has_tests(self) -> bool:
        return bool(self.edit or self.written)


@dataclasses.dataclass(frozen=True)
class Check:
    """Something that was looked for, and what came of it. Not finding is a result too."""

    kind: str
    topic: str
    outcome: str
    status: Status


@dataclasses.dataclass(frozen=True)
class WordEffect:
    """What inserting a word does to texts of other classes."""

    words: list[str]
    label: str
    field: str | None
    rate: float
    interval: tuple[float, float]
    control_rate: float
    texts: int
    rows: int  # How many rows hold it.
    tie: float  # The share of those that are predicted as `label`.


def limit_for(control_rate: float, importance: float) -> float:
    """Returns a test's limit: at most halfway from the control to the least that was proven."""
    return round(control_rate + min(STANDARDS.least_effect, importance / 2), 3)


def tests_of(findings: Sequence[Finding]) -> EditTests:
    """Returns tests that count each finding's own event, and so fail while its fault remains."""
    tests = []
    for found in findings:
        if found.edit:
            own = EditTest(
                name=f"{found.topic}: {', '.join(found.words) or found.edit.kind}",
                finding=found.id,
                prepare=found.prepare,
                edit=found.edit,
                not_toward=found.labels[0] if found.labels else None,
                max_rate=limit_for(found.control_rate or 0, found.importance),
                min_push=found.min_push,
                one_per_family=True,
            )
            tests.append(own)
        tests += [dataclasses.replace(test, finding=found.id) for test in found.written]
    return EditTests(tests)
