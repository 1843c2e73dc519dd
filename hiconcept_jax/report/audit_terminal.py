"""An audit's findings in the terminal: each as it comes, and then all in their order."""

import collections
from collections.abc import Iterator

from rich.text import Text

from hiconcept_jax.audit.audit_record import AuditRecord
from hiconcept_jax.audit.findings import Check, Finding
from hiconcept_jax.base.printing import printable
from hiconcept_jax.report.audit_wording import KINDS, span
from hiconcept_jax.report.console import console, plain_table
from hiconcept_jax.text.excerpts import counted, rate
from hiconcept_jax.trials.evidence import Status


def print_audit(record: AuditRecord) -> None:
    """Prints every finding with its figures, the first one's advice, and what went untested."""
    screen, table = console(), plain_table("Finding", "What was seen")
    table.columns[0].no_wrap, table.columns[1].overflow = True, "fold"
    for finding in record.findings:
        figures = (_line(line, "dim") for line in _figures(finding))
        table.add_row(finding.id, Text("\n").join([_line(finding.title), *figures]))
    if record.findings:
        screen.print(table)
        screen.print(_line(f"Start with {record.findings[0].id}. {record.findings[0].advice}"))
        for found in (found for found in record.findings if found.flags):
            screen.print(
                Text(f"The variant of {found.id}: {printable(found.flags)}"), soft_wrap=True
            )
    else:
        screen.print("\nNo test found a fault. That does not show that there is none.")
    if record.labelled:
        screen.print(
            f"The model is wrong in {record.wrong:,} of {counted(record.labelled, 'labelled row')}."
        )
    for line in (*record.notes, *_untested(record)):
        screen.print(_line(line))


def _line(text: str, style: str = "") -> Text:
    return Text(printable(" ".join(text.split())), style)


def _figures(finding: Finding) -> Iterator[str]:
    yield f"{rate(finding.rate)} {finding.measure} (95% interval: {span(finding.interval)})"
    if finding.control_rate is not None:
        yield f"Control: {rate(finding.control_rate)} {finding.control}"


def _untested(record: AuditRecord) -> Iterator[str]:
    """Yields a line for each reason. A test that can't apply to this model is left out."""
    has_pairs = not record.output.has_level and len(record.class_names) > 2
    by_reason = collections.defaultdict(list)
    for check in record.checks:
        if check.status is Status.NOT_TESTED and (has_pairs or check.kind != "confusion"):
            by_reason[check.outcome.removeprefix("Not tested: ")].append(_name(check))
    for reason, names in by_reason.items():
        yield f"Not tested ({', '.join(names)}): {reason}"
    if undecided := [_name(check) for check in record.checks if check.status is Status.UNDECIDED]:
        yield f"Neither shown nor ruled out: {', '.join(undecided)}."


def _name(check: Check) -> str:
    return (
        check.topic
        if check.kind in ("sensitivity", "prompt") or check.topic == "overlap"
        else KINDS[check.kind].plural
    )
