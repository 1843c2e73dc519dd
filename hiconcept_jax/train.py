"""Finds the concepts that a classifier depends on."""

import sys
from pathlib import Path

from hiconcept_jax.cli.command import CONFIG_HELP, Call, Command
from hiconcept_jax.cli.process import start_jax


def _train(call: Call) -> None:
    """Extracts (cached), fits, scores and reports. Run again, it resumes."""
    start_jax(settings := call.settings())
    from hiconcept_jax.report.terminal import print_run
    from hiconcept_jax.stages.training import train

    folder = call.workdir() if call.flags.workdir else None
    folder, report = train(settings, folder, Path(call.flags.config).stem)
    print_run(report)
    print(f"Saved in {folder}. Open {folder / 'report.html'}")


main = Command(
    _train,
    {"config": CONFIG_HELP, "workdir": "The run directory. Default: runs/<config>-<hash>."},
)

if __name__ == "__main__":
    sys.exit(main())
