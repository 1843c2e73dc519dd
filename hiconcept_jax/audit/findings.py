"""What the audit reports, and in which order."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.text.excerpts import clip
from hiconcept_jax.text.rewrites import Edit

EXAMPLES = 3
NO_LABELS, NO_BUDGET = "Not tested: the data has no labels.", "Not tested: audit.budget was spent."
_REPETITION = 0.6  # Each further finding of one kind counts this much less in the ranking.


@dataclasses.dataclass(frozen=True)
class Example:
    text: str
    predicted: str
    edited: str | None = None
    predicted_edited: str | None = None
    row: int | None = None  # Where the text comes from. An edit's text may be cut or prepared.
    label: str | None = None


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
    importance: float
    examples: list[Example]
    control_rate: float | None = None
    control: str = ""  # What `control_rate` is, in words.
    words: list[str] = dataclasses.field(default_factory=list)
    labels: list[str] = dataclasses.field(default_factory=list)
    rows: list[int] = dataclasses.field(default_factory=list)
    rows_without_words: list[int] = dataclasses.field(default_factory=list)  # Of a confusion.
    field: str | None = None  # The column, for a model that reads pairs.
    shift: float | None = None  # The mean change in log-odds.
    unsure_rate: float | None = None  # The flips among the least sure texts.
    # The test that shows it: `edit`, on texts that `prepare` has changed first.
    prepare: tuple[Edit, ...] = ()
    edit: Edit | None = None
    id: str = ""


@dataclasses.dataclass(frozen=True)
class Check:
    """Something that was looked for, and what came of it. Not finding is a result too."""

    kind: str
    topic: str
    outcome: str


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


@dataclasses.dataclass
class Results:
    """What the search for one kind of finding gives."""

    findings: list[Finding] = dataclasses.field(default_factory=list)
    checks: list[Check] = dataclasses.field(default_factory=list)
    deciding: list[WordEffect] = dataclasses.field(default_factory=list)  # Strong, but no fault.
    ignored: list[WordEffect] = dataclasses.field(default_factory=list)  # Tied, but without effect.


def numbered(findings: Iterable[Finding]) -> list[Finding]:
    """Orders the findings of one kind, and gives each its id."""
    ordered = sorted(findings, key=lambda finding: -finding.importance)
    return [dataclasses.replace(f, id=f"{f.kind}-{n}") for n, f in enumerate(ordered, 1)]


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """Merges the kinds, so that many findings of one don't bury the worst of another."""
    seen: collections.Counter[str] = collections.Counter()
    weights = {}
    for finding in findings:
        weights[finding.id] = finding.importance * _REPETITION ** seen[finding.kind]
        seen[finding.kind] += 1
    return sorted(findings, key=lambda finding: -weights[finding.id])


def no_labels(output: Output) -> str:
    """Returns the outcome of a check that needs gold labels, and has none."""
    if output is Output.REGRESSION:
        return "Not tested: a regression's labels are not used."
    return NO_LABELS


def quoted(words: Iterable[str], joint: str = ", ") -> str:
    return joint.join(f"“{clip(word)}”" for word in words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
