"""Finds the concepts that a classifier depends on."""

import sys
from pathlib import Path

from hiconcept_jax.pipeline.command_line import CONFIG_HELP, Call, Command


def _train(call: Call) -> None:
    """Extracts (cached), fits, scores and reports. Run again, it resumes."""
    settings = call.settings()
    from hiconcept_jax.pipeline.training import train
    from hiconcept_jax.report.terminal import print_run

    name = Path(call.flags.config).stem
    print_run(train(settings, call.workdir() if call.flags.workdir else None, name))


main = Command(
    _train,
    {"config": CONFIG_HELP, "workdir": "The run directory. Default: runs/<config>-<hash>."},
)

if __name__ == "__main__":
    sys.exit(main())
