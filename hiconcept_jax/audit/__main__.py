"""Says what a classifier relies on, what is wrong with it, and what to do next."""

import shlex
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
    from hiconcept_jax.app.directory import PAGE, default_workdir
    from hiconcept_jax.app.opening import locate_model, open_classifier
    from hiconcept_jax.base.outputs import Output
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
    mendable = [found.id for found in record.findings if found.has_tests]
    if mendable and not workload.classifier.question and record.output is not Output.REGRESSION:
        flags = f"--workdir={shlex.quote(str(folder))} --findings={mendable[0]} --out=repaired"
        say(f"To train a shortcut or a sensitivity away: hiconcept repair {flags}")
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
