"""Finds the concepts that a classifier depends on."""

import sys
from pathlib import Path

from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import return_freed_memory, start_jax


def _train(call: Call) -> None:
    """Extracts (cached), fits, scores and reports. Run again, it resumes."""
    start_jax(settings := call.settings())
    from hiconcept_jax.app.directory import default_workdir, require_same_before_training
    from hiconcept_jax.app.training import train
    from hiconcept_jax.app.workload import open_workload
    from hiconcept_jax.explain.account import Account
    from hiconcept_jax.report.terminal import print_account, print_run

    def accounted(account: Account) -> None:
        print_account(account)
        return_freed_memory()

    given = call.workdir() if call.flags.workdir else None
    if given and not settings.model.name:
        require_same_before_training(given, settings)
    workload = open_workload(settings)
    folder = given or default_workdir(Path(call.config).stem, workload.header(settings, "train"))
    print_run(train(settings, workload, folder, accounted)[1].report)
    say(f"Saved in {folder}. Open {folder / 'report.html'}")


main = Command(
    _train,
    {
        **SOURCE_FLAGS,
        "config": CONFIG_HELP,
        "workdir": "The run directory. Default: runs/<config>-<hash>.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
