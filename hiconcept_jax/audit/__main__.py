"""Says what a classifier relies on, what is wrong with it, and what to do next."""

import sys

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax


def _audit(call: Call) -> None:
    """Finds concepts and faults, and proves them by editing texts. Run again, it resumes.

    It needs no labels. With them, it also finds confusions, weak slices and label errors."""
    start_jax(settings := call.settings())
    require(settings.data.source, "Set --data (data.source) to a file of texts or a Hub data set.")
    from hiconcept_jax.app.auditing import audit, open_audit
    from hiconcept_jax.app.commands import audit_commands
    from hiconcept_jax.app.directory import PAGE, default_workdir
    from hiconcept_jax.app.opening import locate_model, open_classifier
    from hiconcept_jax.report import audit_terminal, terminal

    location = locate_model(settings)
    workload = open_audit(settings, open_classifier(settings, settings.cache, location), location)
    folder = (
        call.workdir()
        if call.flags.workdir
        else default_workdir("audit", workload.header(settings, "audit"))
    )
    audit_terminal.print_audit(
        record := audit(settings, workload, folder, terminal.print_account).record
    )
    commands = audit_commands(settings, workload.classifier, location, record.findings, folder)
    if first := next((found for found in record.findings if found.id in commands.mend), None):
        say(f"For {first.id}: {commands.mend[first.id]}")
    say(f"Saved in {folder}. Open {folder / PAGE}")


main = Command(
    _audit,
    {
        **SOURCE_FLAGS,
        "config": f"Optional. {CONFIG_HELP}",
        "workdir": "Where the results go. Default: runs/audit-<hash>.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
