"""Finds the concepts that a classifier depends on."""

import contextlib
import sys
from pathlib import Path

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax
from hiconcept_jax.runs.config_files import as_released, load_settings


def _train(call: Call) -> None:
    """Extracts (cached), fits, scores and reports. Run again, it resumes."""
    start_jax(settings := call.settings())
    from hiconcept_jax.report.terminal import print_run
    from hiconcept_jax.runs.directory import default_workdir
    from hiconcept_jax.stages.training import train
    from hiconcept_jax.stages.workload import open_workload

    workload = open_workload(settings)
    name, fingerprint = Path(call.config).stem, workload.fingerprint
    if call.flags.workdir:
        folder = call.workdir()
    elif not (folder := default_workdir(name, workload.settled(settings), fingerprint)).exists():
        # The name holds a hash of the settings, so the release gave this command another.
        with as_released(), contextlib.suppress(UserError):
            then = load_settings(call.config, call.overrides)
            old = default_workdir(name, workload.settled(then), fingerprint)
            if old.exists():
                settings, folder = then, old
    print_run(train(settings, workload, folder)[1].report)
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
