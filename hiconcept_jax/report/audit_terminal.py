"""An audit's findings in the terminal: each as it comes, and then all in their order."""

from collections.abc import Sequence

from rich.text import Text

from hiconcept_jax.describe.audit_record import AuditRecord
from hiconcept_jax.evidence.findings import Finding, counted
from hiconcept_jax.report.terminal import console, plain_table, printable


def print_found(findings: Sequence[Finding]) -> None:
    """Prints the worst of one kind."""
    for finding in findings[:1]:
        more = f" And {len(findings) - 1} more." * (len(findings) > 1)
        console().print(Text(printable(f"Found: {finding.title}{more}"), "dim"))


def print_audit(record: AuditRecord) -> None:
    screen, table = console(), plain_table("Finding", "What was seen")
    table.columns[0].no_wrap = True
    table.add_column("95% interval", justify="right", no_wrap=True)
    table.add_column("Control", justify="right")
    for finding in record.findings:
        table.add_row(
            finding.id,
            Text(printable(finding.title)),
            "{:.0%} to {:.0%}".format(*finding.interval),
            "-" if finding.control_rate is None else f"{finding.control_rate:.0%}",
        )
    screen.print(table if record.findings else "\nNo fault was found among those that were tested.")
    if record.labelled:
        screen.print(
            f"The model is wrong in {record.wrong:,} of {counted(record.labelled, 'labelled row')}."
        )
    untested = {c.outcome: None for c in record.checks if c.outcome.startswith("Not tested")}
    for outcome in untested:
        topics = ", ".join(dict.fromkeys(c.topic for c in record.checks if c.outcome == outcome))
        screen.print(printable(outcome.replace("Not tested", f"Not tested ({topics})")))
